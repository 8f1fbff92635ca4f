// The order of a session's control messages. EFA reorders sends, and with failover on each message
// travels on every rail and may be sent again.
#pragma once

#include <map>

#include "weft/control/wire.h"

namespace weft::engine {

// Keeps messages until they need not be sent again.
class Outbox {
 public:
  void push(wire::Message message) {
    message.sequence = end_++;
    messages_.emplace(message.sequence, message);
  }

  // The message at or after `cursor`, which then moves past it; or null.
  const wire::Message* next(uint32_t& cursor) const {
    if (wire::precedes(cursor, first_)) cursor = first_;
    return cursor == end_ ? nullptr : &messages_.at(cursor++);
  }

  void forget_before(uint32_t sequence) {
    while (first_ != end_ && wire::precedes(first_, sequence)) messages_.erase(first_++);
  }

  bool empty() const { return first_ == end_; }
  uint32_t first() const { return first_; }
  uint32_t end() const { return end_; }

 private:
  std::map<uint32_t, wire::Message> messages_;
  uint32_t first_ = wire::kFirstSequence;
  uint32_t end_ = wire::kFirstSequence;
};

// Hands each message on once, in order.
class Inbox {
 public:
  template <class Deliver>
  void receive(const wire::Message& message, Deliver deliver) {
    constexpr uint32_t kFurthestAhead = 1 << 16;
    if (message.sequence - expected_ >= kFurthestAhead) return;  // seen before
    early_.emplace(message.sequence, message);
    while (const auto next = early_.extract(expected_)) {
      ++expected_;
      deliver(next.mapped());
    }
  }

  uint32_t expected() const { return expected_; }

 private:
  std::map<uint32_t, wire::Message> early_;
  uint32_t expected_ = wire::kFirstSequence;
};

}  // namespace weft::engine
