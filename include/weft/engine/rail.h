#pragma once

#include <optional>

#include "weft/engine/domains.h"
#include "weft/engine/messages.h"
#include "weft/engine/port.h"

namespace weft::engine {

// A worker's endpoints on one NIC. A late write can be stopped only by closing the endpoint that it
// is addressed to, so with failover on they can be fenced: closed, and replaced by the next
// epoch's. Used under its worker's lock.
class Rail {
 public:
  enum class Phase : uint8_t {
    open,
    condemned,  // nothing closes an endpoint from inside a poll, so mend() will begin
    draining,   // a write that we discard would make its target close too
    closed
  };

  Rail(Worker& worker, RailId id);

  void open();
  bool is_open() const { return phase_ == Phase::open; }
  bool has_endpoints() const { return phase_ != Phase::closed; }
  Port* port(Role role) { return ports_[int(role)] ? &*ports_[int(role)] : nullptr; }
  fabric::Endpoint& endpoint(Role role = Role::data) { return ports_[int(role)]->endpoint(); }
  template <class Visit>
  void for_each_port(Visit visit) {
    for (auto& port : ports_)
      if (port) visit(*port);
  }
  wire::Epoch epoch() const { return epoch_; }
  wire::News news();

  void fence();
  void fail_locally(const std::string& cause);  // with no peer to share the blame
  void endpoint_failed(const fabric::Failure& failure);
  bool mend();  // true if there is more to do
  void tick();

  // Whatever was posted after this time may only be waiting its turn behind data.
  uint64_t cleared_before_ms() const { return cleared_before_ms_; }
  void count_ended_writes(uint64_t count) { ended_writes_ += count; }

 private:
  void close();
  void reopen();
  void watch_queue(uint64_t now_ms);

  Worker& worker_;
  const RailId id_;
  std::array<std::optional<Port>, 3> ports_;
  Phase phase_ = Phase::closed;
  wire::Epoch epoch_{wire::kFirstSequence + 38};
  uint64_t reopen_at_ms_ = 0;
  uint32_t idle_ticks_ = 0;  // of draining
  std::optional<Outage> outage_;

  uint64_t ended_writes_ = 0;  // since the last tick
  uint64_t writes_ahead_ = 0;  // of what was posted at the next time
  uint64_t marked_at_ms_ = 0;
  uint64_t passed_mark_ms_ = 0;
  uint64_t moved_at_ms_ = 0;
  uint64_t cleared_before_ms_ = 0;
};

}  // namespace weft::engine
