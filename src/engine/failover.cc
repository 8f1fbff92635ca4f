// Which rails reach a session's peer. After a fence no rail is trusted: each comes up when the peer
// answers a probe on it, and that is also how a failed one returns.
#include <algorithm>
#include <utility>

#include "weft/base/log.h"
#include "weft/base/text.h"
#include "weft/engine/comm.h"
#include "weft/engine/session.h"
#include "weft/engine/worker.h"

namespace weft::engine {
namespace {

using wire::Hello;
using wire::Probe;

// Rounds of probes in which the peer answered, but not on the rail in question. A healthy rail can
// miss three: the answers from before a pause can straddle two, and those after it one more.
constexpr uint32_t kRoundsToLoseRail = 4;
constexpr uint32_t kRoundsToGiveUp = 8;  // with no rail up at all

constexpr uint32_t kMostFruitlessFences = 16;
constexpr uint64_t kFirstBackoffMs = 1000;
constexpr uint64_t kLongestBackoffMs = 60'000;
constexpr uint64_t kSlowestProbeMs = 8000;

std::string describe(const fabric::Failure& failure) {
  return failure.error == FI_ECANCELED ? "the connection was lost (" + failure.text + ")"
                                       : failure.text;
}

}  // namespace

SharedFault Session::link_failed(uint32_t rail, const fabric::Failure& failure) {
  ++errors_;
  last_error_ = describe(failure);
  if (!failover_)
    lose_peer(rail, last_error_);
  else if (fruitless_fences_ >= kMostFruitlessFences)
    lose_peer(rail, "every attempt to fail over ended with: " + last_error_);
  if (doom_) return doom_;

  if (cause_ == Hello::kOtherCause) {
    suspect_ = cause_ = rail;
    ++fruitless_fences_;
  }
  worker_.ask_for_fence();
  return nullptr;
}

void Session::message_failed(PortId port, const fabric::Failure& failure) {
  if (left_) return condemn(network_fault(port.rail, describe(failure)));
  if (port.control_only) {
    links_[port.rail].control_failed = true;
    last_error_ = describe(failure);
  } else if (!failover_ || up_ >> port.rail & 1) {
    link_failed(port.rail, failure);
  } else if ((port.rail == suspect_ || port.rail == peers_suspect_) && !doom_) {
    declare_down(port.rail, describe(failure));
  }
}

void Session::forget_data_paths() {
  if (cause_ >= kMaxRails) suspect_ = Hello::kOtherCause;
  peers_suspect_ = Hello::kOtherCause;
  synchronised_ = false;
  up_ = 0;
  for (Link& link : links_) {
    link.data = link.messages[0].path = {};
    link.pinged = link.owes_pong = false;
    link.missed_rounds = 0;
  }
  for_each_comm([](Comm& comm) { comm.fenced(); });
}

// The peer's own fence also fails our writes. The suspect is guilty only if that fence came second,
// or was for the same rail.
void Session::resynchronise(const Hello& hello) {
  if (!std::exchange(synchronised_, true)) {
    if (suspect_ < kMaxRails && (hello.cause == Hello::kFollowingYou || hello.cause == suspect_))
      declare_down(suspect_, last_error_);
    else if (hello.cause < rails_)
      peers_suspect_ = hello.cause;  // a failed probe will confirm either end's
  }
  for (uint32_t rail = 0; rail < rails_; ++rail) {
    if (std::exchange(links_[rail].owes_pong, false)) probe({rail, false}, Probe::pong);
    if (!(up_ >> rail & 1) && worker_.now_ms() >= links_[rail].retry_at_ms) ping_link(rail);
  }
}

void Session::ping_link(uint32_t rail) {
  links_[rail].pinged = true;
  probe({rail, false}, Probe::ping);
}

void Session::raise(uint32_t rail) {
  Link& link = links_[rail];
  if (!synchronised_ || !link.data.endpoint || up_ >> rail & 1) return;
  const bool first = up_ == 0;
  up_ |= 1 << rail;
  barren_rounds_ = link.missed_rounds = 0;
  link.pinged = false;
  link.retry_at_ms = 0;
  if (suspect_ == rail) suspect_ = Hello::kOtherCause;
  if (peers_suspect_ == rail) peers_suspect_ = Hello::kOtherCause;
  if (std::exchange(link.declared_down, false)) {
    link.changed_at_ms = worker_.now_ms();
    if (worker_.domains().forget_lost(rail))
      log::info(format("Rail %u (NIC %s) to %s is back in use.", rail, worker_.nic(rail).c_str(),
                       peer_host_.c_str()));
  }
  if (first) for_each_comm([](Comm& comm) { comm.resume(); });
}

void Session::declare_down(uint32_t rail, const std::string& why) {
  Link& link = links_[rail];
  if (std::exchange(link.declared_down, true)) return;
  const uint64_t now_ms = worker_.now_ms();
  const bool flapping = now_ms < link.changed_at_ms + kLongestBackoffMs;
  link.backoff_ms =
      std::clamp(flapping ? 2 * link.backoff_ms : 0, kFirstBackoffMs, kLongestBackoffMs);
  link.changed_at_ms = now_ms;
  link.retry_at_ms = now_ms + link.backoff_ms;
  ++link.failovers;
  if (worker_.domains().note_lost(rail))
    log::warn(format(
        "Rail %u (NIC %s) between %s and %s (pid %u) failed: %s. Traffic continues on the other "
        "rails, and this one is tried again.",
        rail, worker_.nic(rail).c_str(), worker_.configuration().host.c_str(), peer_host_.c_str(),
        peer_pid_, why.c_str()));
}

void Session::repeat_messages() {
  const uint64_t now_ms = worker_.now_ms();
  if (std::exchange(owes_acknowledgement_, false))
    for (uint32_t rail = 0; rail < rails_; ++rail) probe(control_port(rail), Probe::pong);
  if (outbox_.empty() || now_ms < std::max(outbox_moved_at_ms_, repeated_at_ms_) + round_ms())
    return;
  repeated_at_ms_ = now_ms;
  for (Link& link : links_) link.next_to_send = outbox_.first();
  pump();
}

// A paused peer answers on no rail, so only a round with some answer says anything about one.
void Session::judge_round() {
  if (!std::exchange(answered_, false) || !synchronised_) return;
  for (uint32_t rail = 0; rail < rails_; ++rail) {
    Link& link = links_[rail];
    if (!std::exchange(link.pinged, false)) continue;
    if (up_ == 0 || ++link.missed_rounds < kRoundsToLoseRail) continue;
    const fabric::Failure silence{FI_ETIMEDOUT, "no answer, while other endpoints answer"};
    declare_down(rail, silence.text);
    if (up_ >> rail & 1) link_failed(rail, silence);
  }
  if (up_ == 0) ++barren_rounds_;
}

void Session::probe_rails(bool stalled) {
  const uint64_t now_ms = worker_.now_ms();
  const bool in_use = std::exchange(active_, false) || stalled;
  const auto undecided = [&](uint32_t rail) {
    const Link& link = links_[rail];
    return synchronised_ && !(up_ >> rail & 1) &&
           (in_use || !link.declared_down || now_ms >= link.retry_at_ms);
  };
  bool needed = stalled;
  for (uint32_t rail = 0; rail < rails_; ++rail) needed |= undecided(rail);
  if (!needed) return;

  round_at_ms_ = now_ms;
  judge_round();
  if (!stalled) barren_rounds_ = 0;
  if (barren_rounds_ >= kRoundsToGiveUp)
    condemn(network_fault(0, "no rail is left that carries data to the peer"));
  if (doom_) return;

  for (uint32_t rail = 0; rail < rails_; ++rail) {
    Link& link = links_[rail];
    ping_peer(rail);
    if (up_ >> rail & 1) {
      if (stalled) ping_link(rail);
    } else if (undecided(rail) && (now_ms >= link.retry_at_ms || up_ == 0)) {
      if (link.declared_down)
        link.retry_at_ms = now_ms + std::min((now_ms - link.changed_at_ms) / 4, kSlowestProbeMs);
      ping_link(rail);
    }
  }
}

}  // namespace weft::engine
