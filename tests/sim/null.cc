#include "tests/sim/null.h"

#include <sched.h>
#include <sys/uio.h>

#include <algorithm>
#include <cstring>

#include "tests/sim/calls.h"

namespace weft::sim {

// A piece of a send or write. With the inbox's prefix and 24 bytes of payload it fills a line.
struct NullRecord {
  enum Flags : uint16_t { write = 1, with_data = 2, last = 4 };

  std::byte* payload() { return reinterpret_cast<std::byte*>(this + 1); }

  uint64_t address;
  uint64_t total_bytes;
  uint32_t key;
  uint32_t data;
  uint32_t bytes;
  uint32_t flags;
};

struct NullLink {
  struct Waiting {
    Post post;
    size_t sent_bytes = 0;
  };

  Address address = 0;
  std::unique_ptr<Outbox> outbox;  // null if the peer does not exist
  Queue<Waiting> backlog;
};

struct NullState {
  explicit NullState(uint64_t serial) : inbox(serial) {}

  Inbox inbox;
  std::vector<std::unique_ptr<NullLink>> links;  // by fi_addr_t
  uint64_t removals_seen = 0;
  size_t waiting = 0;  // in all backlogs
  Queue<Post> receives;

  // A NIC places a plain write with no poll, so an endpoint that takes nothing else may never be
  // polled. The one that was opened before it in its domain does that for it.
  Endpoint* previous = nullptr;
  Endpoint* next = nullptr;
  std::atomic<bool> has_receives = false;
};

namespace {

// Where GPU memory really is. A descriptor holds the distance itself; a key, which has too few bits
// for that, names a slot here. Host memory has slot 0.
constexpr uint32_t kGpuSlots = 1 << 16;
std::atomic<uintptr_t> gpu_shifts[kGpuSlots];

std::byte* real_start(const Post::Buffer& buffer) {
  const uintptr_t shift = reinterpret_cast<uintptr_t>(buffer.descriptor) & ~uintptr_t{1};
  return reinterpret_cast<std::byte*>(reinterpret_cast<uintptr_t>(buffer.start) + shift);
}

std::byte* real_target(uint64_t address, uint64_t key) {
  return reinterpret_cast<std::byte*>(address +
                                      gpu_shifts[key % kGpuSlots].load(std::memory_order_relaxed));
}

void copy_bytes(std::byte* to, const std::byte* from, size_t bytes) {
  if (bytes != 0) std::memcpy(to, from, bytes);
}

void report_null(Endpoint& endpoint, const fi_cq_tagged_entry& entry, int error = 0) {
  Completion& completion = endpoint.tx_cq->completions.append();  // no other field is ever set
  completion.entry = entry;
  completion.error = error;
  completion.endpoint = &endpoint;
}

void finish_null(Endpoint& endpoint, const Post& post, int error) {
  constexpr uint64_t kKinds = FI_MSG | FI_RMA | FI_SEND | FI_READ | FI_WRITE;
  if (error == 0 && !(post.context && post.flags & FI_COMPLETION)) return;
  report_null(endpoint, {post.context, post.flags & kKinds, 0, nullptr, 0, 0}, error);
}

// True once all of it is in the lane, or has failed.
bool push_pieces(Endpoint& endpoint, NullLink& link, const Post& post, size_t& sent_bytes) {
  if (!link.outbox || link.outbox->closed()) {
    finish_null(endpoint, post, FI_ENOTCONN);
    return true;
  }
  const size_t total = post.bytes();
  const uint32_t flags = (post.flags & FI_WRITE ? NullRecord::write : 0) |
                         (post.flags & FI_REMOTE_CQ_DATA ? NullRecord::with_data : 0);
  do {
    const size_t bytes = std::min(total - sent_bytes, kMaxPieceBytes);
    auto* record = reinterpret_cast<NullRecord*>(link.outbox->reserve(sizeof(NullRecord) + bytes));
    if (!record) return false;
    *record = {post.remote_address + sent_bytes,
               total,
               uint32_t(post.key),
               uint32_t(post.data),
               uint32_t(bytes),
               flags | (sent_bytes + bytes == total ? NullRecord::last : 0)};
    // Only a send has two buffers, and it fits one piece.
    const size_t second = post.buffers[1].bytes;
    copy_bytes(record->payload(), real_start(post.buffers[0]) + sent_bytes, bytes - second);
    copy_bytes(record->payload() + bytes - second, real_start(post.buffers[1]), second);
    link.outbox->publish();
    sent_bytes += bytes;
  } while (sent_bytes != total);
  finish_null(endpoint, post, 0);
  return true;
}

[[gnu::noinline]] void push_backlogs(Endpoint& endpoint) {
  for (const auto& link : endpoint.null->links) {
    while (link && !link->backlog.empty()) {
      auto& [post, sent_bytes] = link->backlog.front();
      if (!push_pieces(endpoint, *link, post, sent_bytes)) break;
      link->backlog.pop();
      --endpoint.null->waiting;
    }
  }
}

// False if it has to wait for a receive.
bool take_record(Endpoint& endpoint, NullRecord& record) {
  Queue<Post>& receives = endpoint.null->receives;
  const bool write = record.flags & NullRecord::write;
  const bool with_data = record.flags & NullRecord::with_data;
  const bool reported = !write || (with_data && record.flags & NullRecord::last);
  const bool needs_receive = reported && (!write || endpoint.consumes_receives);
  if (needs_receive && receives.empty()) return false;

  int error = 0;
  if (write) {
    copy_bytes(real_target(record.address, record.key), record.payload(), record.bytes);
  } else if (record.bytes <= receives.front().bytes()) {
    copy_bytes(real_start(receives.front().buffers[0]), record.payload(), record.bytes);
  } else {
    error = FI_EMSGSIZE;
  }
  if (!reported) return true;
  void* context = needs_receive ? receives.front().context : nullptr;
  if (needs_receive) receives.pop();
  const uint64_t flags =
      (write ? FI_RMA | FI_REMOTE_WRITE : FI_MSG | FI_RECV) | (with_data ? FI_REMOTE_CQ_DATA : 0);
  report_null(endpoint, {context, flags, record.total_bytes, nullptr, record.data, 0}, error);
  return true;
}

void place_plain_writes(Endpoint& endpoint) {
  const NullLock lock(*endpoint.tx_cq);
  endpoint.null->inbox.drain([&](std::byte* bytes) {
    auto& record = *reinterpret_cast<NullRecord*>(bytes);
    return (record.flags & ~NullRecord::last) == NullRecord::write && take_record(endpoint, record);
  });
}

NullLink* known_link(const Endpoint& endpoint, fi_addr_t peer) {
  const NullState& state = *endpoint.null;
  const bool current = state.removals_seen == endpoint.av->removals.load(std::memory_order_relaxed);
  return current && peer < state.links.size() ? state.links[peer].get() : nullptr;
}

// Brings the links in step with the address vector. False if that lacks `peer`.
[[gnu::noinline]] bool update_links(Endpoint& endpoint, fi_addr_t peer) {
  const Locked lock;
  const NullLock null_lock(*endpoint.tx_cq);
  NullState& state = *endpoint.null;
  const AddressVector& av = *endpoint.av;
  state.removals_seen = av.removals;
  state.links.resize(av.entries.size());
  for (size_t index = 0; index < state.links.size(); ++index) {
    auto& link = state.links[index];
    if (!link || link->address == av.at(index)) continue;
    state.waiting -= link->backlog.size();
    link.reset();
  }
  if (av.at(peer) == 0) return false;
  if (!state.links[peer]) {
    state.links[peer].reset(new NullLink{av.at(peer), Outbox::open(av.at(peer)), {}});
  }
  return true;
}

[[gnu::noinline]] void read_at_once(Endpoint& endpoint, const NullLink& link, const Post& post) {
  const iovec to{real_start(post.buffers[0]), post.bytes()};
  bool done = true;
  if (process_of(link.address) == process_of(endpoint.side.address)) {
    copy_bytes(real_start(post.buffers[0]), real_target(post.remote_address, post.key), to.iov_len);
  } else {
    const iovec from{reinterpret_cast<void*>(post.remote_address), to.iov_len};
    done = process_vm_readv(process_of(link.address), &to, 1, &from, 1, 0) == ssize_t(to.iov_len);
  }
  finish_null(endpoint, post, done ? 0 : FI_EINVAL);
}

ssize_t post_on_link(Endpoint& endpoint, NullLink& link, const Post& post) {
  if (post.flags & FI_READ) {
    read_at_once(endpoint, link, post);
    return 0;
  }
  if (endpoint.null->waiting >= endpoint.tx_depth) return -FI_EAGAIN;
  size_t sent_bytes = 0;
  if (link.backlog.empty() && push_pieces(endpoint, link, post, sent_bytes)) return 0;
  if (post.flags & FI_INJECT) return -FI_EAGAIN;
  link.backlog.push({post, sent_bytes});
  ++endpoint.null->waiting;
  return 0;
}

[[gnu::flatten]] ssize_t post_null(Endpoint& endpoint, const Post& post) {
  const Interface& interface = *endpoint.interface;
  const bool send = post.flags & FI_SEND;
  if (!endpoint.null || post.flags & FI_TAGGED || post.buffer_count > (send ? 2 : 1) ||
      (send && post.bytes() > interface.max_send_bytes) ||
      (post.flags & FI_INJECT && post.bytes() > (send ? interface.inject_send_bytes : 0))) {
    return -FI_EINVAL;
  }
  do {
    const NullLock lock(*endpoint.tx_cq);
    if (post.flags & FI_RECV) {
      endpoint.null->receives.push(post);
      endpoint.null->has_receives.store(true, std::memory_order_relaxed);
      return 0;
    }
    if (NullLink* link = known_link(endpoint, post.peer))
      return post_on_link(endpoint, *link, post);
  } while (update_links(endpoint, post.peer));
  return -FI_EINVAL;
}

}  // namespace

NullLock::NullLock(CompletionQueue& cq) : cq_(cq) {
  while (cq.busy.test_and_set(std::memory_order_acquire)) sched_yield();
}

void install_null_calls(Endpoint& endpoint) { Calls<post_null>::install(endpoint); }

void name_null_region(Region& region) {
  const uintptr_t shift =
      region.gpu ? reinterpret_cast<uintptr_t>(region.gpu->visible) - region.gpu->start : 0;
  region.mem_desc = reinterpret_cast<void*>(shift | 1);
  region.key = kGpuSlots;
  if (!region.gpu) return;
  // A slot is in use for as long as the region that took it.
  static auto* const owners = new std::vector<uint32_t>(kGpuSlots);
  for (uint32_t tries = 0; tries < kGpuSlots; ++tries) {
    const uint32_t slot = (region.serial + tries) % kGpuSlots;
    if (slot == 0 || world().regions.contains((*owners)[slot])) continue;
    (*owners)[slot] = region.serial;
    gpu_shifts[slot] = shift;
    region.key = slot;
    return;
  }
  fatal("the null profile has run out of keys for GPU memory");
}

void open_null(Endpoint& endpoint, uint64_t serial) {
  {
    const NullLock lock(*endpoint.tx_cq);
    endpoint.null = new NullState(serial);
    endpoint.side.address = endpoint.null->inbox.address();
  }
  Endpoint* const previous = std::exchange(endpoint.domain->newest_null, &endpoint);
  if (!previous || previous->tx_cq == endpoint.tx_cq) return;
  const NullLock lock(*previous->tx_cq);
  previous->null->next = &endpoint;
  endpoint.null->previous = previous;
}

void close_null(Endpoint& endpoint) {
  if (!endpoint.null) return;
  if (endpoint.domain->newest_null == &endpoint) endpoint.domain->newest_null = nullptr;
  if (Endpoint* next = endpoint.null->next) next->null->previous = nullptr;
  if (Endpoint* previous = endpoint.null->previous) {
    const NullLock lock(*previous->tx_cq);
    previous->null->next = nullptr;
  }
  delete endpoint.null;
}

[[gnu::flatten]] ssize_t read_null(fid_cq* handle, void* entries, size_t count,
                                   fi_addr_t* sources) {
  if (sources) return -FI_ENOSYS;
  auto& cq = *static_cast<CompletionQueue*>(handle);
  const NullLock lock(cq);
  for (Endpoint* endpoint : cq.endpoints) {
    if (!endpoint->null) continue;
    if (endpoint->null->waiting != 0) push_backlogs(*endpoint);
    endpoint->null->inbox.drain([&](std::byte* record) {
      return take_record(*endpoint, *reinterpret_cast<NullRecord*>(record));
    });
    Endpoint* const next = endpoint->null->next;
    if (next && !next->null->has_receives.load(std::memory_order_relaxed))
      place_plain_writes(*next);
  }
  // The usual format has a loop of its own, without the bookkeeping of the strict profiles.
  if (cq.entry_bytes != sizeof(fi_cq_data_entry))
    return take_completions(cq, entries, count, nullptr);
  size_t taken = 0;
  for (; taken < count && !cq.completions.empty() && !cq.completions.front().error;
       cq.completions.pop()) {
    std::memcpy(static_cast<fi_cq_data_entry*>(entries) + taken++, &cq.completions.front().entry,
                sizeof(fi_cq_data_entry));
  }
  return taken != 0 ? ssize_t(taken) : take_completions(cq, entries, count, nullptr);
}

ssize_t read_null_error(fid_cq* handle, fi_cq_err_entry* entry, uint64_t /*flags*/) {
  auto& cq = *static_cast<CompletionQueue*>(handle);
  const NullLock lock(cq);
  return take_error(cq, entry);
}

}  // namespace weft::sim
