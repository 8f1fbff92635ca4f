#include "weft/engine/context.h"

#include <atomic>

#include "weft/base/mark.h"
#include "weft/base/text.h"
#include "weft/engine/registration.h"
#include "weft/engine/setups.h"
#include "weft/protocol/rdma/receiver.h"
#include "weft/protocol/rdma/sender.h"
#include "weft/protocol/sendrecv/comms.h"

namespace weft::engine {
namespace {

// With PXN, NCCL before 2.27 polls several handles for one shared comm, and an error from a loser
// ends the job. The winner's answer left before the loser's rejection, so this is ample.
constexpr uint64_t kLoserPatienceMs = 10'000;

const char* name_of(Protocol protocol) { return protocol == Protocol::rdma ? "RDMA" : "SENDRECV"; }

void check_compatible(const Configuration& ours, const wire::Handle& peer) {
  const auto refuse = [&](const std::string& difference, const char* setting) {
    throw Error(
        Status::invalid_usage,
        format("%s cannot connect to %s (pid %u): %s. Give every rank the same %s.",
               ours.host.c_str(), peer.host.c_str(), peer.pid, difference.c_str(), setting));
  };
  if (peer.fabric != wire::fabric_code(ours.fabric_name))
    refuse(format("the peer runs on %s, and this process on %s",
                  wire::fabric_name(peer.fabric).c_str(), ours.fabric_name.c_str()),
           "libfabric release, FI_PROVIDER and OFI_NCCL_PROTOCOL");
  if (peer.protocol != ours.capabilities().protocol)
    refuse(format("the peer uses the %s protocol, and this process %s", name_of(peer.protocol),
                  name_of(ours.capabilities().protocol)),
           "OFI_NCCL_PROTOCOL");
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
               Habits habits) {
  std::unique_ptr<Base> comm;
  if (worker->capabilities().protocol == Protocol::rdma)
    comm = std::make_unique<Rdma>(*worker, session, argument, habits);
  else
    comm = std::make_unique<Sendrecv>(*worker, session, argument, habits);
  Base* result = comm.get();
  session.adopt(std::move(comm));
  result->keeps_worker = worker;
  return result;
}

// The caller's request will not be accepted. Called under the worker's lock.
void turn_away(Listener& listener) {
  Session* caller = std::exchange(listener.caller, nullptr);
  if (!caller) return;
  --caller->waiting_listeners;
  listener.worker->ask_to_collect();
  caller->send(wire::Reject{listener.request.comm});
}

// The call that answers a caller also returns its comm: before NCCL 2.27 several listeners race for
// one shared comm, and a second answer could make the two ends choose different winners.
Receiver* answer(Listener& listener, Habits habits, Status& status) {
  Worker& worker = *listener.worker;
  const std::lock_guard lock(worker.lock);
  worker.progress_everything();
  check_running(worker, "accept");
  if (Session* caller = listener.caller) {
    try {
      listener.accepted = add_comm<Receiver, rdma::Receiver, sendrecv::Receiver>(
          listener.worker, *caller, listener.request, habits);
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

void close_listener_object(void* object) {
  Listener& listener = *static_cast<Listener*>(object);
  const auto worker = listener.worker;
  std::unique_lock lock(worker->lock);
  Receiver* unclaimed = listener.accepted;
  turn_away(listener);
  worker->listeners().erase(listener.id);
  lock.unlock();
  if (unclaimed) close_comm(*unclaimed);
}

void close_sender_object(void* object) { close_comm(*static_cast<Sender*>(object)); }

setups::Key key_of(ListenerId id) { return {nullptr, static_cast<uint64_t>(id), 0}; }

// Called under the worker's lock.
bool may_be_a_loser(Sender& sender) {
  if (!sender.habits().races_handles || !sender.was_turned_away()) return false;
  mark("losing-handle");
  const uint64_t now_ms = sender.worker().now_ms();
  if (!sender.rejection_seen_at_ms) sender.rejection_seen_at_ms = now_ms;
  return now_ms < *sender.rejection_seen_at_ms + kLoserPatienceMs &&
         !sender.worker().is_shut_down();
}

}  // namespace

Context::Context(Kind kind)
    : life_(kind == Kind::communicator ? std::make_shared<char>() : nullptr) {}

Context::~Context() {
  if (life_) setups::close_those_of(life_);
}

std::shared_ptr<Worker> Context::worker_for(Device& device) {
  const std::lock_guard lock(mutex_);
  Assignment& assignment = workers_[&device];
  auto worker = assignment.worker.lock();
  if (worker && !worker->is_shut_down()) return worker;
  assignment.worker = worker = device.assign_worker();
  if (life_) assignment.kept = worker;
  return worker;
}

ListenerId Context::listen(Device& device, void* handle) {
  static std::atomic<uint64_t> listeners_made{0};
  const auto worker = worker_for(device);
  std::unique_lock lock(worker->lock);
  check_running(*worker, "listen");
  Listener& listener = worker->add_listener();
  worker->handle_for(listener).encode(handle);
  listener.worker = worker;
  lock.unlock();
  const ListenerId id{++listeners_made};
  setups::put(key_of(id), {&listener, close_listener_object, life_});
  return id;
}

// A retry may come on any thread.
Sender* Context::connect(Device& device, const void* handle, Habits habits, Status& status) {
  const auto peer = wire::Handle::decode(handle);
  const setups::Key key{&device, peer.worker, peer.listener};
  Sender* sender = nullptr;
  if (const auto begun = setups::take(key)) {
    sender = static_cast<Sender*>(begun->object);
  } else {
    check_compatible(device.configuration(), peer);
    const auto worker = worker_for(device);
    const std::lock_guard lock(worker->lock);
    check_running(*worker, "connect");
    Session& session = worker->session_to(peer);
    sender =
        add_comm<Sender, rdma::Sender, sendrecv::Sender>(worker, session, peer.listener, habits);
    if (session.greeted()) sender->greeted();
  }

  {
    const std::lock_guard lock(sender->worker().lock);
    if (sender->poll_connection()) return sender;
    if (!may_be_a_loser(*sender)) status = sender->status(Direction::connect);
  }
  if (status != Status::ok || !setups::put(key, {sender, close_sender_object, life_}))
    close_comm(*sender);
  return nullptr;
}

Receiver* accept(ListenerId id, Habits habits, Status& status) {
  auto setup = setups::take(key_of(id));
  if (!setup)
    throw Error(Status::invalid_usage,
                "cannot accept: the listener is closed, or its communicator or thread has ended.");
  const auto put_back = [&](setups::Setup* taken) { setups::put(key_of(id), *taken); };
  const std::unique_ptr<setups::Setup, decltype(put_back)> borrowed(&*setup, put_back);
  return answer(*static_cast<Listener*>(setup->object), habits, status);
}

void close_listener(ListenerId id) {
  if (const auto setup = setups::take(key_of(id))) setup->close(setup->object);
}

}  // namespace weft::engine
