// Checks that repeating something leaves nothing behind.
#pragma once

#include <unistd.h>

#include <functional>

#include "tests/support/catch.h"
#include "tests/support/probes.h"
#include "tests/support/simulator.h"

namespace weft::test {

// The plugin may finish with a closed connection a little later, on its own thread.
inline Footprint footprint_at_rest() {
  usleep(250'000);
  driver::clear_log();
  return footprint();
}

// Runs `cycle` to warm up, and then `count` times between two measurements.
inline void check_flat(
    uint64_t count, const std::function<void()>& cycle, const std::function<void()>& rest = [] {}) {
  for (uint64_t i = 0; i < 2 + count / 10; ++i) cycle();
  rest();
  const Footprint before = footprint_at_rest();
  const std::string objects = live_objects();
  for (uint64_t i = 0; i < count; ++i) cycle();
  rest();
  const Footprint after = footprint_at_rest();

  // The allowances are for the allocator's caches, and do not depend on the length of the run.
  CHECK(after.heap_bytes - before.heap_bytes < 64 * 1024);
  CHECK(after.mappings - before.mappings < 8);
  CHECK(after.descriptors <= before.descriptors);
  CHECK(after.threads <= before.threads);
  CHECK(live_objects() == objects);
}

}  // namespace weft::test
