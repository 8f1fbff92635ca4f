#include "weft/fabric/endpoint.h"

#include <rdma/fi_cm.h>

#include <algorithm>
#include <utility>

#include "weft/base/error.h"
#include "weft/base/invariant.h"
#include "weft/base/mark.h"
#include "weft/base/text.h"
#include "weft/fabric/closing.h"

namespace weft::fabric {
namespace {

// The bytes go without CQ data. That follows in an empty write, which cannot be cut, and only once
// they are known to be in place: tcp would go on to the next write after one that failed.
ssize_t split_write(fid_ep* endpoint, const fi_msg_rma* message, uint64_t flags) {
  if (!(flags & FI_REMOTE_CQ_DATA) || message->msg_iov->iov_len == 0)
    return fi_writemsg(endpoint, message, flags);
  const ssize_t result = fi_writemsg(endpoint, message, FI_COMPLETION | FI_DELIVERY_COMPLETE);
  if (result == 0) static_cast<Operation*>(message->context)->verb = Verb::write_bytes;
  return result;
}

}  // namespace

QueueBudget::QueueBudget(const Domain& domain, size_t queue_size)
    : size(queue_size), granted_writes(queue_size * 3 / 8), eager_writes(queue_size / 8) {
  // Native tcp declares 256, and takes any number.
  const bool unlimited = domain.capabilities().posts_are_system_calls &&
                         domain.capabilities().unexpected_messages_stall;
  const size_t receive_queue =
      unlimited ? queue_size : std::max<size_t>(domain.info().rx_attr->size, 2);
  const size_t wanted = domain.capabilities().writes_consume_receives ? 256 : 32;
  const auto control_in = std::min({wanted, receive_queue / 2, queue_size / 8});
  // Below rxm's 2048, so that on sockets EAGAIN can only mean "no connection".
  const auto data_out = std::min<size_t>(1024, queue_size / 4);
  const auto control_out = std::min<size_t>(512, queue_size / 8);
  const auto data_in = std::min(receive_queue - control_in, queue_size / 2);
  lanes = {static_cast<uint32_t>(data_out), static_cast<uint32_t>(control_out),
           static_cast<uint32_t>(data_in), static_cast<uint32_t>(control_in)};
  early_sends = std::min(data_out, domain.info().tx_attr->size) / 2;
}

Endpoint::Endpoint(Domain& domain, const QueueBudget& budget, Observer& observer)
    : domain_(domain),
      budget_(budget),
      observer_(observer),
      writes_consume_receives_(domain.capabilities().writes_consume_receives),
      uses_tickets_(domain.defects().repeats_reports),
      flags_needing_care_(uses_tickets_ ? UINT64_MAX : FI_REMOTE_CQ_DATA),
      operations_([this](Operation& operation, size_t number) {
        if (uses_tickets_) operation.rename(Ticket::first(number));
      }),
      room_(budget.lanes) {}

void Endpoint::open() try {
  const std::string& nic = domain_.name();
  parts_ = domain_.new_endpoint(budget_.size);
  for (EndpointOption option : domain_.capabilities().endpoint_options)
    check(fi_setopt(&raw()->fid, FI_OPT_ENDPOINT, option.name, &option.value, sizeof(bool)),
          "fi_setopt", nic);
  check(fi_enable(raw()), "fi_enable", nic);
  if (raw()->rma)
    write_ = domain_.capabilities().crashes_on_cut_write ? split_write : raw()->rma->writemsg;

  size_t size = address_.bytes.size() - 1;
  check(fi_getname(&raw()->fid, address_.bytes.data(), &size), "fi_getname", nic);
  address_.size = size;
  destinations_.emplace(domain_, parts_.addresses.get());
  if (domain_.capabilities().posts_are_system_calls) sockets_.emplace(address_);

  data_in_ = {.endpoint = this, .lane = Lane::data_in};
  control_in_ = {.endpoint = this, .lane = Lane::control_in};
  if (domain_.capabilities().gpu_direct) connect(loopback_, address_, Lane::data_out);
} catch (...) {
  close();
  throw;
}

void Endpoint::prepare_to_close() {
  if (!destinations_ || std::exchange(prepared_to_close_, true)) return;
  const Defects& defects = domain_.defects();
  const auto list_posted = [this] {
    Posted posted;
    operations_.for_each([&](const Operation& operation) {
      if (operation.path) posted.all.insert(operation.name());
      if (operation.path == &data_in_ || operation.path == &control_in_)
        posted.receives.insert(operation.name());
    });
    return posted;
  };
  // Removing a peer's address is the one way to drop what is half received, but a packet that then
  // comes for it crashes too.
  if (defects.close_crashes_mid_receive && data_in_.has_posted) {
    let_transfers_finish(parts_, list_posted());
    destinations_->remove_all();
  }
  if (defects.close_crashes_on_unread_error) take_unread_error(parts_);
  if (defects.close_aborts_in_flow_control) wait_out_flow_control(parts_, list_posted());
}

void Endpoint::close() {
  prepare_to_close();
  prepared_to_close_ = false;
  parts_.endpoint.reset();
  parts_ = {};
  operations_.for_each([this](Operation& operation) {
    if (!operation.path) return;
    operation.path->first_waiting = nullptr;
    release(operation);
    operation.client->discarded(operation);
    operations_.give(&operation);
  });
  address_ = {};
  destinations_.reset();
  sockets_.reset();
  loopback_ = {};
  blocked_ = nullptr;
  rejected_ = nullptr;
  room_ = budget_.lanes;
}

void Endpoint::connect(Path& path, const Address& destination, Lane lane) {
  path = {.endpoint = this, .address = destinations_->acquire(destination), .lane = lane};
}

void Endpoint::disconnect(Path& path, bool may_remove_address) {
  if (destinations_) destinations_->release(path.address, may_remove_address);
  path = {};
}

[[gnu::noinline]] ssize_t Endpoint::post_notice(Operation& operation, fi_addr_t to) {
  const iovec nothing{operation.local.iov_base, 0};
  const fi_rma_iov nowhere{operation.remote.addr, 0, operation.remote.key};
  fi_msg_rma message = operation.rma;
  message.msg_iov = &nothing;
  message.rma_iov = &nowhere;
  message.addr = to;
  return fi_writemsg(raw(), &message, operation.flags & ~FI_TRANSMIT_COMPLETE);
}

// The next retry of the waiting operations, which ends this poll, posts it.
[[gnu::noinline]] void Endpoint::notify(Operation& operation) {
  operation.verb = Verb::write_notice;
  hold(operation);
}

[[gnu::noinline]] bool Endpoint::note_refusal(Operation& operation, ssize_t result) {
  // shm reports a full receive queue as a lack of memory. A receive that completes will make room.
  const bool no_room =
      result == -FI_ENOMEM && operation.verb == Verb::tagged_receive && posted(Lane::data_in) > 0;
  if (result != -FI_EAGAIN && !no_room) {
    reject(operation, static_cast<int>(-result));
    return true;
  }
  ++retries_;
  ++operation.path->refusals;
  ++operation.path->retries;
  return false;
}

[[gnu::noinline]] void Endpoint::hold(Operation& operation) {
  Path& path = *operation.path;
  operation.next = nullptr;
  if (path.first_waiting) {
    path.last_waiting->next = &operation;
  } else {
    path.first_waiting = &operation;
    path.next_blocked = std::exchange(blocked_, &path);
  }
  path.last_waiting = &operation;
}

void Endpoint::reject(Operation& operation, int error) {
  operation.error = error;
  operation.next = std::exchange(rejected_, &operation);
}

void Endpoint::cancel_waiting(Path& path) {
  if (!path.first_waiting) return;
  Path** link = &blocked_;
  while (*link != &path) link = &(*link)->next_blocked;
  *link = path.next_blocked;
  while (Operation* operation = path.first_waiting) {
    path.first_waiting = operation->next;
    reject(*operation, FI_ECANCELED);
  }
}

// Each pass reverses the list, so no path is always served last.
[[gnu::noinline]] void Endpoint::retry_blocked() {
  Path* next = std::exchange(blocked_, nullptr);
  while (Path* path = next) {
    next = path->next_blocked;
    while (Operation* operation = path->first_waiting) {
      Operation* const after = operation->next;
      if (!try_post(operation->verb, *operation, *path)) break;
      path->first_waiting = after;
    }
    if (path->first_waiting) path->next_blocked = std::exchange(blocked_, path);
  }
}

inline void Endpoint::release(Operation& operation) {
  --operation.path->outstanding;
  unfinished_bytes_ -= operation.local.iov_len;
  operation.path = nullptr;
}

inline void Endpoint::complete(Operation& operation, size_t bytes) {
  ++room_[index(operation.path->lane)];
  if (operation.verb == Verb::write_bytes) [[unlikely]]
    return notify(operation);
  release(operation);
  operation.client->completed(operation, bytes);
  operations_.give(&operation);
}

void Endpoint::fail(Operation& operation, const Failure& failure) {
  ++errors_;
  release(operation);
  operation.client->failed(operation, failure);
  operations_.give(&operation);
}

[[gnu::cold, gnu::noinline]] void Endpoint::fail_rejected() {
  Operation* next = std::exchange(rejected_, nullptr);
  while (Operation* operation = next) {
    next = operation->next;
    fail(*operation, {operation->error, fi_strerror(operation->error)});
  }
}

// The operation that a report ends, or null if it ended before. A repeated report is about a peer
// that has gone, which anyone who waits for that peer finds out.
[[gnu::always_inline]] inline Operation* Endpoint::claim(void* name) {
  auto* operation = static_cast<Operation*>(name);
  if (uses_tickets_) {
    operation = operations_.find(Ticket::number(name));
    if (!operation || operation->name() != name) [[unlikely]] {
      mark("report-repeated");
      return nullptr;
    }
    operation->rename(Ticket::after(name));
  }
  invariant(operation->path != nullptr, "the provider reports only what is posted");
  return operation;
}

[[gnu::cold, gnu::noinline]] void Endpoint::read_error(ssize_t result) {
  Padded<fi_cq_err_entry> padded{};
  fi_cq_err_entry& entry = padded.entry;
  if (result == -FI_EAVAIL) result = fi_cq_readerr(parts_.completions.get(), &entry, 0);
  if (result == -FI_EAGAIN) return;

  Failure failure{std::abs(result < 0 ? static_cast<int>(result) : entry.err), {}};
  failure.text = fi_strerror(failure.error);
  if (entry.prov_errno != 0) {
    std::array<char, 256> buffer{};
    const char* detail = fi_cq_strerror(parts_.completions.get(), entry.prov_errno, entry.err_data,
                                        buffer.data(), buffer.size() - 1);
    if (detail && *detail && failure.text != detail) failure.text += format(" (%s)", detail);
  }

  const bool ours = !(entry.flags & FI_REMOTE_WRITE) || writes_consume_receives_;
  if (!ours || !entry.op_context) {
    ++errors_;
    observer_.endpoint_failed(failure);
  } else if (Operation* operation = claim(entry.op_context)) {
    ++room_[index(operation->path->lane)];
    fail(*operation, failure);
  }
}

void Endpoint::read_events() {
  if (!parts_.events) return;
  for (Padded<fi_eq_err_entry> error{}; fi_eq_readerr(parts_.events.get(), &error.entry, 0) > 0;
       error = {}) {
    mark("error-on-event-queue");
    ++errors_;
    const int code = std::abs(error.entry.err);
    observer_.endpoint_failed(
        {code, format("%s (provider's code %d)", fi_strerror(code), error.entry.prov_errno)});
  }
}

[[gnu::noinline]] void Endpoint::complete_with_care(const fi_cq_data_entry& entry) {
  Operation* const operation = claim(entry.op_context);
  if (!operation) return;
  const uint64_t expected = operation->tagged.data;
  if (!(entry.flags & FI_REMOTE_CQ_DATA) || operation->verb != Verb::tagged_receive ||
      expected == kAnyData || expected == entry.data)
    return complete(*operation, entry.len);
  ++room_[index(operation->path->lane)];
  fail(*operation, {FI_ECONNRESET, "a message was lost, and a later one came in its place"});
}

[[gnu::always_inline]] inline ssize_t Endpoint::read_batch() {
  fi_cq_data_entry entries[kBatch];
  const ssize_t count = fi_cq_read(parts_.completions.get(), entries, kBatch);
  if (count > 0) {
    for (const fi_cq_data_entry* entry = entries; entry != entries + count; ++entry) {
      void* const name = entry->op_context;
      if (entry->flags & FI_REMOTE_WRITE) {
        observer_.write_arrived(entry->data, entry->len);
        if (writes_consume_receives_ && name)
          if (Operation* receive = claim(name)) complete(*receive, 0);
      } else if (name) [[likely]] {
        if (entry->flags & flags_needing_care_) [[unlikely]]
          complete_with_care(*entry);
        else
          complete(*static_cast<Operation*>(name), entry->len);
      }
    }
  } else if (count != -FI_EAGAIN && count != 0) [[unlikely]] {
    read_error(count);
  }
  return count;
}

// One poll serves a sweep over all comms, so it must take all that is there, or the cost of a
// message would grow with their number. The bound is for a peer that never stops.
[[gnu::noinline]] void Endpoint::read_backlog() {
  for (size_t taken = kBatch; taken < budget_.size && read_batch() == kBatch;) taken += kBatch;
}

bool Endpoint::poll() {
  const ssize_t count = read_batch();
  if (count == kBatch) [[unlikely]]
    read_backlog();
  if (blocked_) [[unlikely]]
    retry_blocked();
  if (rejected_) [[unlikely]] {
    fail_rejected();
    return true;
  }
  return count != -FI_EAGAIN && count != 0;
}

}  // namespace weft::fabric
