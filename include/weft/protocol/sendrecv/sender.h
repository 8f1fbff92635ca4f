#pragma once

#include "weft/protocol/sender.h"
#include "weft/protocol/sendrecv/shared.h"

namespace weft::sendrecv {

class Sender final : public protocol::Sender {
 public:
  Sender(Shared& shared, engine::Peer& peer, wire::CommId id, engine::Habits habits);

  Status send(void* data, size_t bytes, int tag, const memory::Handle* handle,
              void** request) noexcept override;
  void catch_up() override;
  void refresh() override { allow_plain_calls(tags_.are_one()); }

 private:
  Request* try_send(Buffer buffer, int tag, Request& following) override;
  Send& prepare(Request& following, Buffer buffer, int tag, uint32_t turn);
  bool has_credit() const { return wire::precedes(sent_, credited_); }
  bool receiver_holds_some() const { return wire::precedes(credited_, accepted_); }
  uint32_t room() const { return rooms_[sent_ & rooms_mask_]; }
  void ask_for_credit(uint32_t count);

  wire::Offer offer() const override { return {}; }
  bool take_offer(const wire::Offer& accepted) override;
  void on_message(const wire::Message& message) override;
  uint32_t last_word() const override { return sent_; }
  void on_tick() override;
  void describe(const Request* request, engine::Wait& wait) const override;

  Shared& shared_;
  engine::Link& link_;
  const bool on_sockets_;
  Tags tags_;
  uint64_t tag_base_ = 0;
  EarlyLimits early_{};
  uint32_t sent_ = wire::kFirstSequence;
  uint32_t credited_ = wire::kFirstSequence;
  uint32_t plain_until_ = wire::kFirstSequence;  // short messages up to here need no word
  uint32_t last_long_ = wire::kFirstSequence;
  uint32_t rooms_mask_ = 0;
  std::array<uint32_t, kMaxReceives> rooms_{};  // by position
  uint32_t accepted_ = wire::kFirstSequence;    // by the receiver's last word
  uint32_t wanted_ = wire::kFirstSequence;
  uint32_t asked_for_ = wire::kFirstSequence;
  int rooms_tag_ = 0;
};

}  // namespace weft::sendrecv
