#include "weft/control/rail_health.h"

#include <utility>

namespace weft::control {
namespace {

constexpr uint64_t kSlowestProbeMs = 8000;

}  // namespace

void RailHealth::opened(wire::Epoch epoch) {
  own_ = Own::open;
  own_epoch_ = epoch;
  is_blamed_ = false;
}

void RailHealth::closing() {
  own_ = Own::closing;
  if (phase_ == Phase::up || phase_ == Phase::probing) phase_ = Phase::leaving;
}

// A write that the close discarded has failed by now, so a link that is still leaving has no doubt.
RailHealth::Actions RailHealth::closed() {
  own_ = Own::closed;
  if (phase_ == Phase::leaving) phase_ = Phase::apart;
  return kDisconnect;
}

// Even with nothing in doubt, the close may have cost the peer the news of a write. So every one
// leads to a repair.
bool RailHealth::on_news(wire::Epoch epoch, bool is_open) {
  if (peers_ != Peers::unknown) {
    const bool closes = peers_ == Peers::open && !is_open && epoch == peers_epoch_;
    const bool opens = peers_ == Peers::closed && is_open && epoch == peers_epoch_ + 1;
    if (!timing_.failover || (!closes && !opens)) return false;
    if (closes) phase_ = Phase::draining;
    if (closes) idle_ticks_ = 0;
  }
  peers_ = is_open ? Peers::open : Peers::closed;
  peers_epoch_ = epoch;
  return true;
}

// If that epoch has closed, the peer's write failed for that reason alone, and our news will say
// so.
RailHealth::Actions RailHealth::on_fence(wire::Epoch epoch) {
  if (!timing_.failover || epoch != own_epoch_ || own_ == Own::closed ||
      std::exchange(is_blamed_, true))
    return 0;
  is_down_ = true;
  if (phase_ == Phase::probing) phase_ = Phase::up;  // so that both ends close
  return kBlame | kFence | failed();
}

void RailHealth::on_ping(const wire::Subject& ping) {
  if (ping.to == own_epoch_ && (!unanswered_ || !wire::precedes(ping.from, unanswered_->from)))
    unanswered_ = ping;
}

RailHealth::Actions RailHealth::on_pong(const wire::Subject& ping, uint64_t now_ms) {
  if (ping.from != own_epoch_ || ping.to != peers_epoch_) return 0;
  if (phase_ == Phase::up) hear(now_ms);
  if (phase_ != Phase::probing || is_held_) return 0;
  phase_ = Phase::up;
  express_stuck_ = false;
  hear(now_ms);
  return std::exchange(is_down_, false) ? kReturn : Actions{};
}

// Its endpoints are closing. Ours must too, if our writes will not end otherwise.
void RailHealth::on_gone() { on_news(peers_epoch_, false); }

RailHealth::Actions RailHealth::failed() {
  if (!timing_.failover) return kLose;
  if (phase_ != Phase::up && phase_ != Phase::leaving) return 0;
  phase_ = Phase::asking;
  return kAsk;
}

RailHealth::Actions RailHealth::advance(bool is_held, bool writes_outstanding, uint64_t now_ms) {
  Actions actions = 0;
  is_held_ = is_held;
  if (phase_ == Phase::draining && !writes_outstanding) {
    phase_ = Phase::apart;
    actions |= kRepair | kDisconnect;
  }
  if (phase_ == Phase::apart && own_ == Own::open && peers_ == Peers::open) {
    phase_ = timing_.failover ? Phase::probing : Phase::up;
    owes_first_ping_ = true;
    express_stuck_ = false;
    hear(now_ms);
    actions |= kConnect;
  }
  if (phase_ == Phase::probing && is_held) owes_first_ping_ = true;
  if (phase_ == Phase::probing && !is_held && std::exchange(owes_first_ping_, false)) {
    hear(now_ms);
    pinged_at_ms_ = now_ms;
    actions |= kPing;
  }
  // A pong invites writes, which EFA takes only from an address that we have inserted.
  const bool answers = phase_ == Phase::up || (phase_ == Phase::probing && !is_held);
  if (answers && unanswered_ && unanswered_->from == peers_epoch_ &&
      unanswered_->to == own_epoch_) {
    unanswered_.reset();
    actions |= kPong;
  }
  return actions;
}

// Pings test only the data endpoints.
void RailHealth::hear(uint64_t now_ms) {
  if (express_stuck_) return;
  heard_at_ms_ = now_ms;
  answered_at_ping_.reset();
  missed_rounds_ = 0;
}

RailHealth::Actions RailHealth::tick(const Sight& sight) {
  if (phase_ == Phase::draining) {
    idle_ticks_ = sight.writes_ended ? 0 : idle_ticks_ + 1;
    return idle_ticks_ >= timing_.drain_ticks() && own_ == Own::open ? kFence : Actions{};
  }
  const bool is_stalled = sight.now_ms - sight.waiting_since_ms >= timing_.round_ms;
  if (phase_ == Phase::probing) return is_held_ ? 0 : probe(sight, is_stalled);
  if (phase_ != Phase::up) return 0;

  if (sight.express_stuck && is_stalled && !express_stuck_) answered_at_ping_.reset();
  express_stuck_ = sight.express_stuck && is_stalled;
  if (sight.data_moved) hear(sight.now_ms);
  if (!is_stalled) {
    hear(std::max(heard_at_ms_, sight.waiting_since_ms));
    return 0;
  }
  const bool is_overdue =
      timing_.peer_timeout_ms != 0 && sight.now_ms >= heard_at_ms_ + timing_.peer_timeout_ms;
  return is_overdue && !timing_.failover ? kLose : probe(sight, true);
}

// A paused peer answers on no rail, and a busy one answers late. So only a round in which it
// answered a later ping than this rail's says anything about the rail.
RailHealth::Actions RailHealth::probe(const Sight& sight, bool is_stalled) {
  uint64_t pause_ms = timing_.round_ms;
  if (is_down_ && (sight.has_rail || !is_stalled))
    pause_ms = std::clamp((sight.now_ms - heard_at_ms_) / 4, pause_ms, kSlowestProbeMs);
  if (sight.now_ms < pinged_at_ms_ + pause_ms) return 0;
  pinged_at_ms_ = sight.now_ms;

  const auto before = std::exchange(answered_at_ping_, sight.answered_ms);
  if (!before) unanswered_since_ms_ = sight.now_ms;
  const bool may_be_queued = unanswered_since_ms_ > sight.cleared_before_ms;
  if (may_be_queued) missed_rounds_ = 0;
  const bool is_missed = before && *before != sight.answered_ms && !may_be_queued &&
                         sight.answered_ms >= unanswered_since_ms_ && sight.has_rail;
  if (!timing_.failover || !is_missed || ++missed_rounds_ < timing_.rounds_to_lose_rail)
    return kPing;
  if (phase_ == Phase::up) return failed();
  return kPing | (std::exchange(is_down_, true) ? Actions{} : kWarn);
}

}  // namespace weft::control
