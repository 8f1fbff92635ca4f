#include "weft/protocol/sendrecv/comms.h"

#include "weft/base/mark.h"
#include "weft/base/random.h"

namespace weft::sendrecv {
namespace {

constexpr uint32_t kEarlyMessages = 64;

// tcp sets aside at most 64 unexpected messages for a connection, and in some releases only short
// ones. Past that, everything behind them waits.
constexpr uint32_t kEarlyCommsOnStream = 4;
constexpr uint32_t kEarlyMessagesOnStream = 12;
constexpr uint32_t kEarlyBytesOnStream = 128;

// What fits the buffers that rxm has anyway.
constexpr uint32_t kEarlyBytesIfAllocated = 16 << 10;

// What fits one of EFA's packets, and so can be truncated safely.
constexpr uint32_t kEarlyBytesInOnePacket = 4 << 10;

// 48 bits, which is all that CXI has. The salt keeps out messages for an earlier comm that had this
// number and address.
uint64_t tag_base(uint32_t receiver, uint32_t salt) { return uint64_t{receiver} << 32 | salt; }
uint64_t fabric_tag(uint64_t base, int tag) { return base ^ static_cast<uint32_t>(tag); }

void advance(uint32_t& count, uint32_t to) {
  if (wire::precedes(count, to)) count = to;
}

}  // namespace

bool Sender::on_accept(const wire::Accept& accept) {
  early_bytes_ = accept.early_bytes;
  early_messages_ = accept.early_messages;
  tag_base_ = tag_base(accept.receiver, accept.tag_salt);
  return early_messages_ <= kEarlyMessages;
}

void Sender::on_message(const wire::Message& message) {
  if (message.kind != wire::Kind::credit) return engine::Sender::on_message(message);
  const auto credit = message.as<wire::Credit>();
  if (wire::precedes(credited_, credit.posted)) {
    credited_ = credit.posted;
    rooms_ = credit.rooms;
    rooms_tag_ = credit.tag;
  }
  advance(accepted_, credit.accepted);
  if (!wire::precedes(credited_, wanted_)) wanted_ = asked_for_ = credited_;
  if (receiver_holds_some() && !closed_) ask_for_credit(sent_);
}

// A long send holds its place in the transmit queue until it is matched. If early ones could fill
// the queue, the sends and flushes that the receiver is waiting for would never leave.
Request* Sender::try_send(Buffer buffer, int tag) {
  if (open_ == kMaxSends) return nullptr;
  const bool is_long = buffer.bytes > early_bytes_;
  const bool early = !wire::precedes(sent_, credited_);
  if (early) {
    const bool allowed = sent_ - credited_ < early_messages_ && !is_long;
    if (receiver_holds_some() || (allowed ? worker_.early_sends_left == 0
                                          : is_long && !long_messages_.expected())) [[unlikely]]
      ask_for_credit(sent_ + 1);
    if (!allowed || worker_.early_sends_left == 0) return nullptr;
    --worker_.early_sends_left;
  }
  long_messages_.note(is_long);
  const bool one_tag = one_tag_.holds_with(tag);
  if (const uint32_t room = rooms_[sent_ % kMaxReceives];
      !early && buffer.bytes > room && one_tag && tag == rooms_tag_) [[unlikely]] {
    too_long(buffer.bytes, room);
    return nullptr;
  }
  const uint32_t position = sent_++;
  Request& request = new_send(buffer, 1);
  engine::Link& link = session_.link(0);
  fabric::Path& path = link.data;
  fabric::Operation& operation =
      path.endpoint->prepare(fabric::Verb::tagged_send, *this, &request, cookie(0, early));
  operation.local = {buffer.data, buffer.bytes};
  operation.descriptor = buffer.handle->region->descriptors[0];
  operation.tagged.tag = fabric_tag(tag_base_, tag);
  operation.flags = completion_level(link, operation, !early);
  if (numbered_ && one_tag) {
    operation.tagged.data = position;
    operation.flags |= FI_REMOTE_CQ_DATA;
  }
  path.endpoint->submit(operation, path);
  return &request;
}

[[gnu::noinline]] void Sender::ask_for_credit(uint32_t count) {
  advance(wanted_, count);
  retry();
}

// At ticks of a wait. The receiver may be silent because it expects a message small enough to go
// early.
void Sender::send_deferred() {
  if (established_ && is_refused() && !wire::precedes(sent_, credited_)) ask_for_credit(sent_ + 1);
}

void Sender::retry() {
  if (asked_for_ == wanted_ || fault_) return;
  if (!session_.has_room_for_message()) return worker_.retry_later(*this);
  asked_for_ = wanted_;
  session_.send(wire::Credit{number(), wanted_, wanted_, 0, {}});
}

void Sender::completed(const fabric::Operation& operation, size_t /*received_bytes*/) {
  count_sent(operation);
  worker_.early_sends_left += rest_of(operation);
  --static_cast<Request*>(operation.subject)->pending;
}

stats::Missing Sender::missing(const engine::Wait& wait) const {
  if (!established_) return stats::Missing::accept;
  return wait.request ? stats::Missing::completion : stats::Missing::grant;
}

Receiver::Receiver(engine::Worker& worker, engine::Session& session, const wire::Connect& request,
                   engine::Habits habits)
    : engine::Receiver(worker, session, request, habits),
      receives_(worker.endpoint({0, false}).receives(fabric::Lane::data_in)),
      tag_salt_(random_bits()),
      tag_base_(tag_base(receiver_, tag_salt_)),
      early_bytes_(max_message_bytes_),
      early_messages_(kEarlyMessages) {
  if (worker.capabilities().allocates_unexpected_messages) early_bytes_ = kEarlyBytesIfAllocated;
  if (receives_.endpoint->domain().defects().mishandles_truncation)
    early_bytes_ = kEarlyBytesInOnePacket;
  if (!worker.capabilities().unexpected_messages_stall) return;
  early_bytes_ = kEarlyBytesOnStream;
  early_messages_ = session.comm_count() < kEarlyCommsOnStream ? kEarlyMessagesOnStream : 0;
}

void Receiver::describe_early_sends(wire::Accept& accept) const {
  accept.early_bytes = early_bytes_;
  accept.early_messages = early_messages_;
  accept.tag_salt = tag_salt_;
}

[[gnu::always_inline]] inline void Receiver::post(Request& request, Buffer buffer, int tag) {
  worker_.receives.take(1);
  fabric::Operation& operation =
      receives_.endpoint->prepare(fabric::Verb::tagged_receive, *this, &request, cookie(0));
  operation.local = {buffer.data, buffer.bytes};
  operation.descriptor = buffer.handle->region->descriptors[0];
  operation.tagged.tag = fabric_tag(tag_base_, tag);
  operation.tagged.data = one_tag_.holds_with(tag) && numbered_ ? posted_ : fabric::kAnyData;
  rooms_[posted_++ % kMaxReceives] = buffer.bytes;
  receives_.endpoint->submit(operation, receives_);
}

Request* Receiver::try_receive(const Buffer* buffers, const int* tags, uint32_t /*count*/) {
  if (open_ == kMaxReceives) return nullptr;
  const Buffer buffer = buffers[0];
  Request& request = new_request(engine::Direction::receive, 1, 1);
  request.sizes[0] = static_cast<int>(buffer.bytes);
  request.handles[0] = buffer.handle;
  request.sequence = tags[0];
  if (held_count_ != 0 || receives_.first_waiting || !worker_.receives.has_spare(1)) [[unlikely]] {
    hold(request, buffer.data);
    return &request;
  }
  post(request, buffer, tags[0]);

  // The sender needs no news of this receive if it may send that message early anyway.
  if (2 * (posted_ - announced_) > early_messages_ ||
      (buffer.bytes > early_bytes_ && long_messages_.expected()) || sender_waits_) {
    if (open_ == 1)
      Receiver::send_deferred();
    else
      worker_.defer(*this);
  }
  return &request;
}

[[gnu::cold, gnu::noinline]] void Receiver::hold(Request& request, char* data) {
  if (!worker_.receives.has_spare(1)) worker_.note_receives_used_up();
  request.data = data;
  held_[(posted_ + held_count_++) % kMaxReceives] = &request;
  worker_.retry_later(*this);
}

// A count says which receives the sender wants only if they have one tag, as NCCL's do.
bool Receiver::held_is_wanted() const {
  if (peer_closed_ || session_.doom()) return true;  // it can ask no more
  if (sender_waits_ && wire::precedes(posted_, wanted_)) return true;
  for (const Request* request = requests_; request; request = request->next)
    if (request->direction == engine::Direction::receive && request->pending != 0 &&
        request->sequence != held_[posted_ % kMaxReceives]->sequence)
      return true;
  return false;
}

// Posts what it may of the held receives. At most one receive waits for the provider at a time.
void Receiver::retry() {
  if (sink_) {
    receives_.endpoint->cancel(*sink_);
    worker_.retry_later(*this);
  }
  if (fault_ || closed_) return;
  while (held_count_ != 0 && !receives_.first_waiting && worker_.receives.has_any()) {
    if (!worker_.receives.has_spare(1)) {
      if (!held_is_wanted()) break;
      mark("receive-posted-on-demand");
    }
    Request& request = *held_[posted_ % kMaxReceives];
    --held_count_;
    post(request, {request.data, static_cast<uint32_t>(request.sizes[0]), request.handles[0]},
         static_cast<int>(request.sequence));
  }
  if (held_count_ != 0) worker_.retry_later(*this);
  send_deferred();
}

// Credit is only for what the provider has taken: a message without a receive can stall a socket.
[[gnu::noinline]] void Receiver::send_deferred() {
  if (fault_ || closed_) return;
  const bool refused = receives_.first_waiting && receives_.first_waiting->client == this;
  const uint32_t taken = posted_ - refused;
  const uint32_t accepted = held_count_ != 0 ? posted_ + held_count_ : taken;
  if (refused) worker_.retry_later(*this);
  if (taken == announced_ && !wire::precedes(announced_accepted_, accepted)) return;
  if (!session_.has_room_for_message()) return worker_.retry_later(*this);
  announced_ = taken;
  announced_accepted_ = accepted;
  sender_waits_ = sender_waits_ && wire::precedes(taken, wanted_);
  wire::Credit credit{number(), taken, accepted, one_tag_.tag(), rooms_};
  if (!one_tag_.holds()) credit.rooms.fill(UINT32_MAX);
  session_.send(credit);
}

void Receiver::completed(const fabric::Operation& operation, size_t received_bytes) {
  if (&operation == sink_) [[unlikely]]
    return sink_ended(true);
  // Not every provider reports truncation as an error.
  if (received_bytes > operation.local.iov_len) [[unlikely]]
    return failed(operation, {FI_ETRUNC, {}});
  Request& request = *static_cast<Request*>(operation.subject);
  worker_.receives.give(1);
  if (users_handles_ != 0) [[unlikely]]
    check_filled(*request.handles[0], received_bytes, operation.local.iov_len);
  request.sizes[0] = static_cast<int>(received_bytes);
  --request.pending;
  if (received_bytes > early_bytes_ && !long_messages_.expected()) worker_.defer(*this);
  long_messages_.note(received_bytes > early_bytes_);
  ++session_.messages;
  count_received(0, received_bytes);
  needs_flush(0);
}

void Receiver::failed(const fabric::Operation& operation, const fabric::Failure& failure) {
  if (&operation == sink_) return sink_ended(false);
  worker_.receives.give(1);
  if (failure.error != FI_ETRUNC && failure.error != FI_EMSGSIZE)
    return Comm::failed(operation, failure);
  too_long(0, operation.local.iov_len);
}

void Receiver::on_message(const wire::Message& message) {
  if (message.kind == wire::Kind::bye) sent_in_all_ = message.as<wire::Bye>().messages_sent;
  if (message.kind != wire::Kind::credit || closed_) return;
  const uint32_t wanted = message.as<wire::Credit>().posted;
  if (!wire::precedes(announced_, wanted)) return;
  if (!std::exchange(sender_waits_, true)) wanted_ = wanted;
  advance(wanted_, wanted);
  worker_.retry_later(*this);
}

// Messages that nobody received must go before their sender's address does. A receive for any of
// this comm's tags takes them one by one, until it finds none and can be cancelled.
bool Receiver::tidy_up() {
  if (sink_) return false;
  if (!receives_.endpoint->domain().defects().removal_strands_messages || !has_leftovers_ ||
      sent_in_all_ == posted_ || worker_.is_shut_down())
    return true;
  sink_ = &receives_.endpoint->prepare(fabric::Verb::tagged_receive, *this, nullptr, cookie(0));
  sink_->local = {empty_buffer_.data, kEarlyBytesInOnePacket};  // it is a whole page
  sink_->descriptor = empty_buffer_.handle->region->descriptors[0];
  sink_->tagged.tag = tag_base_;
  sink_->tagged.ignore = UINT32_MAX;
  sink_->tagged.data = fabric::kAnyData;
  receives_.endpoint->submit(*sink_, receives_);
  worker_.retry_later(*this);
  return false;
}

void Receiver::sink_ended(bool matched) {
  if (matched) mark("leftover-message-discarded");
  std::exchange(sink_, nullptr)->tagged.ignore = 0;
  has_leftovers_ = matched;
  free_if_finished();
}

stats::Missing Receiver::missing(const engine::Wait& wait) const {
  return wait.direction == engine::Direction::flush ? stats::Missing::completion
                                                    : stats::Missing::data;
}

}  // namespace weft::sendrecv
