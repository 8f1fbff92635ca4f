#pragma once

#include <map>

#include "weft/engine/peer.h"

namespace weft::engine {

// A worker's sessions. Used under its lock.
class Peers {
 public:
  using Map = std::map<wire::SessionId, std::unique_ptr<Peer>>;

  explicit Peers(Worker& worker) : worker_(worker) {}

  Peer& dial(const wire::Handle& handle);  // or the session that there is already
  void deliver(const wire::Message& message, PortId port);

  // Nothing is freed from inside a poll, so these only note it for collect().
  void free_later(Comm& comm);
  void look_again(Peer& peer);
  void collect();

  const Map& all() const { return all_; }
  template <class Visit>
  void for_each(Visit visit) const {
    for (const auto& [id, peer] : all_) visit(*peer);
  }
  template <class Visit>
  void for_each_comm(Visit visit) const {
    for_each([&](const Peer& peer) { peer.for_each_comm(visit); });
  }

 private:
  Peer& add(wire::SessionId id);
  void meet(const wire::Message& message, PortId port);

  Worker& worker_;
  List<Comm, Finished> finished_;
  List<Peer> perhaps_over_;
  Map all_;
  std::map<wire::WorkerId, Peer*> dialled_;
  uint64_t dials_ = 0;
};

}  // namespace weft::engine
