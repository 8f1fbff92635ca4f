// The sendrecv protocol: one tagged message for each send, on one rail. The provider does the
// matching, and credits bound how many messages it must hold without a receive. Its queue of
// receives is finite, so once idle ones have filled it, each further one is held until its sender
// asks.
#pragma once

#include <optional>

#include "weft/transport/comm.h"

namespace weft::sendrecv {

using transport::Buffer;
using transport::Request;

// If a socket loses a message, the next one with that tag would match its receive. So for as long
// as a comm has used only one tag, which is all that NCCL gives it, each message carries its
// position and each receive checks it.
class Numbering {
 public:
  explicit Numbering(const transport::Worker& worker);

  bool covers(int tag) {
    if (!on_) return false;
    if (!only_tag_) only_tag_ = tag;
    on_ = tag == *only_tag_;
    return on_;
  }

 private:
  bool on_;
  std::optional<int> only_tag_;
};

class Sender final : public transport::Sender {
 public:
  using transport::Sender::Sender;

  Request* try_send(Buffer buffer, int tag) override;
  void retry() override;
  stats::Missing missing(const transport::Wait& wait) const override;

 private:
  void completed(const fabric::Operation& operation, size_t received_bytes) override;
  bool receiver_holds_some() const { return wire::precedes(credited_, accepted_); }
  void ask_for_credit(uint32_t count);
  bool on_accept(const wire::Accept& accept) override;
  void on_message(const wire::Message& message) override;

  Numbering numbering_{worker_};
  uint32_t sent_ = wire::kFirstSequence;
  uint32_t credited_ = wire::kFirstSequence;
  uint32_t accepted_ = wire::kFirstSequence;  // by the receiver's last word
  uint32_t wanted_ = wire::kFirstSequence;
  uint32_t asked_for_ = wire::kFirstSequence;
  uint64_t tag_base_ = 0;
  uint32_t early_bytes_ = 0;
  uint32_t early_messages_ = 0;
};

class Receiver final : public transport::Receiver {
 public:
  Receiver(transport::Worker& worker, transport::Session& session, const wire::Connect& request,
           transport::Habits habits);

  Request* try_receive(const Buffer* buffers, const int* tags, uint32_t count) override;
  void send_deferred() override;
  void retry() override;
  stats::Missing missing(const transport::Wait& wait) const override;

 private:
  void completed(const fabric::Operation& operation, size_t received_bytes) override;
  void failed(const fabric::Operation& operation, const fabric::Failure& failure) override;
  void describe_early_sends(wire::Accept& accept) const override;
  void on_message(const wire::Message& message) override;
  void post(Request& request, Buffer buffer, int tag);
  void hold(Request& request, char* data);
  bool held_is_wanted() const;

  fabric::Path& receives_;
  const uint32_t tag_salt_;
  const uint64_t tag_base_;
  uint32_t early_bytes_;
  uint32_t early_messages_;
  Numbering numbering_{worker_};
  uint32_t posted_ = wire::kFirstSequence;
  uint32_t announced_ = wire::kFirstSequence;
  uint32_t announced_accepted_ = wire::kFirstSequence;
  uint32_t wanted_ = wire::kFirstSequence;  // by the sender
  bool sender_waits_ = false;
  uint32_t held_count_ = 0;
  std::array<Request*, kMaxReceives> held_{};  // by position; the first is at `posted_`
};

}  // namespace weft::sendrecv
