#include "weft/fabric/software.h"

namespace weft::fabric {
namespace {

using Part = Operation::Part;

// Some releases report no length for a write that arrives, so the upper half of its CQ data does.
// A stream of writes asks for a confirmation now and then: see Unconfirmed.
template <bool kSockets>
ssize_t write_with_length(fid_ep* endpoint, const fi_msg_rma* message, uint64_t flags) {
  if (!(flags & FI_REMOTE_CQ_DATA)) return fi_writemsg(endpoint, message, flags);
  auto& operation = *static_cast<Operation*>(static_cast<fi_context2*>(message->context));
  fi_msg_rma longer = *message;
  longer.data |= uint64_t{operation.local.iov_len} << 32;
  Unconfirmed& unconfirmed = operation.path->socket.unconfirmed;
  Unconfirmed after = unconfirmed;
  if (kSockets && after.add(operation.local.iov_len)) {
    after.await(&operation);
    flags |= flags & FI_DELIVERY_COMPLETE ? 0 : FI_TRANSMIT_COMPLETE;
  }
  const ssize_t result = fi_writemsg(endpoint, &longer, flags);
  if (result == 0) unconfirmed = after;
  return result;
}

// The bytes go without CQ data. That follows in an empty write, which cannot be cut, and only once
// they are known to be in place: tcp would go on to the next write after one that failed.
ssize_t write_in_two(fid_ep* endpoint, const fi_msg_rma* message, uint64_t flags) {
  auto& operation = *static_cast<Operation*>(static_cast<fi_context2*>(message->context));
  if (!(flags & FI_REMOTE_CQ_DATA) || operation.local.iov_len == 0)
    return write_with_length<true>(endpoint, message, flags);
  if (operation.part == Part::whole) {
    const ssize_t result = fi_writemsg(endpoint, message, FI_COMPLETION | FI_DELIVERY_COMPLETE);
    if (result == 0) operation.part = Part::bytes;
    return result;
  }
  const iovec nothing{operation.local.iov_base, 0};
  const fi_rma_iov nowhere{message->rma_iov->addr, 0, message->rma_iov->key};
  fi_msg_rma notice = *message;
  notice.msg_iov = &nothing;
  notice.rma_iov = &nowhere;
  return write_with_length<false>(endpoint, &notice, flags);
}

}  // namespace

SoftwareEndpoint::SoftwareEndpoint(const SoftwareTraits& traits, const Address& own)
    : traits_(traits) {
  if (traits.sockets) sockets_.emplace(own);
}

WriteCall SoftwareEndpoint::write_call(WriteCall providers) const {
  if (!traits_.wide_cq_data) return providers;
  if (traits_.crashes_on_cut_write) return write_in_two;
  return traits_.sockets ? write_with_length<true> : write_with_length<false>;
}

void SoftwareEndpoint::correct(Completion& arrival) const {
  if (traits_.wide_cq_data) arrival.len = arrival.data >> 32;
}

bool SoftwareEndpoint::has_more_to_post(Operation& completed) {
  completed.part = completed.part == Part::bytes ? Part::notice : Part::whole;
  completed.path->socket.unconfirmed.completed(&completed);
  return completed.part == Part::notice;
}

bool SoftwareEndpoint::is_dead(Path& blocked, uint64_t now_ms) const {
  constexpr uint64_t kRefusedMs = 1500;
  SocketPath& socket = blocked.socket;
  if (!traits_.sockets || !socket.has_worked || !socket.is_refused) return false;
  if (!socket.refused_at_ms) socket.refused_at_ms = now_ms;
  return now_ms >= *socket.refused_at_ms + kRefusedMs;
}

}  // namespace weft::fabric
