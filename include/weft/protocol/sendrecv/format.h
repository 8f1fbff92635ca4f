// The sendrecv protocol: one tagged message for each send, on one rail. The provider does the
// matching, and credits bound how many messages it must hold without a receive. Its queue of
// receives is finite, so once idle ones have filled it, each further one is held until its sender
// asks.
#pragma once

#include "weft/engine/messages.h"
#include "weft/engine/numbers.h"

namespace weft::sendrecv {

constexpr uint32_t kMostEarlyMessages = 64;

// What may be sent before its receive is announced.
struct EarlyLimits {
  uint32_t bytes;
  uint32_t messages;
};

struct ReceiversOffer {
  // 48 bits, which is all that CXI has. The salt keeps out messages for an earlier comm that had
  // this number and address.
  uint64_t tag_base() const { return uint64_t{receiver} << 32 | salt; }

  engine::ReceiverId receiver;
  uint32_t salt;
  EarlyLimits early;
};

constexpr uint64_t fabric_tag(uint64_t base, int tag) { return base ^ static_cast<uint32_t>(tag); }

// The receiver's counts of receives.
struct Credit {
  static constexpr wire::Kind kKind = wire::unordered_kind(0);
  wire::CommId comm;
  uint32_t posted;    // that the provider has taken
  uint32_t accepted;  // from NCCL, if the rest wait to be asked for; otherwise the same
  int32_t tag;
  uint64_t room;  // of every one that is open; 0xffffffff unless all so far had that tag
};

// The same, where their sizes differ.
struct UnevenCredit {
  static constexpr wire::Kind kKind = wire::unordered_kind(1);
  Credit credit;
  std::array<uint32_t, kMaxReceives> rooms;  // by position
};

// The count of receives that the sender waits for.
struct Demand {
  static constexpr wire::Kind kKind = wire::unordered_kind(2);
  wire::CommId comm;
  uint32_t posted;
};

// Where only short messages may go early, long ones need a credit for each receive, which short
// ones should not pay for. After enough short ones in a row, both ends stop expecting long ones.
constexpr bool expects_long(uint32_t position, uint32_t last_long) {
  return position - last_long < 256;
}

inline void advance(uint32_t& count, uint32_t to) {
  if (wire::precedes(count, to)) count = to;
}

// While a comm has used only one tag, which is all that NCCL gives it, the kth send meets the kth
// receive. Then a sender can check its size against a credit, and a receiver can tell that a socket
// has lost a message.
class OneTag {
 public:
  bool holds_with(int tag) {
    if (tag != tag_ || state_ != State::one) {
      state_ = state_ == State::unused ? State::one : State::several;
      tag_ = tag;
    }
    return holds();
  }
  bool holds() const { return state_ == State::one; }
  int tag() const { return tag_; }

 private:
  enum class State : uint8_t { unused, one, several } state_ = State::unused;
  int tag_ = 0;
};

}  // namespace weft::sendrecv
