#pragma once

#include <array>
#include <cstdint>

#include "weft/base/limits.h"
#include "weft/memory/cache.h"
#include "weft/stats/records.h"

namespace weft::engine {

class Comm;
using stats::Direction;

// A buffer that has passed validation. An empty one is the flush buffer.
struct Buffer {
  char* data;
  uint32_t bytes;
  const memory::Handle* handle;
};

// What isend, irecv and iflush give NCCL. It lives until test reports it done, or its comm closes.
struct Request {
  // Added to `pending` when the comm fails, so that a late completion cannot turn an error into a
  // success.
  static constexpr uint32_t kFailed = 1 << 30;

  Comm* comm;
  Request* next;  // in its comm's list
  Request** place;
  uint32_t pending;  // events that must still happen
  Direction direction;
  uint8_t count;        // of buffers
  uint8_t event_count;  // of profiler events
  uint64_t since_ms;
  std::array<int, kMaxGroup> sizes;  // as test will report them
  std::array<const memory::Handle*, kMaxGroup> handles;

  // What the RDMA protocol needs to send it again, and sendrecv to post it later.
  char* data;
  uint32_t sequence;  // of its grant; under sendrecv, NCCL's tag
  uint8_t position;   // its slot, or its cell
  enum class Mode : uint8_t { granted, eager, eager_delivered } mode;

  std::array<void*, kMaxGroup> events;
};

}  // namespace weft::engine
