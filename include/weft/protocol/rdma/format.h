// The RDMA protocol's grants and immediates, as bits.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "weft/base/checksum.h"
#include "weft/control/wire.h"

namespace weft::rdma {

constexpr uint32_t kSlots = kMaxSends;  // receive buffers that one comm can have open
constexpr uint32_t kCells = 8;          // of a bounce buffer; an eager message takes one or two
constexpr uint32_t kNumberedTags = 8;
constexpr uint8_t kNoNumber = 0xff;
constexpr uint32_t kMaxStripes = 8;
constexpr uint32_t kStripeAlignment = 128;  // LL128's line, which no stripe may cut

// A grant that the sender has not read is for an open buffer, or for one that an eager message has
// filled. The latter's cell returns only with a later grant.
constexpr uint32_t kMailboxEntries = kSlots + kCells;

// Counts the messages with one tag. An arriving one is at most kSlots behind the receiver's count
// and less than kCells ahead of it.
constexpr uint32_t kTagIndexes = 512;
static_assert(kTagIndexes >= kSlots + kCells);

// The receiver's permission to write one buffer.
struct Grant {
  // The entry is written without order, and perhaps twice, so only the checksum says it is whole.
  using Words = std::array<uint64_t, 6>;
  static uint64_t check_of(const Words& w) {
    const uint64_t head = fold(w[0] ^ kChecksumSeed, w[1] ^ kChecksumFactor);
    return mix(fold(head ^ w[2], w[3] ^ kChecksumSeed), w[4]);
  }
  // The receiver is short of room in its completion queue, so the sender must ask for leave.
  static constexpr uint32_t kConditional = 1U << 31;
  uint32_t room() const { return size & ~kConditional; }

  uint64_t expected_check() const { return check_of(std::bit_cast<Words>(*this)); }

  uint32_t sequence;
  int32_t tag;
  wire::Target buffer;
  uint32_t size;  // and kConditional
  uint8_t slot;
  uint8_t use;          // counts the openings of this slot
  uint8_t number;       // the tag's, or kNoNumber
  uint8_t cells_freed;  // a cell's bit flips each time it is freed
  uint64_t check;
};
static_assert(sizeof(Grant) == 48 && offsetof(Grant, check) == 40);

static_assert(kMaxMessageBytes < Grant::kConditional);

constexpr size_t kMailboxBytes = kMailboxEntries * sizeof(Grant);

constexpr uint32_t cell_bytes(uint32_t eager_max_bytes) {
  const uint32_t lines = (eager_max_bytes + 2 * kStripeAlignment - 1) / (2 * kStripeAlignment);
  return std::max<uint32_t>(lines, 1) * kStripeAlignment;
}

// The cells that a message of this size takes, as a mask from its first cell.
constexpr uint32_t cells_for(uint32_t bytes, uint32_t cell_size) {
  return bytes > cell_size ? 0b11 : 0b01;
}

// The 32 bits of CQ data that name a write.
//
//   bits      0-15       16   17-24   25-27    28-30
//   stripe    receiver   0    slot    stripe   stripes - 1
//
//   bits      0-15       16   17-19   20-22    23-31
//   eager     receiver   1    cell    number   index in its tag
struct Immediate {
  static constexpr Immediate stripe_of(uint32_t receiver, uint32_t slot, uint32_t stripe,
                                       uint32_t stripes) {
    return {receiver | slot << 17 | stripe << 25 | (stripes - 1) << 28};
  }
  static constexpr Immediate eager_of(uint32_t receiver, uint32_t cell, uint32_t number,
                                      uint32_t index) {
    return {receiver | 1 << 16 | cell << 17 | number << 20 | index << 23};
  }

  constexpr uint32_t receiver() const { return bits & 0xffff; }
  constexpr bool is_eager() const { return bits >> 16 & 1; }
  constexpr uint32_t slot() const { return bits >> 17 & 0xff; }
  constexpr uint32_t stripe() const { return bits >> 25 & 7; }
  constexpr uint32_t stripes() const { return (bits >> 28 & 7) + 1; }
  constexpr uint32_t cell() const { return bits >> 17 & 7; }
  constexpr uint32_t number() const { return bits >> 20 & 7; }
  constexpr uint32_t index() const { return bits >> 23; }

  uint32_t bits;
};
static_assert(kMaxReceivers == 1 << 16 && kSlots == 1 << 8 && kTagIndexes == 1 << 9);

}  // namespace weft::rdma
