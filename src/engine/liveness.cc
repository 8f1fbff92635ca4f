// Whether a session's peer is alive. A waiting receiver is told nothing when its peer dies, so a
// session whose comms have stalled sends probes, which the peer's housekeeper answers even when
// NCCL is not calling it.
#include <algorithm>

#include "weft/base/text.h"
#include "weft/engine/comm.h"
#include "weft/engine/session.h"
#include "weft/engine/worker.h"

namespace weft::engine {
namespace {

constexpr uint64_t kRoundMs = 500;
constexpr uint64_t kRefusedMs = 1500;  // before a socket that once worked counts as dead
constexpr uint64_t kEmptyProbeMs = 10'000;
constexpr uint64_t kEmptyLifeMs = 60'000;  // on top of the peer timeout
constexpr uint64_t kLandingMs = 1000;      // for what still waits to be posted to a lost peer

// Where a send completes only once the peer has it, silent peers must not fill the shared queue.
constexpr uint32_t kPingsInFlight = 2;

}  // namespace

// Both the wait after which a comm counts as stalled, and the time between probes.
uint64_t Session::round_ms() const {
  const uint64_t timeout_ms = worker_.settings().peer_timeout_s * 1000;
  return timeout_ms == 0 ? kRoundMs : std::min(kRoundMs, timeout_ms / 4);
}

void Session::hear(PortId port) {
  Link& link = links_[port.rail];
  heard_at_ms_ = worker_.now_ms();
  answered_ = true;
  if (port.control_only) {
    link.control_failed = false;
    return;
  }
  link.heard_at_ms = heard_at_ms_;
  // Without the peer's pong, hearing it shows only that one direction works.
  if (up_ >> port.rail & 1) {
    link.pinged = false;
    link.missed_rounds = 0;
  }
}

void Session::condemn(SharedFault fault) {
  if (doom_) return;
  doom_ = std::move(fault);
  doomed_at_ms_ = worker_.now_ms();
  for_each_comm([&](Comm& comm) { comm.condemn(doom_); });
  worker_.ask_to_collect();
}

void Session::lose_peer(uint32_t rail, const std::string& cause) {
  endpoints_gone_ |= !doom_;
  condemn(network_fault(rail, cause));
}

SharedFault Session::network_fault(uint32_t rail, const std::string& cause) const {
  if (std::string obstacle = fabric::local_obstacle(); !obstacle.empty())
    return make_fault(Status::system_error, cause, std::move(obstacle), rail);
  if (!greeted_)
    return make_fault(Status::remote_error, cause, worker_.capabilities().unreachable_remedy, rail);
  std::string remedy =
      "The peer has died or aborted (see its log, and its host's for an out-of-memory kill), or "
      "the NIC or its link has failed.";
  if (const std::string hint = worker_.failover_hint(); !hint.empty()) remedy += " " + hint;
  return make_fault(Status::remote_error, cause, remedy, rail);
}

void Session::tick() {
  const uint64_t now_ms = worker_.now_ms();
  uint64_t waiting_since_ms = failover_ && !outbox_.empty() ? outbox_moved_at_ms_ : now_ms;
  size_t closed_comms = 0;
  for_each_comm([&](Comm& comm) {
    waiting_since_ms = std::min(waiting_since_ms, comm.tick());
    closed_comms += comm.is_closed();
  });
  if (doom_) {
    if (now_ms >= doomed_at_ms_ + kLandingMs) cancel_waiting();
    return;
  }

  for (uint32_t rail = 0; rail < rails_; ++rail) {
    Link& link = links_[rail];
    if (std::exchange(link.stripes_at_tick, link.stripes) != link.stripes) {
      hear({rail, false});
      active_ = true;
      fruitless_fences_ = 0;
    }
  }
  // Silence counts only from the moment that something began to wait.
  const bool stalled = now_ms - waiting_since_ms >= round_ms();
  if (!stalled) {
    heard_at_ms_ = std::max(heard_at_ms_, waiting_since_ms);
    for (Link& link : links_) link.heard_at_ms = std::max(link.heard_at_ms, waiting_since_ms);
  }

  give_up_on_refusals();
  if (stalled) check_silence();
  const bool in_use = closed_comms < comms_.size() || waiting_listeners > 0;
  if (in_use) in_use_at_ms_ = now_ms;
  if (!in_use || (closed_comms != 0 && !stalled)) watch_unused();
  if (doom_) return;
  if (failover_) repeat_messages();
  if (now_ms < round_at_ms_ + round_ms()) return;
  if (failover_) {
    probe_rails(stalled);
  } else if (stalled) {
    round_at_ms_ = now_ms;
    for (uint32_t rail = 0; rail < rails_; ++rail) ping_peer(rail);
  }
}

void Session::ping_peer(uint32_t rail) {
  const PortId port = control_port(rail);
  if (failover_ || path(port).outstanding < kPingsInFlight) probe(port, wire::Probe::ping);
}

// A paused peer keeps its sockets open. Only a dead one makes a path that worked refuse for long.
void Session::give_up_on_refusals() {
  if (!worker_.capabilities().refuses_dead_peers) return;
  for (Link& link : links_)
    for (auto& [way, accepting_at_ms] : link.messages) {
      if (!way.first_waiting || way.refusals == 0 || !way.has_posted)
        accepting_at_ms = worker_.now_ms();
      else if (worker_.now_ms() >= accepting_at_ms + kRefusedMs)
        way.endpoint->cancel_waiting(way);
    }
}

void Session::check_silence() {
  const uint64_t now_ms = worker_.now_ms();
  const auto unreachable = [](const Link& link) { return link.control_failed; };
  const auto useless = [](const Link& link) { return link.control_failed || link.declared_down; };
  const auto end = links_.begin() + rails_;
  if (failover_ && now_ms >= heard_at_ms_ + kRefusedMs &&
      std::any_of(links_.begin(), end, unreachable) && std::all_of(links_.begin(), end, useless))
    return lose_peer(0, "no rail reaches the peer: " + last_error_);

  const long timeout_s = worker_.settings().peer_timeout_s;
  const auto overdue = [&](uint64_t heard_ms) { return now_ms >= heard_ms + timeout_s * 1000; };
  if (timeout_s == 0) return;
  for (uint32_t rail = 0; rail < (failover_ ? 1 : rails_); ++rail) {
    if (!overdue(failover_ ? heard_at_ms_ : links_[rail].heard_at_ms)) continue;
    const bool only_this_rail = now_ms < heard_at_ms_ + 4 * round_ms() && !overdue(heard_at_ms_);
    condemn(network_fault(rail, format("no answer%s for %ld s (OFI_NCCL_PEER_TIMEOUT)",
                                       only_this_rail ? " on this rail alone" : "", timeout_s)));
    // Nothing can still be in flight after so long.
    return for_each_comm([&](Comm& comm) {
      if (comm.longest_wait()) comm.fail(doom_);
    });
  }
}

// If the peer died without a word, nothing else would free this end, or its closed comms.
void Session::watch_unused() {
  const uint64_t now_ms = worker_.now_ms();
  const auto unreachable = [](const Link& link) { return link.control_failed; };
  if (failover_ && rails_ != 0 && in_use_at_ms_ != now_ms &&
      std::all_of(links_.begin(), links_.begin() + rails_, unreachable))
    return lose_peer(0, last_error_);
  const uint64_t timeout_ms = worker_.settings().peer_timeout_s * 1000;
  if (timeout_ms != 0 &&
      now_ms >= std::max(message_at_ms_, in_use_at_ms_) + kEmptyLifeMs + timeout_ms)
    return condemn(network_fault(0, "no answer"));
  if (now_ms < std::max(message_at_ms_, round_at_ms_) + kEmptyProbeMs) return;
  round_at_ms_ = now_ms;
  for (uint32_t rail = 0; rail < control_rails(); ++rail) ping_peer(rail);
}

}  // namespace weft::engine
