#include "weft/transport/sendrecv/comms.h"

#include "weft/base/text.h"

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

// 48 bits, which is all that CXI has.
uint64_t fabric_tag(uint32_t receiver, int tag) {
  return uint64_t{receiver} << 32 | static_cast<uint32_t>(tag);
}

}  // namespace

Numbering::Numbering(const transport::Worker& worker)
    : on_(worker.capabilities().reconnects_silently) {}

bool Sender::on_accept(const wire::Accept& accept) {
  early_bytes_ = accept.early_bytes;
  early_messages_ = accept.early_messages;
  return early_messages_ <= kEarlyMessages;
}

void Sender::on_message(const wire::Message& message) {
  if (message.kind != wire::Kind::credit) return transport::Sender::on_message(message);
  const uint32_t posted = message.as<wire::Credit>().posted;
  if (wire::precedes(credited_, posted)) credited_ = posted;
}

// A long send holds its place in the transmit queue until it is matched. If early ones could fill
// the queue, the sends and flushes that the receiver is waiting for would never leave.
Request* Sender::try_send(Buffer buffer, int tag) {
  if (open_ == kMaxSends) return nullptr;
  const bool early = !wire::precedes(sent_, credited_);
  if (early) {
    if (sent_ - credited_ >= early_messages_ || buffer.bytes > early_bytes_) return nullptr;
    if (worker_.early_sends_left == 0) {
      ask_for_credit();
      return nullptr;
    }
    --worker_.early_sends_left;
  }
  const uint32_t position = sent_++;
  Request& request = new_send(buffer, 1);
  fabric::Path& path = session_.link(0).data;
  fabric::Operation& operation =
      path.endpoint->prepare(fabric::Verb::tagged_send, *this, &request, cookie(0, early));
  operation.local = {buffer.data, buffer.bytes};
  operation.descriptor = buffer.handle->region->descriptors[0];
  operation.tagged.tag = fabric_tag(receiver_, tag);
  operation.flags = completion_level(buffer.bytes);
  if (numbering_.covers(tag)) {
    operation.tagged.data = position;
    operation.flags |= FI_REMOTE_CQ_DATA;
  }
  path.endpoint->submit(operation, path);
  return &request;
}

[[gnu::noinline]] void Sender::ask_for_credit() {
  if (std::exchange(asked_for_, sent_ + 1) != sent_ + 1)
    session_.send(wire::Credit{number(), asked_for_});
}

void Sender::completed(const fabric::Operation& operation, size_t /*received_bytes*/) {
  count_sent(operation);
  worker_.early_sends_left += rest_of(operation);
  --static_cast<Request*>(operation.subject)->pending;
}

stats::Missing Sender::missing(const transport::Wait& wait) const {
  if (!established_) return stats::Missing::accept;
  return wait.request ? stats::Missing::completion : stats::Missing::grant;
}

Receiver::Receiver(transport::Worker& worker, transport::Session& session,
                   const wire::Connect& request, memory::Use use)
    : transport::Receiver(worker, session, request, use),
      receives_(worker.endpoint({0, false}).receives(fabric::Lane::data_in)),
      early_bytes_(max_message_bytes_),
      early_messages_(kEarlyMessages) {
  if (worker.capabilities().allocates_unexpected_messages) early_bytes_ = kEarlyBytesIfAllocated;
  if (!worker.capabilities().unexpected_messages_stall) return;
  early_bytes_ = kEarlyBytesOnStream;
  early_messages_ = session.comm_count() < kEarlyCommsOnStream ? kEarlyMessagesOnStream : 0;
}

void Receiver::describe_early_sends(wire::Accept& accept) const {
  accept.early_bytes = early_bytes_;
  accept.early_messages = early_messages_;
}

Request* Receiver::try_receive(const Buffer* buffers, const int* tags, uint32_t /*count*/) {
  if (open_ == kMaxReceives) return nullptr;
  const Buffer buffer = buffers[0];
  Request& request = new_request(transport::Direction::receive, 1, 1);
  request.sizes[0] = static_cast<int>(buffer.bytes);
  request.handles[0] = buffer.handle;
  fabric::Operation& operation =
      receives_.endpoint->prepare(fabric::Verb::tagged_receive, *this, &request, cookie(0));
  operation.local = {buffer.data, buffer.bytes};
  operation.descriptor = buffer.handle->region->descriptors[0];
  operation.tagged.tag = fabric_tag(receiver_, tags[0]);
  operation.tagged.data = numbering_.covers(tags[0]) ? posted_ : fabric::kAnyData;
  receives_.endpoint->submit(operation, receives_);

  // The sender needs no news of this receive if it may send that message early anyway.
  if (2 * (++posted_ - announced_) > early_messages_ || buffer.bytes > early_bytes_ ||
      sender_waits_) {
    if (open_ == 1)
      Receiver::send_deferred();
    else
      worker_.defer(*this);
  }
  return &request;
}

[[gnu::noinline]] void Receiver::send_deferred() {
  if (announced_ == posted_) return;
  announced_ = posted_;
  sender_waits_ = false;
  session_.send(wire::Credit{number(), posted_});
}

void Receiver::completed(const fabric::Operation& operation, size_t received_bytes) {
  // Not every provider reports truncation as an error.
  if (received_bytes > operation.local.iov_len) [[unlikely]]
    return failed(operation, {FI_ETRUNC, {}});
  Request& request = *static_cast<Request*>(operation.subject);
  request.sizes[0] = static_cast<int>(received_bytes);
  --request.pending;
  ++session_.messages;
  count_received(0, received_bytes);
  needs_flush(0);
}

void Receiver::failed(const fabric::Operation& operation, const fabric::Failure& failure) {
  if (failure.error != FI_ETRUNC && failure.error != FI_EMSGSIZE)
    return Comm::failed(operation, failure);
  fail(transport::make_fault(
      Status::invalid_usage,
      format("a message is larger than its receive of %zu bytes", operation.local.iov_len),
      "The sendrecv protocol cannot truncate: check that the ranks agree on their sizes."));
}

void Receiver::on_message(const wire::Message& message) {
  if (message.kind == wire::Kind::bye) sent_in_all_ = message.as<wire::Bye>().messages_sent;
  if (message.kind != wire::Kind::credit || closed_ ||
      !wire::precedes(announced_, message.as<wire::Credit>().posted))
    return;
  send_deferred();
  sender_waits_ = wire::precedes(announced_, message.as<wire::Credit>().posted);
}

// A message that nobody received would meet the next comm with this number, so this one keeps it.
bool Receiver::is_finished() const { return Comm::is_finished() && sent_in_all_ == posted_; }

stats::Missing Receiver::missing(const transport::Wait& wait) const {
  return wait.direction == transport::Direction::flush ? stats::Missing::completion
                                                       : stats::Missing::data;
}

}  // namespace weft::sendrecv
