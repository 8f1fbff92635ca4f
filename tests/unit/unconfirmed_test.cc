#include "weft/fabric/unconfirmed.h"

#include "tests/support/catch.h"

namespace weft::fabric {
namespace {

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

}  // namespace
}  // namespace weft::fabric
