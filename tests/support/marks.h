// The rare branches that the plugin names with mark(), as this process has reached them. If
// WEFT_TEST_MARKS names a file, each process also adds a line to it for each name that it reaches.
#pragma once

#include <cstdint>
#include <string_view>

namespace weft::test {

// On any thread, since this process started.
uint64_t times_reached(std::string_view mark);

}  // namespace weft::test
