// What a worker publishes about itself. Counters only rise while the worker lives.
#pragma once

#include <cstdint>

namespace weft::stats {

struct Counters {
  uint64_t bytes_sent = 0;
  uint64_t bytes_received = 0;
  uint64_t messages_sent = 0;  // for a rail, each stripe counts
  uint64_t messages_received = 0;
  uint64_t retries = 0;  // posts that the provider refused
  uint64_t errors = 0;
  uint64_t failovers = 0;
};

// Names end with a zero. Times are milliseconds of CLOCK_MONOTONIC, and 0 means never.
struct RailRecord {
  char nic[64] = {};
  Counters counters;
  uint32_t outstanding = 0;  // operations that the provider holds
  bool up = true;
};

// A process can appear more than once: for each direction, and for each of its workers.
struct PeerRecord {
  char host[64] = {};
  uint32_t pid = 0;
  uint32_t outstanding = 0;  // requests
  uint64_t oldest_since_ms = 0;
  Counters counters;
};

enum class Direction : uint8_t { send, receive, flush, connect };
enum class Missing : uint8_t { grant, data, completion, accept };

// The longest wait of one comm.
struct WaitRecord {
  char host[64] = {};
  uint32_t pid = 0;
  Direction direction = Direction::send;
  Missing missing = Missing::grant;
  uint64_t bytes = 0;
  uint64_t since_ms = 0;
};

}  // namespace weft::stats
