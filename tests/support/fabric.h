// Which fabric tests/support/run chose, for the few tests that must know.
#pragma once

#include "tests/support/check.h"

namespace weft::test {

// libfabric's own EFA provider, over the stand-in device.
inline bool real_efa() { return variable("WEFT_TEST_FABRIC").starts_with("efa_"); }

}  // namespace weft::test
