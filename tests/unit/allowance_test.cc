#include "weft/protocol/allowance.h"

#include "tests/support/catch.h"

namespace weft::protocol {
namespace {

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

}  // namespace
}  // namespace weft::protocol
