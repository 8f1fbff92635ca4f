#include "weft/engine/listeners.h"

#include <unistd.h>

#include "weft/engine/worker.h"

namespace weft::engine {

Listener& Listeners::add() {
  while (all_.contains(wire::ListenerId(made_))) ++made_;
  const wire::ListenerId id(made_++);
  all_[id].id = id;
  return all_[id];
}

wire::Handle Listeners::handle_for(const Listener& listener) const {
  wire::Handle handle;
  handle.protocol = worker_.protocol_type().number;
  handle.failover = worker_.failover();
  handle.fabric = wire::fabric_code(worker_.configuration().fabric_name);
  handle.worker = worker_.id();
  handle.listener = listener.id;
  handle.pid = getpid();
  handle.host = worker_.configuration().host;
  for (const RailId rail : RailSet::first(handle.failover ? worker_.rails() : 1))
    handle.addresses.push_back(
        worker_.rail(rail).endpoint(handle.failover ? Role::control : Role::data).address());
  return handle;
}

void Listeners::remove(Listener& listener) {
  release_caller(listener, true);
  all_.erase(wire::ListenerId(listener.id));
}

// The answer waits for accept, which also returns the comm. Before NCCL 2.27 several listeners race
// for one shared comm, and a second answer could make the two ends choose different winners.
bool Listeners::hold(Peer& caller, const wire::Connect& call) {
  const auto found = all_.find(call.listener);
  if (found == all_.end() || std::exchange(found->second.used, true)) return false;
  found->second.caller = &caller;
  found->second.call = call;
  ++caller.waiting_listeners;
  return true;
}

void Listeners::release_caller(Listener& listener, bool turns_away) {
  Peer* const caller = std::exchange(listener.caller, nullptr);
  if (!caller) return;
  --caller->waiting_listeners;
  caller->collect_if_over();
  if (turns_away) caller->send(wire::Reject{listener.call.comm});
}

void Listeners::fail(wire::ListenerId id, const Error& error) {
  if (const auto found = all_.find(id); found != all_.end()) found->second.failure.emplace(error);
}

Comm* Listeners::accept(Listener& listener, Habits habits, Status& status) {
  if (Peer* caller = listener.caller) {
    try {
      listener.accepted =
          &caller->adopt(worker_.protocol().make_callee(*caller, listener.call, habits));
    } catch (...) {
      release_caller(listener, true);
      throw;
    }
    listener.accepted->keeps_worker = listener.worker;
    release_caller(listener, false);
    listener.accepted->answer();
    // NCCL may not call again, which would leave a refused answer to the housekeeper.
    constexpr int kPolls = 256;
    for (int i = 0; i < kPolls && !caller->courier().has_posted_everything(); ++i)
      worker_.progress_everything();
  } else if (listener.failure && !listener.used) {
    throw *listener.failure;
  } else if (listener.used && !listener.accepted) {
    throw Error(Status::invalid_usage, "cannot accept: the limit is one connection per listener.");
  }
  if (!listener.accepted) return nullptr;

  const SharedFault& doom = listener.accepted->peer().doom();
  if (!doom) return std::exchange(listener.accepted, nullptr);
  listener.accepted->fail(doom);
  status = listener.accepted->status(Direction::connect);
  return nullptr;
}

}  // namespace weft::engine
