// The sendrecv protocol: one tagged message for each send, on one rail. The provider does the
// matching, and credits bound how many messages it must hold without a receive. Its queue of
// receives is finite, so once idle ones have filled it, each further one is held until its sender
// asks.
#pragma once

#include <algorithm>
#include <array>
#include <optional>

#include "weft/engine/comm.h"

namespace weft::sendrecv {

using engine::Buffer;
using engine::Request;

// While a comm has used only one tag, which is all that NCCL gives it, the kth send meets the kth
// receive. Then a sender can check its size against a credit, and a receiver can tell that a socket
// has lost a message.
class OneTag {
 public:
  bool holds_with(int tag) {
    if (tag != tag_ || state_ != State::one) [[unlikely]] {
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

// Where only short messages may go early, long ones need a credit for each receive, which short
// ones should not pay for. Both ends count the short ones in a row, and stop expecting long ones.
class LongMessages {
 public:
  void note(bool is_long) { short_ones_ = is_long ? 0 : std::min(short_ones_ + 1, kPatience); }
  bool expected() const { return short_ones_ < kPatience; }

 private:
  static constexpr uint32_t kPatience = 256;
  uint32_t short_ones_ = 0;
};

class Sender final : public engine::Sender {
 public:
  using engine::Sender::Sender;

  Request* try_send(Buffer buffer, int tag) override;
  void send_deferred() override;
  void retry() override;
  stats::Missing missing(const engine::Wait& wait) const override;

 private:
  void completed(const fabric::Operation& operation, size_t received_bytes) override;
  bool receiver_holds_some() const { return wire::precedes(credited_, accepted_); }
  void ask_for_credit(uint32_t count);
  bool on_accept(const wire::Accept& accept) override;
  uint32_t messages_sent() const override { return sent_; }
  void on_message(const wire::Message& message) override;

  const bool numbered_ = worker_.capabilities().reconnects_silently;
  OneTag one_tag_;
  LongMessages long_messages_;
  std::array<uint32_t, kMaxReceives> rooms_{};  // by position
  uint32_t sent_ = wire::kFirstSequence;
  uint32_t credited_ = wire::kFirstSequence;
  uint32_t accepted_ = wire::kFirstSequence;  // by the receiver's last word
  uint32_t wanted_ = wire::kFirstSequence;
  uint32_t asked_for_ = wire::kFirstSequence;
  int rooms_tag_ = 0;
  uint64_t tag_base_ = 0;
  uint32_t early_bytes_ = 0;
  uint32_t early_messages_ = 0;
};

class Receiver final : public engine::Receiver {
 public:
  Receiver(engine::Worker& worker, engine::Session& session, const wire::Connect& request,
           engine::Habits habits);

  Request* try_receive(const Buffer* buffers, const int* tags, uint32_t count) override;
  void send_deferred() override;
  void retry() override;
  stats::Missing missing(const engine::Wait& wait) const override;

 private:
  void completed(const fabric::Operation& operation, size_t received_bytes) override;
  void failed(const fabric::Operation& operation, const fabric::Failure& failure) override;
  void describe_early_sends(wire::Accept& accept) const override;
  void on_message(const wire::Message& message) override;
  void post(Request& request, Buffer buffer, int tag);
  void hold(Request& request, char* data);
  bool held_is_wanted() const;
  bool tidy_up() override;
  void sink_ended(bool matched);

  fabric::Path& receives_;
  const uint32_t tag_salt_;
  const uint64_t tag_base_;
  uint32_t early_bytes_;
  uint32_t early_messages_;
  const bool numbered_ = worker_.capabilities().reconnects_silently;
  OneTag one_tag_;
  LongMessages long_messages_;
  std::array<uint32_t, kMaxReceives> rooms_{};  // by position
  uint32_t posted_ = wire::kFirstSequence;
  uint32_t announced_ = wire::kFirstSequence;
  uint32_t announced_accepted_ = wire::kFirstSequence;
  uint32_t wanted_ = wire::kFirstSequence;  // by the sender
  bool sender_waits_ = false;
  std::optional<uint32_t> sent_in_all_;  // by the peer's last word
  fabric::Operation* sink_ = nullptr;
  bool has_leftovers_ = true;  // perhaps
  uint32_t held_count_ = 0;
  std::array<Request*, kMaxReceives> held_{};  // by position; the first is at `posted_`
};

}  // namespace weft::sendrecv
