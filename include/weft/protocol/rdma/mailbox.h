// Where a sender finds its grants. Each lies in its slot's entry until its buffer is filled, and
// names the entry of the next.
#pragma once

#include <optional>

#include "weft/base/random.h"
#include "weft/memory/arena.h"
#include "weft/protocol/rdma/format.h"

namespace weft::rdma {

class Mailbox {
 public:
  explicit Mailbox(memory::Arena& arena)
      : sequence_(random_bits() << 32 | wire::kFirstSequence), memory_(arena) {}

  SendersOffer offer() const {
    return {{memory_.region->remote_address(memory_.data), memory_.region->wire_keys}, sequence_};
  }
  void retire_afterwards() { memory_.retire_afterwards(); }

  // The next grant, if it is all there.
  bool may_have_grant() const {
    return static_cast<uint32_t>(word(slot_, 0)) == uint32_t(sequence_);
  }
  bool peek(Grant& grant) const {
    grant = at(slot_);
    return grant.check == grant.expected_check(sequence_);
  }
  SlotId slot() const { return slot_; }
  void advance(const Grant& grant) {  // whose `next` is in range
    slot_ = SlotId(grant.next);
    ++sequence_;
  }

  Grant at(SlotId slot) const {
    return std::bit_cast<Grant>(Grant::Words{word(slot, 0), word(slot, 1), word(slot, 2),
                                             word(slot, 3), word(slot, 4), word(slot, 5)});
  }

  [[gnu::no_sanitize_thread]] uint32_t key(SlotId slot, RailId rail) const {
    return reinterpret_cast<const Grant*>(memory_.data)[slot].buffer.keys[rail];
  }

  // Grants that were read on the way to another tag's.
  bool has_set_aside() const { return set_aside_count_ != 0; }
  bool set_aside(SlotId slot) {
    if (set_aside_count_ == set_aside_.size()) return false;
    set_aside_[set_aside_count_++] = slot;
    return true;
  }
  std::optional<SlotId> find_set_aside(int tag) const {
    for (uint32_t i = 0; i < set_aside_count_; ++i)
      if (static_cast<int32_t>(word(SlotId(set_aside_[i]), 0) >> 32) == tag)
        return SlotId(set_aside_[i]);
    return {};
  }
  void forget(SlotId slot) {
    const auto end = set_aside_.begin() + set_aside_count_;
    set_aside_count_ = std::remove(set_aside_.begin(), end, slot) - set_aside_.begin();
  }

 private:
  // The NIC may be writing the entry right now: that race is the design.
  [[gnu::no_sanitize_thread]] uint64_t word(SlotId slot, size_t index) const {
    return reinterpret_cast<const volatile uint64_t*>(memory_.data + slot * sizeof(Grant))[index];
  }

  uint64_t sequence_;
  SlotId slot_{0};
  uint32_t set_aside_count_ = 0;
  memory::Lease memory_;
  std::array<uint16_t, kSlots> set_aside_;  // the oldest first
};

}  // namespace weft::rdma
