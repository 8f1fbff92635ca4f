#pragma once

#include <cstdio>
#include <cstdlib>

namespace weft::fuzz {

// libFuzzer keeps the input of a run that aborts.
inline void require(bool holds, const char* property) {
  if (holds) return;
  std::fprintf(stderr, "violated: %s\n", property);
  std::abort();
}

}  // namespace weft::fuzz
