#include "weft/engine/comm.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "weft/base/invariant.h"
#include "weft/base/log.h"
#include "weft/base/mark.h"
#include "weft/base/text.h"

namespace weft::engine {
namespace {

// How long data that was already on its way has to arrive after the peer is known to be gone: about
// a second, but in ticks, so that a pause of this process cannot use it up.
constexpr uint32_t kGraceTicks = 10;
constexpr uint64_t kRefusalMemoryMs = 5000;  // a refused call that is not retried stops counting

const char* name_of(Direction operation) {
  switch (operation) {
    case Direction::send: return "Send";
    case Direction::receive: return "Receive";
    case Direction::flush: return "Flush";
    case Direction::connect: return "Connect";
  }
  return "";
}

Buffer flush_buffer_of(const Worker& worker) {
  const memory::Handle& handle = worker.cache().flush_buffer();
  return {static_cast<char*>(handle.first_byte), 0, &handle};
}

}  // namespace

// With failover on, a completion must prove delivery: nothing else is sent again.
Comm::Comm(Worker& worker, Session& session, uint32_t number, Habits habits)
    : worker_(worker),
      session_(session),
      max_message_bytes_(worker.configuration().max_message_bytes()),
      empty_buffer_(flush_buffer_of(worker)),
      completion_level_(FI_COMPLETION | (worker.failover() ? FI_DELIVERY_COMPLETE : 0)),
      number_(number),
      habits_(habits),
      protocol_(worker.capabilities().protocol) {
  worker_.reserve_for_comms(1);
}

Comm::~Comm() {
  worker_.cancel_retry(*this);
  worker_.reserve_for_comms(-1);
}

[[gnu::cold, gnu::noinline]] void Comm::check_unusual(const void* data, size_t bytes,
                                                      const memory::Handle* handle) const {
  const auto refuse = [&](const char* why) {
    throw Error(Status::invalid_argument,
                format("cannot transfer %zu bytes at %p: %s.", bytes, data, why));
  };
  if (!handle) return refuse("its memory handle is NULL");
  if (!handle->holds(data, bytes)) refuse("they lie outside what its memory handle registered");
  if (&static_cast<const Comm*>(handle->owner)->worker_.cache() != &worker_.cache())
    refuse("its memory handle belongs to another device or endpoint");
  if (!memory::covers(handle->use, use()))
    refuse("its memory handle was registered on a comm of the other direction");
  handle->used_elsewhere.store(true, std::memory_order_relaxed);
}

void Comm::add_handle(memory::Handle& handle, size_t bytes) {
  using Role = memory::Handle::Role;
  if (handle.label != memory::Label::host && bytes != 0 && use() == memory::Use::receive &&
      !habits_.reads_sizes && !worker_.settings().disable_short_receive_check) {
    const auto& mappings = handle.pages->mappings;
    const bool staging = staging_.add(reinterpret_cast<uintptr_t>(handle.first_byte), bytes,
                                      mappings.empty() ? 0 : mappings.front());
    handle.role = staging ? Role::staging : Role::users;
    users_handles_ += !staging;
  }
  handle.owner = this;
  handle.next_of_owner = std::exchange(handles_, &handle);
  if (handle.next_of_owner) handle.next_of_owner->previous_of_owner = &handle;
}

void Comm::remove_handle(memory::Handle& handle) {
  if (handle.role == memory::Handle::Role::staging) staging_.remove();
  if (handle.role == memory::Handle::Role::users) --users_handles_;
  memory::Handle* const previous = handle.previous_of_owner;
  (previous ? previous->next_of_owner : handles_) = handle.next_of_owner;
  if (handle.next_of_owner) handle.next_of_owner->previous_of_owner = previous;
}

bool Comm::is_using(const memory::Handle* handle) const {
  for (const Request* request = requests_; request; request = request->next) {
    const auto end = request->handles.begin() + request->count;
    if (request->pending != 0 &&
        (!handle || std::find(request->handles.begin(), end, handle) != end))
      return true;
  }
  return false;
}

void Comm::close() {
  invariant(worker_.is_shut_down() || !is_using(nullptr), "no NIC is using a comm that closes");
  worker_.send_deferred();  // so that the worker's list no longer names this comm
  while (requests_) release(*requests_);
  closed_ = true;
  refused_ = false;
  if (established_ || session_.greeted())
    session_.send(wire::Bye{number_, messages_sent()});
  else
    peer_closed_ = true;  // it never heard of this comm
  free_if_finished();
}

void Comm::free_if_finished() {
  if (closed_ && (peer_closed_ || session_.doom()) && tidy_up()) session_.free_later(*this);
}

void Comm::receive(const wire::Message& message) {
  if (message.kind == wire::Kind::reject && established_)
    return condemn(make_fault(Status::remote_error, "the peer's end of the connection has failed",
                              "Look in its log for the reason."));
  on_message(message);
  if (message.kind == wire::Kind::bye) peer_closed();
}

void Comm::peer_closed() {
  if (std::exchange(peer_closed_, true)) return;
  if (!closed_)
    condemn(make_fault(Status::remote_error, "the peer has closed the connection",
                       "Its rank has finished or aborted: look in its log."));
  on_peer_closed();
  free_if_finished();
}

void Comm::fail(const SharedFault& fault) noexcept {
  if (fault_ || closed_) return;
  fault_ = fault;
  for (Request* request = requests_; request; request = request->next)
    if (request->pending != 0) request->pending += Request::kFailed;
  if (!established_ || peer_closed_) return;
  try {
    session_.send(wire::Reject{number_});  // NCCL does not tell the peer
  } catch (const std::exception&) {
    return;  // then it learns when this worker closes
  }
}

void Comm::condemn(const SharedFault& fault) {
  free_if_finished();
  if (!established_) return fail(fault);
  if (!doom_) doom_ = fault;
}

[[gnu::cold, gnu::noinline]] void Comm::violation(const char* what) {
  fail(make_fault(Status::internal_error, std::string("the peer broke the protocol: ") + what,
                  "Check that every rank runs the same release, and report it if they do."));
}

// From 2.24 NCCL ignores the sizes that test reports, so what is cut off would be lost unseen.
[[gnu::cold, gnu::noinline]] void Comm::too_long(uint64_t bytes, uint64_t room) {
  mark("message-too-long");
  fail(make_fault(
      Status::invalid_usage,
      format("a message%s is larger than its receive of %lu bytes",
             bytes == 0 ? "" : format(" of %lu bytes", bytes).c_str(), room),
      "Check that the ranks agree on their sizes, and that both or neither registered its buffer: "
      "NCCL_LOCAL_REGISTER=0 NCCL_GRAPH_REGISTER=0 rules that out."));
}

void Comm::failed(const fabric::Operation& operation, const fabric::Failure& failure) {
  if (const SharedFault fault = session_.link_failed(rail_of(operation), failure)) fail(fault);
}

[[gnu::cold, gnu::noinline]] Status Comm::report(Direction operation) {
  if (std::exchange(fault_->logged, true)) return fault_->status;
  std::string cause = fault_->cause;
  if (cause.ends_with('.')) cause.pop_back();
  log::warn(format("%s between %s (pid %d) and %s (pid %u) failed on NIC %s: %s. %s%s%s",
                   name_of(operation), worker_.configuration().host.c_str(), getpid(),
                   session_.peer_host().c_str(), session_.peer_pid(),
                   worker_.nic(fault_->rail).c_str(), cause.c_str(),
                   established_ ? "The connection had worked." : "The connection never worked.",
                   fault_->remedy.empty() ? "" : " ", fault_->remedy.c_str()));
  if (worker_.settings().abort_on_error) {
    log::warn("Aborting, as OFI_NCCL_ABORT_ON_ERROR asks.");
    std::abort();
  }
  return fault_->status;
}

void Comm::note_refusal(Direction direction, uint64_t bytes) {
  const uint64_t now_ms = worker_.now_ms();
  if (!refused_ || now_ms > last_refused_ms_ + kRefusalMemoryMs) first_refused_ms_ = now_ms;
  refused_ = true;
  refused_direction_ = direction;
  refused_bytes_ = bytes;
  last_refused_ms_ = now_ms;
}

std::optional<Wait> Comm::longest_wait() const {
  if (fault_) return {};
  std::optional<Wait> wait;
  uint32_t unfinished = 0;
  for (const Request* request = requests_; request; request = request->next)
    if (request->pending != 0)
      wait = {request->since_ms, request->direction, request, ++unfinished};
  if (refused_ && worker_.now_ms() <= last_refused_ms_ + kRefusalMemoryMs &&
      (!wait || first_refused_ms_ < wait->since_ms))
    wait = {first_refused_ms_, refused_direction_, nullptr, unfinished};
  return wait;
}

uint64_t Comm::bytes_awaited(const Wait& wait) const {
  return wait.request ? wait.request->sizes[0] : refused_bytes_;
}

uint64_t Comm::tick() {
  if (watching_memory_ != 0) read_memory();
  const auto wait = longest_wait();
  if (!wait) {
    doomed_ticks_ = 0;
    return worker_.now_ms();
  }
  if (std::exchange(waited_since_ms_, wait->since_ms) != wait->since_ms) doomed_ticks_ = 0;
  check_own_nic();
  if (doom_ && ++doomed_ticks_ > kGraceTicks) {
    fail(doom_);
  } else {
    // If only the comm has closed, the session may yet find rails that are known to work.
    if (doom_ && (session_.doom() || doomed_ticks_ > kGraceTicks / 2)) finish_without_peer();
    send_deferred();
  }
  return wait->since_ms;
}

// Sender.

Sender::Sender(Worker& worker, Session& session, uint32_t listener, Habits habits)
    : Comm(worker, session, session.next_comm_number(), habits),
      listener_(listener),
      counts_unconfirmed_(!worker.failover() && worker.capabilities().completes_before_delivery) {}

void Sender::greeted() {
  if (!closed_) session_.send(wire::Connect{number(), listener_, mailbox()});
}

bool Sender::poll_connection() {
  if (!established_) worker_.progress_everything();
  if (established_)
    note_progress();
  else
    note_refusal(Direction::connect, 0);
  return established_;
}

void Sender::on_message(const wire::Message& message) {
  if (established_) return;
  if (message.kind == wire::Kind::reject) {
    turned_away_ = !fault_;
    fail(make_fault(Status::remote_error, "the peer's listener is closed or already connected",
                    "Its rank may have failed or aborted: look in its log."));
    peer_closed();
  } else if (message.kind == wire::Kind::accept && !fault_) {
    const auto accept = message.as<wire::Accept>();
    if (accept.receiver >= kMaxReceivers || !on_accept(accept))
      return violation("it accepted with limits that are out of range");
    receiver_ = accept.receiver;
    established_ = true;
    if (closed_) session_.send(wire::Bye{number(), messages_sent()});  // the first found no comm
  }
}

// Nothing more can be received. Sends that are under way may still finish.
void Sender::on_peer_closed() {
  if (!is_using(nullptr)) fail_now();
}

[[gnu::noinline]] Request* Sender::send_after_progress(char* data, uint32_t bytes,
                                                       const memory::Handle* handle, int tag) {
  const Buffer buffer{data, bytes, handle};
  if (!fault_) poll();
  Request* request = fault_ ? nullptr : try_send(buffer, tag);
  if (!request) note_refusal(Direction::send, buffer.bytes);
  return request;
}

[[gnu::cold, gnu::noinline]] void Sender::too_large(size_t bytes) const {
  if (static_cast<int64_t>(bytes) < 0)
    throw Error(Status::invalid_argument,
                format("cannot send a negative size (%ld bytes).", static_cast<long>(bytes)));
  throw Error(Status::invalid_argument,
              format("cannot send %zu bytes: the limit on a message's size is %u.", bytes,
                     max_message_bytes_));
}

// Receiver.

Receiver::Receiver(Worker& worker, Session& session, const wire::Connect& request, Habits habits)
    : Comm(worker, session, request.comm, habits),
      receiver_(worker.device().numbers().take()),
      max_group_(worker.configuration().max_group()) {
  established_ = true;
}

Receiver::~Receiver() {
  if (worker_.receiver(receiver_) == this) worker_.set_receiver(receiver_, nullptr);
  worker_.device().numbers().give(receiver_, number_is_tainted_);
}

void Receiver::send_accept() {
  worker_.set_receiver(receiver_, this);
  wire::Accept accept{};
  accept.comm = number();
  accept.receiver = receiver_;
  accept.generation = worker_.generation();
  describe_early_sends(accept);
  session_.send(accept);
}

[[gnu::noinline]] Request* Receiver::receive_after_progress(const Buffer* buffers, const int* tags,
                                                            uint32_t count) {
  if (!fault_) poll();
  Request* request = fault_ ? nullptr : try_receive(buffers, tags, count);
  if (!request) note_refusal(Direction::receive, buffers[0].bytes);
  return request;
}

// NCCL would take the buffer for full.
[[gnu::cold, gnu::noinline]] void Receiver::too_short(uint32_t bytes, uint32_t room) {
  mark("users-buffer-filled-short");
  fail(make_fault(
      Status::invalid_usage,
      format("a message of %u bytes does not fill a user's registered buffer of %u", bytes, room),
      "Register the buffers on both ranks or on neither (NCCL_LOCAL_REGISTER=0 "
      "NCCL_GRAPH_REGISTER=0). If this is one of NCCL's own buffers, set "
      "OFI_NCCL_DISABLE_SHORT_RECEIVE_CHECK=1."));
}

[[gnu::cold, gnu::noinline]] void Receiver::bad_group(int count) const {
  throw Error(Status::invalid_argument,
              format("cannot receive into a group of %d buffers: the limit is 1 to %d.", count,
                     max_group_));
}

[[gnu::cold, gnu::noinline]] void Receiver::negative_size(int64_t size) {
  throw Error(Status::invalid_argument,
              format("cannot receive a negative size (%ld bytes).", static_cast<long>(size)));
}

// A completion can reach the CPU before the payload reaches the GPU, but a read through the same
// NIC cannot pass that NIC's writes. NCCL 2.22 moves its pointers past the received bytes, so the
// read is of the handle's first byte.
Request* Receiver::flush(int count, const int* sizes, void* const* handles) {
  if (count < 1 || count > max_group_) bad_group(count);
  const memory::Handle* source = nullptr;
  for (int i = 0; i < count && !source; ++i) {
    const auto* handle = static_cast<const memory::Handle*>(handles[i]);
    if (sizes[i] > 0 && handle && handle->region && handle->region->on_gpu) source = handle;
  }
  if (!source || fault_ || placed_ == flushed_) return nullptr;

  const Buffer byte = checked(source->first_byte, 1, source);
  Request& request = new_request(Direction::flush, 1, 0);
  request.sizes[0] = 0;
  request.handles[0] = source;
  for (uint32_t rail = 0; rail < kMaxRails; ++rail) {
    if (placed_[rail] == flushed_[rail]) continue;
    ++request.pending;
    read_own_memory(rail, flusher_, &request, placed_[rail],
                    {empty_buffer_.data, 1, empty_buffer_.handle}, byte.data, *source->region);
  }
  return &request;
}

void Receiver::read_own_memory(uint32_t rail, fabric::Client& client, void* subject, uint64_t rest,
                               Buffer to, const void* from, const memory::Region& from_region) {
  fabric::Endpoint& endpoint = worker_.endpoint({rail, false});
  fabric::Operation& operation =
      endpoint.prepare(fabric::Verb::read, client, subject, cookie(rail, rest));
  operation.local = {to.data, to.bytes};
  operation.descriptor = to.handle->region->descriptors[rail];
  operation.remote = {from_region.remote_address(from), to.bytes, from_region.keys[rail]};
  own_reads_[rail] = {own_reads_[rail].open + 1, worker_.now_ms()};
  endpoint.submit(operation, endpoint.loopback());
}

// The peer answers its probes meanwhile, so nothing else would end this wait. Our own NIC cannot be
// merely paused, so a timeout of 0 does not apply.
void Receiver::check_own_nic() {
  const int64_t chosen_s = worker_.settings().peer_timeout_s;
  const long timeout_s = chosen_s != 0 ? chosen_s : Settings{}.peer_timeout_s;
  for (uint32_t rail = 0; rail < kMaxRails; ++rail) {
    const OwnReads& reads = own_reads_[rail];
    if (reads.open == 0 || worker_.now_ms() < reads.latest_at_ms + timeout_s * 1000) continue;
    mark("own-read-lost");
    fail(make_fault(
        Status::system_error,
        format("this host's NIC has not finished a flush or a copy to the GPU in %ld s", timeout_s),
        "The NIC or its PCIe link has failed: see dmesg.", rail));
  }
}

void Receiver::Flusher::completed(const fabric::Operation& operation, size_t /*received_bytes*/) {
  receiver.own_read_ended(operation);
  uint64_t& flushed = receiver.flushed_[rail_of(operation)];
  flushed = std::max(flushed, rest_of(operation));
  --static_cast<Request*>(operation.subject)->pending;
}

void Receiver::Flusher::failed(const fabric::Operation& operation, const fabric::Failure& failure) {
  receiver.own_read_failed(operation, failure);
}

// The read needs nothing from the peer, so a fence can mend it even when the peer is lost.
void Receiver::own_read_failed(const fabric::Operation& operation, const fabric::Failure& failure) {
  own_read_ended(operation);
  if (!worker_.failover() || !session_.doom()) return Comm::failed(operation, failure);
  worker_.ask_for_fence();
}

// A dead NIC cannot be read through. Closing its endpoint has waited for its writes instead.
void Receiver::fenced() {
  flushed_ = placed_;
  own_reads_ = {};
  for (Request* request = requests_; request && !fault_; request = request->next)
    if (request->direction == Direction::flush) request->pending = 0;
}

}  // namespace weft::engine
