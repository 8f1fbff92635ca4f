// Limits that users can meet. docs/limits.md states them.
#pragma once

#include <cstddef>
#include <cstdint>

namespace weft {

constexpr int kMaxRails = 4;
constexpr int kMaxGroup = 8;      // buffers in one receive
constexpr int kMaxReceives = 32;  // unfinished, for one comm
constexpr int kMaxSends = kMaxReceives * kMaxGroup;
constexpr int kMaxReceivers = 1 << 16;          // on one device
constexpr size_t kMaxMessageBytes = INT32_MAX;  // NCCL reads sizes back as int

}  // namespace weft
