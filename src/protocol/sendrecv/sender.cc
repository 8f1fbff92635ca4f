#include "weft/protocol/sendrecv/sender.h"

namespace weft::sendrecv {

Sender::Sender(Shared& shared, engine::Peer& peer, wire::CommId id, engine::Habits habits)
    : protocol::Sender(peer, id, habits, shared.sends),
      shared_(shared),
      link_(peer.links()[RailId(0)]),
      on_sockets_(worker_.capabilities().on_sockets()) {}

bool Sender::take_offer(const wire::Offer& accepted) {
  const auto offer = accepted.as<ReceiversOffer>();
  early_ = offer.early;
  tag_base_ = offer.tag_base();
  plain_until_ = credited_ + (receiver_holds_some() ? 0 : early_.messages);
  return offer.receiver < kMaxReceivers && early_.messages <= kMostEarlyMessages;
}

[[gnu::always_inline]] inline Send& Sender::prepare(Request& following, Buffer buffer, int tag,
                                                    uint32_t turn) {
  Send& send = begin_send<Send>(following, buffer, 1);
  send.link = &link_;
  send.local = {buffer.data, buffer.bytes};
  send.descriptor = buffer.handle->region->descriptors[0];
  send.message.tag = fabric_tag(tag_base_, tag);
  send.flags = FI_COMPLETION | FI_REMOTE_CQ_DATA;
  send.message.data = turn;
  if (on_sockets_) {
    // An early message may wait long for its receive, and so would its confirmation.
    if (link_.data.socket.unconfirmed.add(buffer.bytes) && has_credit()) [[unlikely]] {
      link_.data.socket.unconfirmed.await(&send);
      send.flags |= FI_TRANSMIT_COMPLETE;
    }
  }
  ++sent_;
  --shared_.room_for_early_sends;
  return send;
}

// The plain path: the comm's one tag, and nothing to ask for.
Status Sender::send(void* data, size_t bytes, int tag, const memory::Handle* handle,
                    void** request) noexcept {
  if (!worker_.lock.try_lock()) return wait_then_send(data, bytes, tag, handle, request);
  Request* const following = requests_.plain_following();
  if (!is_plain(data, bytes, handle) || tag != tags_.first() || !following) [[unlikely]]
    return send_generally(data, bytes, tag, handle, request);
  if (bytes <= early_.bytes) {
    if (!wire::precedes(sent_, plain_until_) || shared_.room_for_early_sends <= 0 ||
        (bytes > room() && has_credit())) [[unlikely]]
      return send_generally(data, bytes, tag, handle, request);
  } else {
    if (!has_credit() || bytes > room()) return send_generally(data, bytes, tag, handle, request);
    last_long_ = sent_;
  }
  Send& send = prepare(*following, {static_cast<char*>(data), static_cast<uint32_t>(bytes), handle},
                       tag, sent_);
  *request = static_cast<Request*>(&send);
  fabric::Endpoint::submit(send, link_.data);
  return finish_plain_call();
}

Request* Sender::try_send(Buffer buffer, int tag, Request& following) {
  const bool is_long = buffer.bytes > early_.bytes;
  if (!has_credit()) {
    const bool allowed = sent_ - credited_ < early_.messages && !is_long;
    const bool has_room = shared_.room_for_early_sends > 0;
    if (receiver_holds_some() ||
        (allowed ? !has_room : is_long && !expects_long(sent_, last_long_)))
      ask_for_credit(sent_ + 1);
    if (!allowed || !has_room) return nullptr;
  }
  if (is_long) last_long_ = sent_;
  const uint32_t turn = tags_.take_turn(tag, sent_);
  refresh();
  if (has_credit() && buffer.bytes > room() && tags_.are_one() && tag == rooms_tag_) {
    too_long(buffer.bytes, room());
    return nullptr;
  }
  Send& send = prepare(following, buffer, tag, turn);
  fabric::Endpoint::submit(send, link_.data);
  return &send;
}

void Send::completed(const fabric::Completion& /*completion*/) {
  link->bytes += local.iov_len;
  ++link->stripes;
  link->data.socket.unconfirmed.completed(this);
  ++shared.room_for_early_sends;
  --pending;
}

void Send::failed(const fabric::Failure& failure) {
  ++shared.room_for_early_sends;
  comm->fail(comm->peer().links().write_failed(link->rail, &failure));
}

// Credits.

void Sender::on_message(const wire::Message& message) {
  const bool is_even = message.is<Credit>();
  if (!is_even && !message.is<UnevenCredit>()) return;
  const auto credit = message.as<Credit>();
  if (wire::precedes(credited_, credit.posted)) {
    credited_ = credit.posted;
    rooms_tag_ = credit.tag;
    rooms_mask_ = is_even ? 0 : kMaxReceives - 1;
    if (is_even)
      rooms_[0] = credit.room;
    else
      rooms_ = message.as<UnevenCredit>().rooms;
  }
  advance(accepted_, credit.accepted);
  plain_until_ = credited_ + (receiver_holds_some() ? 0 : early_.messages);
  if (!wire::precedes(credited_, wanted_)) wanted_ = asked_for_ = credited_;
  if (receiver_holds_some() && !closed_) ask_for_credit(sent_);
}

[[gnu::noinline]] void Sender::ask_for_credit(uint32_t count) {
  advance(wanted_, count);
  catch_up();
}

void Sender::catch_up() {
  if (asked_for_ == wanted_ || fault_) return;
  if (!peer_.has_room_for_message()) return worker_.defer(*this);
  asked_for_ = wanted_;
  peer_.send(Demand{id(), wanted_});
}

// The receiver may be silent because it expects a message small enough to go early.
void Sender::on_tick() {
  protocol::Sender::on_tick();
  if (is_refused_ && !has_credit()) ask_for_credit(sent_ + 1);
}

void Sender::describe(const Request* request, engine::Wait& wait) const {
  if (!request) wait.missing = stats::Missing::grant;
}

}  // namespace weft::sendrecv
