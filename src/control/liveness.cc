#include "weft/control/liveness.h"

#include <utility>

namespace weft::control {
namespace {

constexpr uint64_t kUnreachableMs = 1500;
constexpr uint64_t kBarrenMs = 4000;
constexpr uint64_t kUnusedProbeMs = 10'000;
constexpr uint64_t kUnusedLifeMs = 60'000;  // on top of the peer timeout
constexpr uint32_t kMostFruitlessFailures = 16;

}  // namespace

Liveness::Verdict Liveness::tick(const Sight& sight) {
  if (sight.data_moved) {
    heard_at_ms_ = rail_heard_at_ms_ = sight.now_ms;
    fruitless_failures_ = 0;
  }
  if (std::exchange(rail_answered_, false) && !sight.owes_writes) rail_heard_at_ms_ = sight.now_ms;
  if (sight.in_use) in_use_at_ms_ = sight.now_ms;
  if (sight.now_ms - sight.waiting_since_ms >= timing_.round_ms) {
    phase_ = Phase::stalled;
    return judge_stall(sight);
  }
  // Silence counts only from the moment that something began to wait.
  heard_at_ms_ = std::max(heard_at_ms_, sight.waiting_since_ms);
  rail_heard_at_ms_ = std::max(rail_heard_at_ms_, sight.waiting_since_ms);
  barren_ms_ = 0;
  phase_ = sight.in_use && !sight.has_closed_comms ? Phase::working : Phase::unused;
  return phase_ == Phase::unused ? judge_disuse(sight) : Verdict::none;
}

Liveness::Verdict Liveness::judge_stall(const Sight& sight) {
  const uint64_t silence_ms = sight.now_ms - heard_at_ms_;
  if (sight.unreachable && silence_ms >= kUnreachableMs) return Verdict::unreachable;
  if (timing_.peer_timeout_ms != 0 && silence_ms >= timing_.peer_timeout_ms) return Verdict::silent;
  // Recovery needs the peer's answers, so where only a stray message gets through it could crawl
  // on.
  if (timing_.failover && timing_.peer_timeout_ms != 0 &&
      sight.now_ms >= rail_heard_at_ms_ + timing_.peer_timeout_ms + 2 * timing_.round_ms)
    return Verdict::stuck;
  if (sight.now_ms < pinged_at_ms_ + timing_.round_ms) return Verdict::none;
  pinged_at_ms_ = sight.now_ms;
  const bool answered = std::exchange(messages_at_ping_, messages_) != messages_;
  barren_ms_ = sight.has_rail ? 0 : barren_ms_ + (answered ? timing_.round_ms : 0);
  return barren_ms_ >= kBarrenMs ? Verdict::no_rail : Verdict::ping;
}

// If the peer died without a word, nothing else would free this end, or its closed comms.
Liveness::Verdict Liveness::judge_disuse(const Sight& sight) {
  if (sight.unreachable && !sight.in_use) return Verdict::unreachable;
  if (timing_.peer_timeout_ms != 0 && sight.now_ms >= std::max(message_at_ms_, in_use_at_ms_) +
                                                          kUnusedLifeMs + timing_.peer_timeout_ms)
    return Verdict::abandoned;
  if (sight.now_ms < std::max(message_at_ms_, pinged_at_ms_) + kUnusedProbeMs) return Verdict::none;
  pinged_at_ms_ = sight.now_ms;
  return Verdict::ping;
}

bool Liveness::is_hopeless() { return ++fruitless_failures_ > kMostFruitlessFailures; }

bool Liveness::answered_lately(uint64_t now_ms) const {
  return now_ms < heard_at_ms_ + std::min(4 * timing_.round_ms, timing_.peer_timeout_ms);
}

}  // namespace weft::control
