// Listeners and connects between NCCL's calls. NCCL abandons some without a word: losing connects,
// and everything when it aborts during set-up. They are closed once nobody is left to call again.
// Any thread may call these, with no worker's lock held.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <tuple>

namespace weft::engine::setups {

// A connect has its device, and the worker and listener that it calls. A listener has only a
// number.
using Key = std::tuple<const void*, uint64_t, uint32_t>;

struct Setup {
  void* object;
  void (*close)(void* object);
  std::weak_ptr<const void> communicator;  // expires at finalize; empty before ABI version 11
};

// The caller has it to itself until it puts it back. Putting fails if the key is in use.
std::optional<Setup> take(const Key& key);
bool put(const Key& key, Setup setup);

// Closes the communicator's, but for those that another thread is still working on: NCCL 2.28.3
// connects a child through its parent's context.
void close_those_of(const std::weak_ptr<const void>& communicator);

// Closes those whose communicator and thread ended some seconds ago.
void close_abandoned();

}  // namespace weft::engine::setups
