// The transport's small books, which need no fabric.
#include "tests/support/catch.h"
#include "weft/base/limits.h"
#include "weft/engine/allowance.h"
#include "weft/engine/numbers.h"
#include "weft/engine/staging.h"
#include "weft/engine/unconfirmed.h"

namespace weft::engine {

TEST_CASE("A neighbour is staging only within the same allocation") {
  Staging staging;
  REQUIRE(staging.add(0x10000, 0x1000, 7));
  CHECK_FALSE(staging.add(0x11000, 0x1000, 8));
  CHECK_FALSE(staging.add(0xf000, 0x1000, 6));
  CHECK(staging.add(0x11000, 0x1000, 7));
}

TEST_CASE("The reserve is never spare") {
  for (const uint32_t size : {1, 2, 8, 4608}) {
    Allowance allowance(size);
    uint32_t spare = 0, all = 0;
    for (; allowance.has_any(); ++all) {
      spare += allowance.has_spare(1) ? 1 : 0;
      allowance.take(1);
    }
    CHECK(all == size);
    CHECK(spare == size - std::max(size / 8, 1U));
  }
}

TEST_CASE("A confirmation covers what came before it, and nothing after") {
  Unconfirmed unconfirmed;
  const int first = 0, second = 0;
  CHECK_FALSE(unconfirmed.add(20'000));
  REQUIRE(unconfirmed.add(20'000));
  unconfirmed.await(&first);
  REQUIRE(unconfirmed.add(20'000));
  unconfirmed.await(&second);
  unconfirmed.completed(&first);
  CHECK_FALSE(unconfirmed.add(10'000));
  CHECK(unconfirmed.add(10'000));
}

TEST_CASE("A tainted number returns last, the oldest first") {
  ReceiverNumbers numbers;
  const uint32_t older = numbers.take(), newer = numbers.take(), clean = numbers.take();
  numbers.give(clean, false);
  numbers.give(older, true);
  numbers.give(newer, true);
  CHECK(numbers.take() == clean);
  int early = 0;
  for (int made = 3; made < kMaxReceivers; ++made) {
    const uint32_t number = numbers.take();
    early += number == older || number == newer ? 1 : 0;
  }
  CHECK(early == 0);
  CHECK(numbers.take() == older);
  CHECK(numbers.take() == newer);
  CHECK_THROWS(numbers.take());
}

}  // namespace weft::engine
