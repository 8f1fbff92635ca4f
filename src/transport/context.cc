#include "weft/transport/context.h"

#include <algorithm>
#include <tuple>

#include "weft/base/text.h"
#include "weft/transport/rdma/receiver.h"
#include "weft/transport/rdma/sender.h"
#include "weft/transport/sendrecv/comms.h"

namespace weft::transport {
namespace {

// Connections that NCCL has begun, by the listener that they call. A retry may come on any thread.
struct Attempts {
  using Key = std::tuple<const Device*, uint64_t, uint32_t>;
  struct Attempt {
    Sender* sender;
    const Context* context;
  };

  std::mutex mutex;
  std::map<Key, Attempt> pending;

  // The caller has it to itself until it puts it back.
  Sender* take(const Key& key) {
    const std::lock_guard lock(mutex);
    const auto node = pending.extract(key);
    return node ? node.mapped().sender : nullptr;
  }
  bool put(const Key& key, Attempt attempt) {
    const std::lock_guard lock(mutex);
    return pending.emplace(key, attempt).second;
  }
  Sender* take_any_of(const Context* context) {
    const std::lock_guard lock(mutex);
    const auto found = std::find_if(pending.begin(), pending.end(), [&](const auto& entry) {
      return entry.second.context == context;
    });
    return found == pending.end() ? nullptr : pending.extract(found).mapped().sender;
  }
};

Attempts& attempts() {
  static auto& instance = *new Attempts;  // other threads may outlive static destructors
  return instance;
}

const char* name_of(Protocol protocol) { return protocol == Protocol::rdma ? "RDMA" : "SENDRECV"; }

void check_compatible(const Configuration& ours, const wire::Handle& peer) {
  const auto refuse = [&](const std::string& difference, const char* setting) {
    throw Error(
        Status::invalid_usage,
        format("%s cannot connect to %s (pid %u): %s. Give every rank the same %s.",
               ours.host.c_str(), peer.host.c_str(), peer.pid, difference.c_str(), setting));
  };
  if (peer.protocol != ours.capabilities().protocol)
    refuse(format("the peer uses the %s protocol, and this process %s", name_of(peer.protocol),
                  name_of(ours.capabilities().protocol)),
           "OFI_NCCL_PROTOCOL");
  if (peer.fabric != ours.fabric_hash)
    refuse("the peer's provider is not " + ours.fabric.provider, "libfabric and FI_PROVIDER");
  if (peer.failover != ours.failover())
    refuse("only one of the two has rail failover on", "OFI_NCCL_RAIL_FAILOVER");
}

void check_running(const Worker& worker, const char* operation) {
  if (!worker.is_shut_down()) return;
  const Fault& fault = *worker.fault();
  throw Error(fault.status,
              format("cannot %s on %s: %s. %s", operation, worker.device().plan().name.c_str(),
                     fault.cause.c_str(), fault.remedy.c_str()));
}

template <class Base, class Rdma, class Sendrecv, class Argument>
Base* add_comm(const std::shared_ptr<Worker>& worker, Session& session, const Argument& argument,
               memory::Use use) {
  std::unique_ptr<Base> comm;
  if (worker->capabilities().protocol == Protocol::rdma)
    comm = std::make_unique<Rdma>(*worker, session, argument, use);
  else
    comm = std::make_unique<Sendrecv>(*worker, session, argument, use);
  Base* result = comm.get();
  session.adopt(std::move(comm));
  result->keeps_worker = worker;
  return result;
}

// NCCL frees the buffers next, without the peer's help. Called under the worker's lock.
void abort_worker(Worker& worker) {
  worker.shut_down(make_fault(
      Status::system_error, "its endpoint was closed to abort another comm that shares it",
      "A communicator's comms share endpoints, and so do communicators once a device has more "
      "than OFI_NCCL_MAX_WORKERS of them."));
}

// The caller's request will not be accepted. Called under the worker's lock.
void turn_away(Listener& listener) {
  Session* caller = std::exchange(listener.caller, nullptr);
  if (!caller) return;
  --caller->waiting_listeners;
  listener.worker->ask_to_collect();
  caller->send(wire::Reject{listener.request.comm});
}

}  // namespace

// An abort during set-up leaves NCCL's listeners and attempts behind.
Context::~Context() {
  if (kind_ == Kind::thread) return;
  while (Sender* sender = attempts().take_any_of(this)) close_comm(*sender);
  for (const auto& weak : used_) {
    const auto worker = weak.lock();
    if (!worker) continue;
    std::vector<Listener*> left;
    std::unique_lock lock(worker->lock);
    for (auto& [id, listener] : worker->listeners())
      if (listener.owner == this) left.push_back(&listener);
    lock.unlock();
    for (Listener* listener : left) close_listener(*listener);
  }
}

std::shared_ptr<Worker> Context::worker_for(Device& device) {
  const std::lock_guard lock(mutex_);
  Assignment& assignment = workers_[&device];
  auto worker = assignment.worker.lock();
  if (worker && !worker->is_shut_down()) return worker;
  assignment.worker = worker = device.assign_worker();
  if (kind_ == Kind::communicator) {
    assignment.kept = worker;
    std::erase_if(used_, [](const auto& weak) { return weak.expired(); });
    used_.push_back(worker);
  }
  return worker;
}

Listener* Context::listen(Device& device, void* handle) {
  const auto worker = worker_for(device);
  const std::lock_guard lock(worker->lock);
  check_running(*worker, "listen");
  Listener& listener = worker->add_listener();
  worker->handle_for(listener).encode(handle);
  listener.owner = kind_ == Kind::communicator ? this : nullptr;
  listener.worker = worker;
  return &listener;
}

Sender* Context::connect(Device& device, const void* handle, memory::Use use, Status& status) {
  const auto peer = wire::Handle::decode(handle);
  const Attempts::Key key{&device, peer.worker, peer.listener};
  Sender* sender = attempts().take(key);
  if (!sender) {
    check_compatible(device.configuration(), peer);
    const auto worker = worker_for(device);
    const std::lock_guard lock(worker->lock);
    check_running(*worker, "connect");
    Session& session = worker->session_to(peer);
    sender = add_comm<Sender, rdma::Sender, sendrecv::Sender>(worker, session, peer.listener, use);
    if (session.greeted()) sender->greeted();
  }

  {
    const std::lock_guard lock(sender->worker().lock);
    if (sender->poll_connection()) return sender;
    status = sender->status(Direction::connect);
  }
  const Context* owner = kind_ == Kind::communicator ? this : nullptr;
  if (status != Status::ok || !attempts().put(key, {sender, owner})) close_comm(*sender);
  return nullptr;
}

// The call that answers a caller also returns its comm: before NCCL 2.27 several listeners race for
// one shared comm, and a second answer could make the two ends choose different winners.
Receiver* accept(Listener& listener, memory::Use use, Status& status) {
  Worker& worker = *listener.worker;
  const std::lock_guard lock(worker.lock);
  worker.progress_everything();
  check_running(worker, "accept");
  if (Session* caller = listener.caller) {
    try {
      listener.accepted = add_comm<Receiver, rdma::Receiver, sendrecv::Receiver>(
          listener.worker, *caller, listener.request, use);
    } catch (...) {
      turn_away(listener);
      throw;
    }
    listener.caller = nullptr;
    --caller->waiting_listeners;
    listener.accepted->send_accept();
    // NCCL may not call again, which would leave a refused answer to the housekeeper.
    constexpr int kPolls = 256;
    for (int i = 0; i < kPolls && !caller->has_posted_everything(); ++i) worker.progress();
  } else if (listener.failure && !listener.used) {
    throw *listener.failure;
  } else if (listener.used && !listener.accepted) {
    throw Error(Status::invalid_usage, "cannot accept: the limit is one connection per listener.");
  }
  if (!listener.accepted) return nullptr;

  const SharedFault& doom = listener.accepted->session().doom();
  if (!doom) return std::exchange(listener.accepted, nullptr);
  listener.accepted->fail(doom);
  status = listener.accepted->status(Direction::connect);
  return nullptr;
}

void close_listener(Listener& listener) {
  const auto worker = listener.worker;
  std::unique_lock lock(worker->lock);
  Receiver* unclaimed = listener.accepted;
  turn_away(listener);
  worker->listeners().erase(listener.id);
  lock.unlock();
  if (unclaimed) close_comm(*unclaimed);
}

memory::Handle* register_memory(Comm& comm, const memory::Registration& request) {
  Worker& worker = comm.worker();
  if (request.cuda && !worker.capabilities().gpu_direct)
    throw Error(Status::invalid_usage, "cannot register GPU memory: " +
                                           worker.configuration().fabric.why_no_gpu_direct + ".");
  if (request.dmabuf_fd >= 0 && !worker.capabilities().dmabuf)
    throw Error(Status::invalid_usage, "cannot register a DMA-BUF: this device did not offer it.");
  memory::Handle* handle = worker.cache().acquire(request, comm.use());
  const std::lock_guard lock(worker.lock);
  comm.add_handle(*handle);
  return handle;
}

void deregister_memory(memory::Handle& handle) {
  Comm& comm = *static_cast<Comm*>(handle.owner);
  Worker& worker = comm.worker();
  if (handle.used_elsewhere.load(std::memory_order_relaxed)) {
    for (const auto& other : worker.device().running_workers()) {
      const std::lock_guard lock(other->lock);
      bool in_use = false;
      other->for_each_comm([&](const Comm& any) { in_use |= any.is_using(&handle); });
      if (in_use) abort_worker(*other);
    }
  }
  {
    const std::lock_guard lock(worker.lock);
    if (comm.is_using(&handle)) abort_worker(worker);
    comm.remove_handle(handle);
  }
  worker.cache().release(&handle);
}

void close_comm(Comm& comm) {
  // Before 2.29.7, NCCL may close a comm that still has registrations.
  while (memory::Handle* handle = comm.any_handle()) deregister_memory(*handle);
  const std::shared_ptr<Worker> worker = std::move(comm.keeps_worker);
  const std::lock_guard lock(worker->lock);
  if (comm.is_using(nullptr)) abort_worker(*worker);
  comm.close();
  worker->progress_everything();
}

}  // namespace weft::transport
