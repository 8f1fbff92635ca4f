#include "weft/protocol/staging.h"

#include "tests/support/catch.h"

namespace weft::protocol {
namespace {

TEST_CASE("A neighbour is staging only within the same allocation") {
  Staging staging;
  REQUIRE(staging.add(0x10000, 0x1000, 7));
  CHECK_FALSE(staging.add(0x11000, 0x1000, 8));
  CHECK_FALSE(staging.add(0xf000, 0x1000, 6));
  CHECK(staging.add(0x11000, 0x1000, 7));
}

}  // namespace
}  // namespace weft::protocol
