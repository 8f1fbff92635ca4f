// Where a sender finds its grants. Each lies in its slot's entry until its buffer is filled, and
// names the entry of the next.
#pragma once

#include <atomic>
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

  // The NIC may be writing the next entry right now: that race is the design. Once it is whole, it
  // stays as it is until its buffer is filled.
  [[gnu::no_sanitize_thread]] bool may_have_grant() const {
    return next_->sequence == static_cast<uint32_t>(sequence_);
  }
  [[gnu::no_sanitize_thread]] bool is_whole() const {
    using Word [[gnu::may_alias]] = uint64_t;
    const auto* w = reinterpret_cast<const Word*>(next_);
    const bool is_whole = w[5] == Grant::check_of({w[0], w[1], w[2], w[3], w[4]}, sequence_);
    std::atomic_signal_fence(std::memory_order_seq_cst);  // so that its fields are read afterwards
    return is_whole;
  }
  const Grant& next() const { return *next_; }
  SlotId slot() const { return slot_; }
  void advance(SlotId slot) {
    next_ = &at(slot_ = slot);
    ++sequence_;
  }
  const Grant& at(SlotId slot) const { return reinterpret_cast<const Grant*>(memory_.data)[slot]; }

  // Grants that were read on the way to another tag's.
  bool has_set_aside() const { return set_aside_count_ != 0; }
  bool set_aside(SlotId slot) {
    if (set_aside_count_ == set_aside_.size()) return false;
    set_aside_[set_aside_count_++] = slot;
    return true;
  }
  std::optional<SlotId> find_set_aside(int tag) const {
    for (uint32_t i = 0; i < set_aside_count_; ++i)
      if (at(SlotId(set_aside_[i])).tag == tag) return SlotId(set_aside_[i]);
    return {};
  }
  void forget(SlotId slot) {
    const auto end = set_aside_.begin() + set_aside_count_;
    set_aside_count_ = std::remove(set_aside_.begin(), end, slot) - set_aside_.begin();
  }

 private:
  uint64_t sequence_;
  SlotId slot_{0};
  uint32_t set_aside_count_ = 0;
  memory::Lease memory_;
  const Grant* next_ = &at(slot_);
  std::array<uint16_t, kSlots> set_aside_;  // the oldest first
};

}  // namespace weft::rdma
