// The bytes of a batch of messages. They differ with the key, the slot and the position, so stale,
// swapped and shifted data all show.
#pragma once

#include <cstdint>
#include <string>

#include "cli/bench/plan.h"

namespace weft::bench {

// Both ends derive the same key for a batch on one comm.
uint64_t payload_key(int sender, int receiver, int comm, uint64_t batch);

// Each works on the first `used` slots.
void fill_messages(driver::Buffer& buffer, const Slots& slots, size_t used, uint64_t key);
void fill_with_guard(driver::Buffer& buffer, const Slots& slots, size_t used);

struct Verdict {
  uint64_t wrong_bytes = 0;
  std::string first;
};
Verdict check_messages(const driver::Buffer& buffer, const Slots& slots, size_t used, uint64_t key);

}  // namespace weft::bench
