#include "weft/engine/numbers.h"

#include "tests/support/catch.h"

namespace weft::engine {
namespace {

TEST_CASE("A tainted number returns last, the oldest first") {
  ReceiverNumbers numbers;
  const ReceiverId older = numbers.take(), newer = numbers.take(), clean = numbers.take();
  numbers.give(clean, false);
  numbers.give(older, true);
  numbers.give(newer, true);
  CHECK(numbers.take() == clean);
  int early = 0;
  for (int made = 3; made < kMaxReceivers; ++made) {
    const ReceiverId number = numbers.take();
    early += number == older || number == newer ? 1 : 0;
  }
  CHECK(early == 0);
  CHECK(numbers.take() == older);
  CHECK(numbers.take() == newer);
  CHECK_THROWS(numbers.take());
}

}  // namespace
}  // namespace weft::engine
