#include "weft/memory/interval_tree.h"

#include <set>

#include "tests/unit/seeded.h"

namespace weft::memory {
namespace {

TEST_CASE_METHOD(Seeded, "The interval tree agrees with a linear search") {
  CAPTURE(seed_);
  std::vector<Interval> intervals(100);
  std::set<const Interval*> present;
  IntervalTree tree;
  int hits = 0;
  constexpr int kRounds = 20'000;
  for (int round = 0; round < kRounds; ++round) {
    Interval& toggled = intervals[below(intervals.size())];
    if (present.erase(&toggled)) {
      tree.erase(toggled);
    } else {
      toggled.begin = below(500);
      toggled.end = toggled.begin + 1 + any_size(7);
      tree.insert(toggled);
      present.insert(&toggled);
    }

    const uintptr_t begin = below(500), end = begin + 1 + any_size(6);
    const auto holds = [&](const Interval* any) { return any->begin <= begin && end <= any->end; };
    const Interval* found = tree.find_containing(begin, end);
    EXPECT(found ? present.contains(found) && holds(found)
                 : std::none_of(present.begin(), present.end(), holds));
    hits += found != nullptr;
  }
  CHECK(hits > kRounds / 10);
  CHECK(hits < kRounds * 9 / 10);
}

int depth_of(const Interval* tree) {
  return tree ? 1 + std::max(depth_of(tree->left), depth_of(tree->right)) : 0;
}

TEST_CASE("The interval tree stays shallow for sorted and identical intervals") {
  const intptr_t step = GENERATE(4096, -4096, 0);
  CAPTURE(step);
  constexpr int kDeepest = 3 * 17;  // a random tree's depth tends to 3 log2(n) from below
  std::vector<Interval> intervals(100'000);
  IntervalTree tree;
  uintptr_t begin = 1 << 30;
  for (Interval& interval : intervals) {
    interval.begin = begin += step;
    interval.end = begin + 4096;
    tree.insert(interval);
  }
  const auto depth_from = [&](auto first) {
    const auto lower = [](const Interval& a, const Interval& b) { return a.priority < b.priority; };
    return depth_of(&*std::max_element(first, intervals.end(), lower));
  };
  CHECK(depth_from(intervals.begin()) >= 17);
  CHECK(depth_from(intervals.begin()) <= kDeepest);

  const auto middle = intervals.begin() + std::ssize(intervals) / 2;
  std::for_each(intervals.begin(), middle, [&](Interval& interval) { tree.erase(interval); });
  CHECK(depth_from(middle) <= kDeepest);
  std::for_each(middle, intervals.end(), [&](Interval& interval) { tree.erase(interval); });
  CHECK(tree.find_containing(begin, begin + 1) == nullptr);
}

}  // namespace
}  // namespace weft::memory
