// Completion queues. Reading one is what moves the fabric.
#include <sched.h>

#include <algorithm>
#include <cstdio>
#include <cstring>

#include "tests/sim/null.h"
#include "tests/sim/traffic.h"
#include "weft/base/text.h"

namespace weft::sim {
namespace {

// How long a batch may stay open before it counts as forgotten.
constexpr unsigned kMaxWithheldReads = 256;

// Only now are the queue's slot and the context free again.
void retire(CompletionQueue& cq) {
  const Completion& completion = cq.completions.front();
  if (completion.queue_use) {
    --*completion.queue_use;
    cq.domain->busy_contexts.erase(completion.entry.op_context);
  }
  cq.completions.pop();
}

fi_addr_t source_of(const Completion& completion) {
  if (!completion.endpoint) return FI_ADDR_NOTAVAIL;
  const auto& index_of = completion.endpoint->av->index_of;
  const auto found = index_of.find(completion.source);
  return found == index_of.end() ? FI_ADDR_NOTAVAIL : found->second;
}

void check_doorbells(Endpoint& endpoint) {
  if (endpoint.withheld[0].empty() && endpoint.withheld[1].empty()) return;
  if (++endpoint.withheld_reads < kMaxWithheldReads) return;
  world().breach(
      7, format("a post with FI_MORE has had no successor for %u CQ reads", kMaxWithheldReads));
  for (const bool receives : {false, true}) ring_doorbell(endpoint, receives);
}

ssize_t read_from(fid_cq* handle, void* entries, size_t count, fi_addr_t* sources) {
  auto& cq = *static_cast<CompletionQueue*>(handle);
  std::unique_lock lock(world().mutex);
  if (const int error = world().enter(WEFT_SIM_CQ_READ)) return error;
  world().step();
  for (Endpoint* endpoint : cq.endpoints) {
    polled_peer = endpoint->side.peer;
    if (endpoint->stopped()) return -FI_EAGAIN;
    if (std::exchange(endpoint->abandoned, false)) world().breach(14, kAbandoned);
    check_doorbells(*endpoint);
    make_progress(*endpoint);
  }
  const ssize_t result = take_completions(cq, entries, count, sources);
  cq.empty_reads = result == -FI_EAGAIN ? cq.empty_reads + 1 : 0;
  // The other process, which does a NIC's work too, may be waiting for this core.
  if (cq.empty_reads % 256 == 255 && world().wire.in_use()) {
    lock.unlock();
    sched_yield();
  }
  return result;
}

ssize_t read_error(fid_cq* handle, fi_cq_err_entry* entry, uint64_t /*flags*/) {
  const Locked lock;
  return take_error(*static_cast<CompletionQueue*>(handle), entry);
}

const char* describe_error(fid_cq* /*cq*/, int error, const void* /*data*/, char* text,
                           size_t bytes) {
  if (text) std::snprintf(text, bytes, "%s", fi_strerror(error));
  return fi_strerror(error);
}

int close_completion_queue(fid* handle) {
  const Locked lock;
  auto& cq = as<CompletionQueue>(handle);
  if (!cq.endpoints.empty()) return refuse_close("a completion queue", cq.endpoints.size());
  --cq.domain->children;
  --world().counts[WEFT_SIM_CQS];
  delete &cq;
  return 0;
}

template <auto ReadFrom, auto ReadError>
fi_ops_cq* completion_ops() {
  static auto ops = make_table<fi_ops_cq>([](auto& table) {
    table.read = [](fid_cq* cq, void* entries, size_t count) {
      return ReadFrom(cq, entries, count, nullptr);
    };
    table.readfrom = ReadFrom;
    table.readerr = ReadError;
    table.sread = Unsupported();
    table.sreadfrom = Unsupported();
    table.signal = Unsupported();
    table.strerror = describe_error;
  });
  return &ops;
}

size_t entry_bytes_of(fi_cq_format format) {
  switch (format) {
    case FI_CQ_FORMAT_MSG: return sizeof(fi_cq_msg_entry);
    case FI_CQ_FORMAT_DATA: return sizeof(fi_cq_data_entry);
    case FI_CQ_FORMAT_TAGGED: return sizeof(fi_cq_tagged_entry);
    default: return sizeof(fi_cq_entry);
  }
}

}  // namespace

void add_completion(Endpoint& endpoint, CompletionQueue& cq, Completion completion) {
  if (cq.completions.size() == cq.capacity) {
    world().breach(
        5, format("a CQ of %zu entries on NIC %d overflowed", cq.capacity, endpoint.side.nic));
  }
  world().record(completion.error ? "error" : "completion", endpoint.side,
                 completion.error ? completion.error : completion.entry.flags);
  world().counts[WEFT_SIM_ERROR_COMPLETIONS] += completion.error != 0;
  completion.endpoint = &endpoint;
  cq.completions.push(completion);
}

void add_extra_error(Address endpoint, void* context, uint64_t flags, int error) {
  world().much_later([=] {
    Endpoint* owner = world().find_endpoint(endpoint);
    if (!owner) return;
    Completion completion{.error = error};
    completion.entry.op_context = context;
    completion.entry.flags = flags;
    ++world().counts[WEFT_SIM_EXTRA_ERRORS];
    add_completion(*owner, *(flags & FI_RECV ? owner->rx_cq : owner->tx_cq), completion);
  });
}

ssize_t take_completions(CompletionQueue& cq, void* entries, size_t count, fi_addr_t* sources) {
  size_t taken = 0;
  while (!cq.completions.empty()) {
    const Completion& completion = cq.completions.front();
    if (completion.error != 0) {
      cq.stopped_at_error = taken != count;
      return taken != 0 ? ssize_t(taken) : -FI_EAVAIL;
    }
    if (!completion.hidden) {
      if (taken == count) return ssize_t(taken);
      if (sources) sources[taken] = source_of(completion);
      std::memcpy(static_cast<std::byte*>(entries) + taken++ * cq.entry_bytes, &completion.entry,
                  cq.entry_bytes);
    }
    retire(cq);
  }
  return taken != 0 ? ssize_t(taken) : -FI_EAGAIN;
}

ssize_t take_error(CompletionQueue& cq, fi_cq_err_entry* entry) {
  if (cq.completions.empty() || cq.completions.front().error == 0) return -FI_EAGAIN;
  const Completion& completion = cq.completions.front();
  std::memcpy(entry, &completion.entry, sizeof completion.entry);
  entry->olen = completion.excess_bytes;
  entry->err = entry->prov_errno = completion.error;
  if (entry->err_data_size == 0) entry->err_data = nullptr;
  entry->err_data_size = 0;
  cq.stopped_at_error = false;
  retire(cq);
  return 1;
}

int open_completion_queue(fid_domain* handle, fi_cq_attr* attr, fid_cq** result, void* context) {
  static fi_ops fid_ops = make_fid_ops(close_completion_queue);
  const Locked lock;
  if (const int error = world().enter(WEFT_SIM_CQ_OPEN)) return error;
  if (attr->wait_obj != FI_WAIT_NONE) return -FI_ENOSYS;
  auto& domain = *static_cast<Domain*>(handle);
  const Interface& interface = *domain.interface;
  auto* cq = new CompletionQueue{};
  cq->fid = {FI_CLASS_CQ, context, &fid_ops};
  cq->ops = domain.profile->unchecked ? completion_ops<read_null, read_null_error>()
                                      : completion_ops<read_from, read_error>();
  cq->domain = &domain;
  // Only efa-direct hands the size to the NIC as it is.
  cq->capacity = interface.direct && attr->size != 0
                     ? attr->size
                     : std::max(attr->size, interface.default_cq_size);
  cq->entry_bytes = entry_bytes_of(attr->format);
  ++domain.children;
  ++world().counts[WEFT_SIM_CQS];
  *result = cq;
  return 0;
}

}  // namespace weft::sim
