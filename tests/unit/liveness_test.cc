#include "weft/control/liveness.h"

#include <utility>

#include "tests/support/catch.h"

namespace weft::control::liveness_test {
namespace {

using enum Liveness::Phase;
using enum Liveness::Verdict;
using Phase = Liveness::Phase;
using Sight = Liveness::Sight;
using Verdict = Liveness::Verdict;

constexpr uint64_t kStartMs = 100'000, kRoundMs = 500, kEndMs = 600'000;

Timing with_timeout(int64_t seconds) {
  Settings settings;
  settings.peer_timeout_s = seconds;
  return {settings, false};
}

// What lasts from the start.
enum Condition : unsigned {
  kWaits = 1,
  kNotInUse = 2,
  kClosedComms = 4,
  kDataMoves = 8,
  kNoRail = 16,
  kSendsFail = 32,
  kAnswers = 64
};

Sight sight_of(unsigned conditions, uint64_t elapsed_ms) {
  return {.now_ms = kStartMs + elapsed_ms,
          .waiting_since_ms = kStartMs + (conditions & kWaits ? 0 : elapsed_ms),
          .in_use = !(conditions & kNotInUse),
          .has_closed_comms = (conditions & kClosedComms) != 0,
          .data_moved = (conditions & kDataMoves) != 0,
          .has_rail = !(conditions & kNoRail),
          .unreachable = (conditions & kSendsFail) != 0};
}

TEST_CASE("A peer is probed at the pace of its phase, and given up only for good reason") {
  struct Row {
    unsigned conditions;
    int64_t timeout_s;
    Phase phase;
    uint64_t ping_every_ms;
    Verdict verdict = none;
    uint64_t after_ms = kEndMs;
  };
  for (const Row& row : {
           Row{0, 60, working, 0},
           Row{kNoRail | kSendsFail, 60, working, 0},
           Row{kWaits, 60, stalled, kRoundMs, silent, 60'000},
           Row{kWaits, 2, stalled, kRoundMs, silent, 2000},
           Row{kWaits, 0, stalled, kRoundMs},
           Row{kWaits | kAnswers, 60, stalled, kRoundMs},
           Row{kWaits | kAnswers, 2, stalled, kRoundMs},
           Row{kWaits | kDataMoves, 60, stalled, kRoundMs},
           Row{kWaits | kSendsFail, 60, stalled, kRoundMs, unreachable, 1500},
           Row{kWaits | kSendsFail, 0, stalled, kRoundMs, unreachable, 1500},
           Row{kWaits | kSendsFail | kDataMoves, 60, stalled, kRoundMs},
           Row{kWaits | kNoRail | kAnswers, 60, stalled, kRoundMs, no_rail, 4500},
           Row{kWaits | kNoRail, 60, stalled, kRoundMs, silent, 60'000},  // it may be paused
           Row{kNotInUse, 60, unused, 10'000, abandoned, 120'000},
           Row{kNotInUse, 0, unused, 10'000},
           Row{kNotInUse | kAnswers, 60, unused, 10'000},
           Row{kNotInUse | kSendsFail, 60, unused, 0, unreachable, kTickMs},
           Row{kClosedComms, 60, unused, 10'000},  // others are open, and may be idle for ever
           Row{kClosedComms | kSendsFail, 60, unused, 10'000},
       }) {
    CAPTURE(row.conditions, row.timeout_s);
    const Timing timing = with_timeout(row.timeout_s);
    Liveness liveness(timing, kStartMs);
    Verdict verdict = none;
    uint64_t elapsed_ms = 0, pinged_at_ms = 0, off_beat = 0;
    while (verdict == none && elapsed_ms < kEndMs) {
      verdict = liveness.tick(sight_of(row.conditions, elapsed_ms += kTickMs));
      if (verdict != ping) continue;
      verdict = none;
      off_beat += elapsed_ms - std::exchange(pinged_at_ms, elapsed_ms) != row.ping_every_ms;
      if (row.conditions & kAnswers) liveness.hear_message(kStartMs + elapsed_ms);
    }
    CHECK(liveness.phase() == row.phase);
    CHECK(verdict == row.verdict);
    CHECK(elapsed_ms == row.after_ms);
    CHECK(off_beat == 0);
    if (row.ping_every_ms != 0) CHECK(elapsed_ms - pinged_at_ms <= row.ping_every_ms);
  }
}

TEST_CASE("Even the shortest timeout leaves time for three probes") {
  const Timing timing = with_timeout(1);
  Liveness liveness(timing, kStartMs);
  int pings = 0;
  for (uint64_t elapsed_ms = kTickMs; elapsed_ms < 1000; elapsed_ms += kTickMs)
    pings += liveness.tick(sight_of(kWaits, elapsed_ms)) == ping ? 1 : 0;
  CHECK(pings >= 3);
  CHECK(liveness.tick(sight_of(kWaits, 1000)) == silent);
}

TEST_CASE("Silence counts from the last message, or from when it began to matter") {
  struct Row {
    unsigned conditions;
    int64_t message_at_ms;  // from when the conditions begin
    Verdict verdict;
    int64_t after_ms;
  };
  for (const Row& row : {
           Row{kWaits, -90'000, silent, 60'000},
           Row{kWaits, 0, silent, 60'000},
           Row{kWaits, 59'900, silent, 119'900},
           Row{kWaits | kSendsFail, -90'000, unreachable, 1500},
           Row{kWaits | kSendsFail, 1400, unreachable, 2900},
           Row{kNotInUse, -90'000, abandoned, 120'000},
           Row{kNotInUse, 0, abandoned, 120'000},
           Row{kNotInUse, 119'900, abandoned, 239'900},
       }) {
    CAPTURE(row.conditions, row.message_at_ms);
    const Timing timing = with_timeout(60);
    Liveness liveness(timing, 0);
    Verdict verdict = none;
    int64_t elapsed_ms = -int64_t{kStartMs};
    while (verdict <= ping && std::cmp_less(elapsed_ms, kEndMs)) {
      elapsed_ms += kTickMs;
      if (elapsed_ms == row.message_at_ms) liveness.hear_message(kStartMs + elapsed_ms);
      verdict = liveness.tick(sight_of(elapsed_ms > 0 ? row.conditions : 0, elapsed_ms));
    }
    CHECK(verdict == row.verdict);
    CHECK(elapsed_ms == row.after_ms);
  }
}

TEST_CASE("Liveness goes from any phase to the one that a tick finds") {
  const auto rows = {std::pair{0U, working},
                     {kWaits, stalled},
                     {kWaits | kClosedComms, stalled},
                     {kClosedComms, unused},
                     {kNotInUse, unused}};
  const Timing timing = with_timeout(60);
  for (const auto& before : rows) {
    for (const auto& after : rows) {
      CAPTURE(before.first, after.first);
      Liveness liveness(timing, kStartMs);
      liveness.tick(sight_of(before.first, kRoundMs));
      CHECK(liveness.phase() == before.second);
      liveness.tick(sight_of(after.first, kRoundMs + kTickMs));
      CHECK(liveness.phase() == after.second);
    }
  }
}

TEST_CASE("With failover, only an idle wait is excused, and only by a rail's answers") {
  const bool a_rail_answers = GENERATE(false, true);
  const bool owes_writes = GENERATE(false, true);
  CAPTURE(a_rail_answers, owes_writes);
  const Timing timing(Settings{}, true);
  Liveness liveness(timing, kStartMs);
  Verdict verdict = none;
  uint64_t elapsed_ms = 0;
  while (verdict <= ping && elapsed_ms < kEndMs) {
    if (elapsed_ms % 50'000 == 0) liveness.hear_message(kStartMs + elapsed_ms);
    if (elapsed_ms % 50'000 == 0 && a_rail_answers) liveness.hear_rail();
    Sight sight = sight_of(kWaits, elapsed_ms += kTickMs);
    sight.owes_writes = owes_writes;
    verdict = liveness.tick(sight);
  }
  const bool is_excused = a_rail_answers && !owes_writes;
  CHECK((verdict == stuck) == !is_excused);
  CHECK(elapsed_ms == (is_excused ? kEndMs : 61'000));
}

TEST_CASE("Short spells without a rail do not add up") {
  const unsigned between = GENERATE(0U, unsigned{kWaits});
  const Timing timing = with_timeout(60);
  Liveness liveness(timing, kStartMs);
  for (uint64_t round = 1; round < 40; ++round) {
    CAPTURE(between, round);
    liveness.hear_message(kStartMs + round * kRoundMs);
    const unsigned conditions = round % 8 == 0 ? between : kWaits | kNoRail;
    CHECK(liveness.tick(sight_of(conditions, round * kRoundMs)) <= ping);
  }
}

TEST_CASE("Failing over is hopeless only while no data moves") {
  const Timing timing = with_timeout(60);
  Liveness liveness(timing, kStartMs);
  const auto tries = [&] {
    int count = 0;
    while (count < 100 && !liveness.is_hopeless()) ++count;
    return count;
  };
  CHECK(tries() == 16);
  liveness.hear_message(kStartMs);
  liveness.tick(sight_of(kWaits, kTickMs));
  CHECK(tries() == 0);
  liveness.tick(sight_of(kWaits | kDataMoves, 2 * kTickMs));
  CHECK(tries() == 16);
}

TEST_CASE("A peer that has timed out did not answer lately") {
  const int64_t timeout_s = GENERATE(1, 2, 60);
  CAPTURE(timeout_s);
  const Timing timing = with_timeout(timeout_s);
  Liveness liveness(timing, 0);
  liveness.hear_message(kStartMs);
  CHECK(liveness.answered_lately(kStartMs + 2 * timing.round_ms));
  CHECK_FALSE(liveness.answered_lately(kStartMs + timing.peer_timeout_ms));
}

}  // namespace
}  // namespace weft::control::liveness_test
