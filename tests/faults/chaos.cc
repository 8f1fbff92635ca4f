// Rail kills, restores, peer deaths and aborts, mixed at random.
#include "tests/faults/job.h"
#include "tests/support/catch.h"

namespace weft::test {
namespace {

// One seed of the chaos test.
class Chaos {
 public:
  explicit Chaos(uint64_t seed) : random_(seed), size_(3 + pick(2)), job_(size_) {
    // Most runs keep one NIC whole, and must then lose nothing to the rails.
    spare_rail_ = pick(8) == 0 ? -1 : pick(kRails);
    for (int from = 0; from < size_; ++from) {
      for (int to = 0; to < size_; ++to) {
        if (from == to || (to != (from + 1) % size_ && pick(2) == 0)) continue;
        const Style style{.seed = random_() % 100'000, .window = size_t{1} + pick(8)};
        job_.add(from, to, random_plan(style.seed, 60, 30 * kKiB), style);
      }
    }
  }

  void run() {
    for (int events = 1 + pick(6); events > 0; --events) {
      for (int steps = pick(1 << pick(8)); steps > 0; --steps) job_.step();
      if (pick(4) == 0)
        seconds_until([&] { return job_.step() == 0; }, pick(20) / 10.0, kInProcess);
      misfortune();
    }
    job_.settle();
    for (const Flow& flow : job_.flows()) {
      if (finished(flow) || excused_ || job_.gone(flow.from) || job_.gone(flow.to)) continue;
      fail(format("the stream from %d to %d was lost", flow.from, flow.to));
    }
    if (!job_.memory_stays_untouched()) fail("a buffer was written to after its release");
  }

  const std::string& story() const { return story_; }

 private:
  int pick(int choices) { return static_cast<int>(random_() % choices); }

  void misfortune() {
    const int rank = pick(size_);
    const int rail = pick(kRails);
    const int kind = pick(failover() ? 10 : 5);
    if (kind <= 1 && !job_.gone(rank)) {
      story_ += format(kind == 0 ? " %d dies;" : " %d aborts;", rank);
      kind == 0 ? job_.kill(rank) : job_.abort(rank);
    } else if (kind == 2 || kind == 5) {
      story_ += format(" rail %d returns;", rail);
      SIM(restore_rail)(rail, kAll, kAll);
    } else if (kind > 2 && rail != spare_rail_) {
      const int other = pick(2) == 0 ? kAll : (rank + 1 + pick(size_ - 1)) % size_;
      const WeftSimFault how = pick(3) == 0 ? WEFT_SIM_SILENT : WEFT_SIM_ERRORS;
      const int nic = spare_rail_ < 0 && pick(4) == 0 ? kAll : rail;
      story_ += format(" rail %d fails between %d and %d%s;", nic, rank, other,
                       how == WEFT_SIM_SILENT ? " silently" : "");
      SIM(kill_rail)(nic, rank, other, how);
      excused_ |= spare_rail_ < 0 || !failover();
    }
  }

  std::mt19937_64 random_;
  int size_;
  Job job_;
  int spare_rail_;
  bool excused_ = false;  // streams between live ranks may fail, though never hang
  std::string story_;
};

}  // namespace

TEST_CASE("No mix of faults gives a wrong byte, a hang or a late write", "[chaos]") {
  Job(2).add(0, 1, {{1}}, {}).stream.run();
  const std::string baseline = live_objects_at_rest();
  const uint64_t seeds = for_each_seed(200, [&](uint64_t seed) {
    const SimSetting refusals("REFUSE", std::to_string(seed % 3 * 15));
    const SimSetting delay("DELAY", std::to_string(4 << seed % 5));
    {
      Chaos chaos(seed);
      try {
        chaos.run();
      } catch (const std::exception& error) {
        fail(format("%s\nafter:%s", error.what(), chaos.story().c_str()));
      }
    }
    if (live_objects() != baseline) fail(live_objects() + " are left, not " + baseline);
  });
  CHECK(seeds > 0);
}

}  // namespace weft::test
