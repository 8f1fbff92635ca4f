// How a NIC reads and writes memory, and when the GPU gets to see what it wrote.
#include <cstring>

#include "tests/sim/traffic.h"
#include "weft/base/text.h"

namespace weft::sim {
namespace {

// Where nothing ever flushes, the oldest writes show in the end.
constexpr size_t kMaxUnflushed = 16384;

#ifdef __SANITIZE_THREAD__
constexpr bool kThreadSanitizer = true;
#else
constexpr bool kThreadSanitizer = false;
#endif

// A program may watch memory that a NIC is writing, so this is hidden from ThreadSanitizer.
__attribute__((no_sanitize("thread"))) void copy_ascending(volatile std::byte* to,
                                                           const std::byte* from, size_t bytes) {
  using Word [[gnu::may_alias, gnu::aligned(1)]] = uint64_t;
  size_t at = 0;
  for (; at < bytes && reinterpret_cast<uintptr_t>(to + at) % 8 != 0; ++at) to[at] = from[at];
  for (; at + 8 <= bytes; at += 8) {
    if constexpr (!kThreadSanitizer) std::atomic_thread_fence(std::memory_order_release);
    *reinterpret_cast<volatile Word*>(to + at) = *reinterpret_cast<const Word*>(from + at);
  }
  for (; at < bytes; ++at) to[at] = from[at];
}

void reveal(const Unflushed& range) {
  const auto memory = range.memory.lock();
  if (!memory) return;
  const std::lock_guard lock(memory->mutex);
  std::memcpy(memory->visible + range.offset, memory->placed + range.offset, range.bytes);
}

template <typename Chosen>
void reveal_if(int nic, Chosen chosen) {
  std::erase_if(world().nics[nic].unflushed, [&](const Unflushed& range) {
    if (chosen(range)) reveal(range);
    return chosen(range);
  });
}

}  // namespace

void check_not_released(const char* access, uintptr_t address, size_t bytes) {
  const auto& released = world().released;
  auto range = released.lower_bound(address + bytes);
  if (bytes == 0 || range == released.begin() || (--range)->second <= address) return;
  world().breach(WEFT_SIM_RULE_RELEASED,
                 format("a NIC %s %zu bytes at %#zx", access, bytes, address));
}

void store(const Side& nic, const Region* region, uintptr_t to, const std::byte* from,
           size_t bytes) {
  if (bytes == 0) return;
  check_not_released("wrote", to, bytes);
  world().record("placement", nic, bytes);
  if (region && region->gpu) {
    GpuMemory& memory = *region->gpu;
    auto& unflushed = world().nics[nic.nic].unflushed;
    if (unflushed.size() == kMaxUnflushed) {
      reveal(unflushed.front());
      unflushed.pop_front();
    }
    unflushed.push_back({region->gpu, to - memory.start, bytes, memory.device, nic.address});
    const std::lock_guard lock(memory.mutex);
    std::memcpy(memory.placed + (to - memory.start), from, bytes);
  } else if (kThreadSanitizer || world().settings.ordered) {
    copy_ascending(reinterpret_cast<std::byte*>(to), from, bytes);
  } else {
    std::memcpy(reinterpret_cast<void*>(to), from, bytes);
  }
}

void load(const Region* region, uintptr_t from, std::byte* to, size_t bytes) {
  if (bytes == 0) return;
  if (region && region->gpu) {
    const std::lock_guard lock(region->gpu->mutex);
    std::memcpy(to, region->gpu->placed + (from - region->gpu->start), bytes);
  } else {
    std::memcpy(to, reinterpret_cast<const void*>(from), bytes);
  }
}

void flush_gpu(int nic, int device) {
  reveal_if(nic, [&](const Unflushed& range) { return range.device == device; });
}

void flush_endpoint(const Side& side) {
  reveal_if(side.nic, [&](const Unflushed& range) { return range.endpoint == side.address; });
}

}  // namespace weft::sim
