#include "weft/base/pool.h"

#include <stdexcept>

#include "tests/unit/seeded.h"

namespace weft {
namespace {

struct Maker {
  size_t made = 0;
  size_t limit = SIZE_MAX;
};

struct Thing {
  explicit Thing(Maker& maker) {
    if (maker.made == maker.limit) throw std::runtime_error("no more");
    ++maker.made;
  }
  const Thing* const self = this;
  bool is_out = false;
};

TEST_CASE_METHOD(Seeded, "A pool lends each object to one at a time, and makes none too many") {
  CAPTURE(seed_);
  Maker maker;
  Pool<Thing> pool(maker);
  std::vector<Thing*> out;
  size_t most = 0;
  for (int round = 0; round < 10'000; ++round) {
    const uint64_t action = below(100);
    if (action == 0) {
      const size_t count = below(most + 10);
      pool.reserve(count);
      most = std::max(most, count);
    } else if (action < 54 || out.empty()) {
      Thing& thing = pool.has_spare() && below(2) ? pool.take_spare() : pool.take();
      EXPECT(!thing.is_out && thing.self == &thing);
      thing.is_out = true;
      out.push_back(&thing);
      most = std::max(most, out.size());
    } else {
      std::swap(out[below(out.size())], out.back());
      out.back()->is_out = false;
      pool.give(*out.back());
      EXPECT(&pool.take() == out.back());
      pool.give(*out.back());
      out.pop_back();
    }
    EXPECT(maker.made == most && pool.has_spare() == (out.size() < most));
  }
}

TEST_CASE("A pool keeps what it made before a constructor threw") {
  Maker maker{.limit = 2};
  Pool<Thing> pool(maker);
  CHECK_THROWS(pool.reserve(3));
  const Thing &first = pool.take(), &second = pool.take();
  CHECK(&first != &second);
  CHECK_THROWS(pool.take());
  CHECK_FALSE(pool.has_spare());
  maker.limit = 3;
  CHECK(pool.take().self != nullptr);
  CHECK(maker.made == 3);
}

}  // namespace
}  // namespace weft
