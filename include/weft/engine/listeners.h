#pragma once

#include <map>

#include "weft/engine/comm.h"

namespace weft::engine {

// It accepts one connection.
struct Listener {
  std::shared_ptr<Worker> worker;
  wire::ListenerId id{};
  Peer* caller = nullptr;  // whose call waits for accept
  wire::Connect call{};
  Comm* accepted = nullptr;  // only if accept then failed
  bool used = false;
  std::optional<Error> failure;  // to answer its caller
};

// A worker's. Used under its lock.
class Listeners {
 public:
  explicit Listeners(Worker& worker) : worker_(worker) {}

  Listener& add();
  wire::Handle handle_for(const Listener& listener) const;
  void remove(Listener& listener);

  bool hold(Peer& caller, const wire::Connect& call);  // false if nobody will accept it
  void fail(wire::ListenerId id, const Error& error);
  Comm* accept(Listener& listener, Habits habits, Status& status);  // null means "try again"

 private:
  static void release_caller(Listener& listener, bool turns_away);

  Worker& worker_;
  std::map<wire::ListenerId, Listener> all_;
  uint32_t made_ = wire::kFirstSequence;
};

}  // namespace weft::engine
