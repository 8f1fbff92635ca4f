// For tests of random cases. WEFT_TEST_FIRST_SEED chooses others.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <random>

#include "tests/support/catch.h"

namespace weft {

// An assertion of Catch2's costs microseconds even when it holds, which is too much for a loop.
#define EXPECT(condition) \
  if (!(condition)) FAIL("in case " << round << ", this is false: " #condition)

// A test's fixture. Its seed is printed with any failure.
class Seeded {
 protected:
  uint64_t bits() { return engine_(); }
  uint64_t below(uint64_t end) { return bits() % end; }
  // Below 2^most_bits, with every order of magnitude as likely as any other.
  uint64_t any_size(int most_bits) { return below(uint64_t{1} << below(most_bits + 1)); }

  template <class Object>
  void fill(Object& object) {
    std::generate_n(reinterpret_cast<uint8_t*>(&object), sizeof object, [&] { return bits(); });
  }

  const char* const chosen_ = std::getenv("WEFT_TEST_FIRST_SEED");
  const uint64_t seed_ = chosen_ ? std::strtoull(chosen_, nullptr, 0) : 1;
  std::mt19937_64 engine_{seed_};
};

}  // namespace weft
