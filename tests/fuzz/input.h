#pragma once

#include <fuzzer/FuzzedDataProvider.h>

#include <algorithm>

namespace weft::fuzz {

// Once it is used up, every choice is 0.
class Input : public FuzzedDataProvider {
 public:
  using FuzzedDataProvider::FuzzedDataProvider;

  size_t pick(size_t choices) { return ConsumeIntegralInRange<size_t>(0, choices - 1); }

  // The first fields matter most, and so do values near the true ones.
  void scribble(void* bytes, size_t size) {
    for (size_t edits = pick(4); edits != 0; --edits) {
      const size_t at = pick(pick(2) ? size : std::min<size_t>(size, 24));
      static_cast<char*>(bytes)[at] ^= pick(pick(2) ? 256 : 4);
    }
  }
};

}  // namespace weft::fuzz
