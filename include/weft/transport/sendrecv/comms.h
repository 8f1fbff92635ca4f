// The sendrecv protocol: one tagged message for each send, on one rail. The provider does the
// matching, and credits bound how many messages it must hold without a receive.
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
  stats::Missing missing(const transport::Wait& wait) const override;

 private:
  void completed(const fabric::Operation& operation, size_t received_bytes) override;
  void ask_for_credit();
  bool on_accept(const wire::Accept& accept) override;
  void on_message(const wire::Message& message) override;
  uint32_t messages_sent() const override { return sent_; }

  Numbering numbering_{worker_};
  uint32_t sent_ = wire::kFirstSequence;
  uint32_t credited_ = wire::kFirstSequence;
  uint32_t asked_for_ = wire::kFirstSequence;
  uint32_t early_bytes_ = 0;
  uint32_t early_messages_ = 0;
};

class Receiver final : public transport::Receiver {
 public:
  Receiver(transport::Worker& worker, transport::Session& session, const wire::Connect& request,
           memory::Use use);

  Request* try_receive(const Buffer* buffers, const int* tags, uint32_t count) override;
  void send_deferred() override;
  bool is_finished() const override;
  stats::Missing missing(const transport::Wait& wait) const override;

 private:
  void completed(const fabric::Operation& operation, size_t received_bytes) override;
  void failed(const fabric::Operation& operation, const fabric::Failure& failure) override;
  void describe_early_sends(wire::Accept& accept) const override;
  void on_message(const wire::Message& message) override;

  fabric::Path& receives_;
  uint32_t early_bytes_;
  uint32_t early_messages_;
  Numbering numbering_{worker_};
  uint32_t posted_ = wire::kFirstSequence;
  uint32_t announced_ = wire::kFirstSequence;
  bool sender_waits_ = false;
  uint32_t sent_in_all_ = wire::kFirstSequence;  // by the peer's last word
};

}  // namespace weft::sendrecv
