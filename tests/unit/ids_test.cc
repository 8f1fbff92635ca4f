#include "weft/base/ids.h"

#include <algorithm>
#include <type_traits>

#include "tests/support/catch.h"

namespace weft {
namespace {

using OtherId = Id<struct OtherTag>;
static_assert(std::is_convertible_v<RailId, uint32_t>);
static_assert(!std::is_convertible_v<uint32_t, RailId> && !std::is_convertible_v<OtherId, RailId>);

using Rails = std::vector<uint32_t>;

Rails members_of(RailSet set) {
  Rails rails;
  for (const RailId rail : set) rails.push_back(rail);
  return rails;
}

TEST_CASE("Every set of rails agrees with a list of its members") {
  for (uint32_t bits = 0; bits < 1 << kMaxRails; ++bits) {
    CAPTURE(bits);
    const RailSet set(bits);
    Rails rails;
    for (uint32_t rail = 0; rail < kMaxRails; ++rail)
      if (bits >> rail & 1) rails.push_back(rail);
    CHECK(members_of(set) == rails);
    CHECK(set.empty() == rails.empty());
    CHECK(set.has_several() == (rails.size() > 1));

    for (uint32_t rail = 0; rail < kMaxRails; ++rail) {
      CAPTURE(rail);
      CHECK(set.has(RailId(rail)) == std::ranges::binary_search(rails, rail));
      RailSet with = set, without = set;
      with.set(RailId(rail));
      without.set(RailId(rail), false);
      CHECK(with.bits() == (bits | 1U << rail));
      CHECK(without.bits() == (bits & ~(1U << rail)));
      if (rails.empty()) continue;
      const auto later = std::ranges::upper_bound(rails, rail);
      CHECK(set.after(RailId(rail)) == (later != rails.end() ? *later : rails.front()));
    }
  }
}

TEST_CASE("Sets of rails are made and combined") {
  CHECK(RailSet::first(0).empty());
  CHECK(members_of(RailSet::first(kMaxRails)) == Rails{0, 1, 2, 3});
  RailSet set = RailSet::first(2);
  CHECK(members_of(set & RailSet(0b1010)) == Rails{1});
  set |= RailSet(0b1010);
  CHECK(members_of(set) == Rails{0, 1, 3});
}

}  // namespace
}  // namespace weft
