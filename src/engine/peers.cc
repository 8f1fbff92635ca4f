#include "weft/engine/peers.h"

#include "weft/base/mark.h"
#include "weft/engine/worker.h"

namespace weft::engine {

Peer& Peers::add(wire::SessionId id) {
  return *all_.emplace(id, std::make_unique<Peer>(worker_, id)).first->second;
}

Peer& Peers::dial(const wire::Handle& handle) {
  if (const auto known = dialled_.find(handle.worker);
      known != dialled_.end() && known->second->is_live()) {
    if (!known->second->comms().empty()) return *known->second;
    known->second->leave(false);  // the other end may have given up on an empty one without a word
  }
  Peer& peer = add(wire::SessionId((worker_.id() + ++dials_) << 1));
  try {
    peer.dial(handle);
  } catch (...) {
    peer.leave(false);
    throw;
  }
  return *(dialled_[handle.worker] = &peer);
}

void Peers::deliver(const wire::Message& message, PortId port) {
  const auto known = all_.find(message.session);
  known != all_.end() ? known->second->receive(message, port) : meet(message, port);
}

void Peers::meet(const wire::Message& message, PortId port) {
  if (wire::begins_session(message, worker_.id()))
    return add(message.session).receive(message, port);
  // The caller wants a worker that had this address before, and no error will tell it otherwise.
  if (message.kind != wire::Kind::probe) return;
  const auto probe = message.as<wire::Probe>();
  if (probe.role != wire::Probe::ping || probe.to == worker_.id()) return;
  if (worker_.failover() && port.role != Role::control) return;
  mark("called-for-an-earlier-worker");
  Peer& stranger = add(message.session);
  stranger.disown(probe.reply_to, port);
  look_again(stranger);
}

void Peers::free_later(Comm& comm) {
  finished_.push(comm);
  worker_.ask_for(Worker::kCollect);
}

void Peers::look_again(Peer& peer) {
  perhaps_over_.push(peer);
  worker_.ask_for(Worker::kCollect);
}

void Peers::collect() {
  while (Comm* comm = finished_.pop()) {
    Peer& peer = comm->peer();
    peer.free(*comm);
    peer.collect_if_over();
  }
  while (Peer* peer = perhaps_over_.pop()) {
    if (!peer->may_go()) continue;
    if (const auto dialled = dialled_.find(peer->worker_id());
        dialled != dialled_.end() && dialled->second == peer)
      dialled_.erase(dialled);
    all_.erase(peer->id());
  }
  worker_.mailroom().trim();
}

}  // namespace weft::engine
