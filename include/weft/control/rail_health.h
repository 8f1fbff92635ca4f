// Whether one rail carries data to one peer, and with failover on, how it is mended. An event goes
// in, and actions come out. docs/protocol.md has the scheme, and tests/model checks it.
#pragma once

#include <optional>

#include "weft/control/timing.h"
#include "weft/control/wire.h"

namespace weft::control {

class RailHealth {
 public:
  enum class Phase : uint8_t {
    apart,    // no path, and nothing in doubt
    probing,  // both ends' endpoints are open, and no pong has come yet
    up,
    leaving,  // ours are about to close, and our writes are ending
    asking,   // the path has failed, and the peer's are asked to close
    draining  // the peer's have closed, and our writes are ending
  };

  // To be done in this order.
  enum Action : unsigned {
    kLose = 1,     // give up on the peer
    kBlame = 2,    // log the failure, and back off
    kWarn = 4,     // only log it
    kAsk = 8,      // send Fence
    kFence = 16,   // our own endpoints
    kRepair = 32,  // no write of ours on this rail can land any more
    kDisconnect = 64,
    kConnect = 128,
    kPing = 256,
    kPong = 512,
    kReturn = 1024  // log that it is back
  };
  using Actions = unsigned;

  // What a tick found.
  struct Sight {
    uint64_t now_ms;
    uint64_t waiting_since_ms;  // the session's longest wait, or `now_ms`
    uint64_t answered_ms = 0;   // when we sent the latest ping that the peer answered by any way
    bool has_rail = true;       // some rail is up
    bool data_moved = false;    // on this one
    bool writes_ended = false;  // some of ours, well or badly
    bool express_stuck = false;
    uint64_t cleared_before_ms = UINT64_MAX;  // what was posted later may be queued behind data
  };

  explicit RailHealth(const Timing& timing) : timing_(timing) {}

  // Our own endpoints.
  void opened(wire::Epoch epoch);
  void closing();
  Actions closed();

  // From the peer.
  bool on_news(wire::Epoch epoch, bool is_open);  // false if it is not the next thing to happen
  Actions on_fence(wire::Epoch epoch);
  void on_ping(const wire::Subject& ping);
  Actions on_pong(const wire::Subject& ping, uint64_t now_ms);
  void on_gone();

  Actions failed();  // a write or a ping
  Actions tick(const Sight& sight);

  // Follows every event. A rail that is held back neither probes nor answers.
  Actions advance(bool is_held, bool writes_outstanding, uint64_t now_ms);

  Phase phase() const { return phase_; }
  bool is_down() const { return is_down_; }  // it has been logged as failed
  wire::Epoch own_epoch() const { return own_epoch_; }
  wire::Epoch peers_epoch() const { return peers_epoch_; }

 private:
  enum class Own : uint8_t { open, closing, closed };
  enum class Peers : uint8_t { unknown, open, closed };

  void hear(uint64_t now_ms);
  Actions probe(const Sight& sight, bool is_stalled);

  const Timing& timing_;
  Phase phase_ = Phase::apart;
  Own own_ = Own::closed;
  Peers peers_ = Peers::unknown;
  wire::Epoch own_epoch_{}, peers_epoch_{};

  bool is_held_ = false;
  bool is_down_ = false;
  bool is_blamed_ = false;  // in this epoch of ours
  bool express_stuck_ = false;
  bool owes_first_ping_ = false;
  std::optional<wire::Subject> unanswered_;   // the peer's latest ping
  std::optional<uint64_t> answered_at_ping_;  // ours, if it is unanswered
  uint32_t missed_rounds_ = 0;
  uint32_t idle_ticks_ = 0;  // of draining
  uint64_t heard_at_ms_ = 0;
  uint64_t pinged_at_ms_ = 0;
  uint64_t unanswered_since_ms_ = 0;
};

}  // namespace weft::control
