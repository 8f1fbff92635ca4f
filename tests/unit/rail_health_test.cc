#include "weft/control/rail_health.h"

#include "tests/support/catch.h"

namespace weft::control::rail_health_test {
namespace {

using enum RailHealth::Phase;
using Actions = RailHealth::Actions;
using Phase = RailHealth::Phase;
using wire::Epoch;

// clang 14 crashes on "using enum" for these.
constexpr Actions kLose = RailHealth::kLose, kBlame = RailHealth::kBlame, kWarn = RailHealth::kWarn,
                  kAsk = RailHealth::kAsk, kFence = RailHealth::kFence,
                  kRepair = RailHealth::kRepair, kDisconnect = RailHealth::kDisconnect,
                  kConnect = RailHealth::kConnect, kPing = RailHealth::kPing,
                  kPong = RailHealth::kPong, kReturn = RailHealth::kReturn;

constexpr Epoch kOurs{7}, kTheirs{UINT32_MAX};
constexpr RailId kRail{0};
constexpr int kOld = -1, kFuture = 1;
constexpr uint64_t kStartMs = 100'000, kNeverMs = 200'000;

Timing timing_of(bool failover, double rail_timeout_s = 3, int64_t peer_timeout_s = 60) {
  Settings settings;
  settings.rail_timeout_s = rail_timeout_s;
  settings.peer_timeout_s = peer_timeout_s;
  return {settings, failover};
}

// The phases, told apart by what else matters.
enum State { kWeClosed, kTheyClosed, kHeld, kProbing, kUp, kLeaving, kAsking, kDraining };
constexpr std::array kStates{kWeClosed, kTheyClosed, kHeld,   kProbing,
                             kUp,       kLeaving,    kAsking, kDraining};
constexpr std::array kPhases{apart, apart, probing, probing, up, leaving, asking, draining};

// As in the engine, advance follows every event. Epochs count from the first of each end.
struct Link {
  explicit Link(State state, const Timing& chosen = timing_of(true))
      : timing(chosen), is_held(state == kHeld) {
    health.opened(kOurs);
    health.on_news(kTheirs, state != kTheyClosed);
    after(0);
    if (state >= kUp) pong();
    if (state == kWeClosed || state == kLeaving) closing();
    if (state == kWeClosed) closed();
    if (state == kAsking) failed();
    if (state == kDraining) news(0, false);
    REQUIRE(health.phase() == kPhases[state]);
  }

  static Epoch ours(int age) { return Epoch(kOurs + age); }
  static Epoch theirs(int age) { return Epoch(kTheirs + age); }

  Actions after(Actions actions) { return actions | health.advance(is_held, is_writing, now_ms); }
  Actions news(int age, bool is_open) {
    took_news = health.on_news(theirs(age), is_open);
    return after(0);
  }
  Actions fence(int age = 0) { return after(health.on_fence(ours(age))); }
  Actions ping(int our_age = 0, int their_age = 0) {
    health.on_ping({kRail, theirs(their_age), ours(our_age)});
    return after(0);
  }
  Actions pong(int our_age = 0, int their_age = 0) {
    return after(health.on_pong({kRail, ours(our_age), theirs(their_age)}, now_ms));
  }
  Actions failed() { return after(health.failed()); }
  Actions closing() { return health.closing(), after(0); }
  Actions closed() { return after(health.closed()); }
  Actions opened(int age) { return health.opened(ours(age)), after(0); }
  Actions writes_end() { return is_writing = false, after(0); }
  Actions release() { return is_held = false, after(0); }

  const Timing timing;
  RailHealth health{timing};
  bool is_held, is_writing = true, took_news = false;
  uint64_t now_ms = kStartMs;
};

struct Row {
  State state;
  Actions actions;
  Phase next;
};

// In a state that has no row, the event must do nothing.
template <class Event>
void check_table(Event event, const std::vector<Row>& rows) {
  for (const State state : kStates) {
    const auto found = std::ranges::find(rows, state, &Row::state);
    const Row row = found != rows.end() ? *found : Row{state, 0, kPhases[state]};
    CAPTURE(state);
    Link link(state);
    CHECK(event(link) == row.actions);
    CHECK(link.health.phase() == row.next);
  }
}

// Messages.

TEST_CASE("A rail ignores a message about an old or a future epoch") {
  const int age = GENERATE(kOld, kFuture);
  CAPTURE(age);
  check_table([&](Link& link) { return link.fence(age); }, {});
  check_table([&](Link& link) { return link.ping(age, 0); }, {});
  check_table([&](Link& link) { return link.ping(0, age); }, {});
  check_table([&](Link& link) { return link.pong(age, 0); }, {});
  check_table([&](Link& link) { return link.pong(0, age); }, {});
  check_table([&](Link& link) { return link.news(age, false); }, {});
  check_table([&](Link& link) { return link.news(1 + age, true); }, {});
}

TEST_CASE("A peer's epochs close and open strictly in turn") {
  for (const State state : kStates) {
    for (const int age : {-1, 0, 1, 2}) {
      for (const bool opens : {false, true}) {
        CAPTURE(state, age, opens);
        const bool is_closed = state == kTheyClosed || state == kDraining;
        Link link(state);
        link.news(age, opens);
        CHECK(link.took_news == (opens == is_closed && age == (opens ? 1 : 0)));
        CHECK(link.health.peers_epoch() == Link::theirs(link.took_news ? age : 0));
        CHECK(link.health.own_epoch() == kOurs);
      }
    }
  }
}

TEST_CASE("A peer's close always leads to a repair, once our writes have ended") {
  const bool says_gone = GENERATE(false, true);
  const auto close = [&](Link& link) {
    return says_gone ? (link.health.on_gone(), link.after(0)) : link.news(0, false);
  };
  std::vector<Row> while_writing, afterwards;
  for (const State state : kStates) {
    if (state == kTheyClosed) continue;
    while_writing.push_back({state, 0, draining});
    afterwards.push_back({state, kRepair | kDisconnect, apart});
  }
  check_table(close, while_writing);
  check_table([&](Link& link) { return close(link), link.writes_end(); }, afterwards);
  check_table([](Link& link) { return link.writes_end(); },
              {{kDraining, kRepair | kDisconnect, apart}});
}

TEST_CASE("A rail is probed once both ends are open and nothing is in doubt") {
  check_table([](Link& link) { return link.news(1, true); },
              {{kTheyClosed, kConnect | kPing, probing}});
  check_table(
      [](Link& link) { return link.news(1, true), link.writes_end(); },
      {{kTheyClosed, 0, probing}, {kDraining, kRepair | kDisconnect | kConnect | kPing, probing}});
  check_table([](Link& link) { return link.release(); }, {{kHeld, kPing, probing}});
}

TEST_CASE("A Fence closes our end, and asks in return if the path was in use") {
  check_table([](Link& link) { return link.fence(); },
              {
                  {kTheyClosed, kBlame | kFence, apart},
                  {kHeld, kBlame | kAsk | kFence, asking},
                  {kProbing, kBlame | kAsk | kFence, asking},
                  {kUp, kBlame | kAsk | kFence, asking},
                  {kLeaving, kBlame | kAsk | kFence, asking},
                  {kAsking, kBlame | kFence, asking},
                  {kDraining, kBlame | kFence, draining},
              });
  for (const State state : kStates) {
    CAPTURE(state);
    Link link(state);
    link.fence();
    CHECK(link.fence() == 0);
  }
}

TEST_CASE("A ping is answered only by a rail that would take writes") {
  check_table([](Link& link) { return link.ping(); },
              {{kProbing, kPong, probing}, {kUp, kPong, up}});
}

TEST_CASE("Only a pong brings a rail up") {
  check_table([](Link& link) { return link.pong(); }, {{kProbing, 0, up}});
}

TEST_CASE("A ping that came early is answered once, when it can be") {
  Link held(kHeld);
  held.ping();
  CHECK(held.release() == (kPing | kPong));
  CHECK(held.after(0) == 0);

  Link overtaken(kTheyClosed);
  overtaken.ping(0, 1);
  overtaken.ping(0, 0);
  CHECK(overtaken.news(1, true) == (kConnect | kPing | kPong));

  Link replaced(kWeClosed);
  replaced.ping();
  CHECK(replaced.opened(1) == (kConnect | kPing));
}

// Our own end.

TEST_CASE("A failed write asks the peer first, and only once") {
  check_table([](Link& link) { return link.failed(); },
              {{kUp, kAsk, asking}, {kLeaving, kAsk, asking}});
}

TEST_CASE("Our own close asks nothing of the peer, and settles no doubt") {
  check_table([](Link& link) { return link.closing(); },
              {{kHeld, 0, leaving}, {kProbing, 0, leaving}, {kUp, 0, leaving}});
  check_table([](Link& link) { return link.closing() | link.closed() | link.opened(1); },
              {
                  {kWeClosed, kDisconnect | kConnect | kPing, probing},
                  {kTheyClosed, kDisconnect, apart},
                  {kHeld, kDisconnect | kConnect, probing},
                  {kProbing, kDisconnect | kConnect | kPing, probing},
                  {kUp, kDisconnect | kConnect | kPing, probing},
                  {kLeaving, kDisconnect | kConnect | kPing, probing},
                  {kAsking, kDisconnect, asking},
                  {kDraining, kDisconnect, draining},
              });
}

TEST_CASE("No path is made to endpoints that are about to close") {
  Link link(kTheyClosed);
  link.closing();
  CHECK(link.news(1, true) == 0);
  CHECK(link.health.phase() == apart);
}

TEST_CASE("A failed path is logged, closed and brought back, each time") {
  Link link(kUp);
  link.is_writing = false;
  for (int age = 0; age < 3; ++age) {
    CAPTURE(age);
    CHECK(link.failed() == kAsk);
    CHECK(link.fence(age) == (kBlame | kFence));
    CHECK((link.closing() | link.closed()) == kDisconnect);
    CHECK(link.news(age, false) == (kRepair | kDisconnect));
    CHECK(link.opened(age + 1) == 0);
    CHECK(link.news(age + 1, true) == (kConnect | kPing));
    CHECK(link.health.is_down());
    CHECK(link.pong(age + 1, age + 1) == kReturn);
    CHECK_FALSE(link.health.is_down());
  }
}

TEST_CASE("Without failover a rail is up at once, never mends, and takes its peer with it") {
  Link link(kUp, timing_of(false));
  CHECK(link.fence() == 0);
  CHECK(link.news(0, false) == 0);
  CHECK(link.ping() == kPong);
  CHECK(link.health.phase() == up);
  CHECK(link.failed() == kLose);

  RailHealth fresh(link.timing);
  fresh.opened(kOurs);
  fresh.on_news(kTheirs, true);
  CHECK(fresh.advance(false, false, kStartMs) == kConnect);
  CHECK(fresh.phase() == up);
}

// Time.

// What lasts from the start.
enum Condition : unsigned {
  kWaits = 1,
  kOthersAnswer = 2,
  kAnswers = 4,
  kDataMoves = 8,
  kWritesEnd = 16,
  kBehindData = 32,
  kExpressStuck = 64,
  kNoRail = 128,
  kOldAnswers = 256  // to pings from before the start
};

struct Outcome {
  Actions actions = 0;  // the first that are more than a ping
  uint64_t after_ms = 0;
  int pings = 0;
};

Outcome wait(Link& link, unsigned conditions, uint64_t most_ms = kNeverMs) {
  Outcome outcome;
  while (outcome.actions == 0 && outcome.after_ms < most_ms) {
    outcome.after_ms += kTickMs;
    link.now_ms += kTickMs;
    uint64_t answered_ms = conditions & kOldAnswers ? outcome.after_ms / 4 : 0;
    if (conditions & kOthersAnswer) answered_ms = link.now_ms - kTickMs;
    const Actions actions = link.after(link.health.tick({
        .now_ms = link.now_ms,
        .waiting_since_ms = conditions & kWaits ? kStartMs : link.now_ms,
        .answered_ms = answered_ms,
        .has_rail = !(conditions & kNoRail),
        .data_moved = (conditions & kDataMoves) != 0,
        .writes_ended = (conditions & kWritesEnd) != 0,
        .express_stuck = (conditions & kExpressStuck) != 0,
        .cleared_before_ms = conditions & kBehindData ? 0 : UINT64_MAX,
    }));
    outcome.actions = actions & ~kPing;
    if (actions & kPing) ++outcome.pings;
    if (actions & kPing && conditions & kAnswers) link.pong();
  }
  return outcome;
}

TEST_CASE("Silence counts against a rail only while the peer answers elsewhere") {
  constexpr unsigned kSilent = kWaits | kOthersAnswer;
  struct Wait {
    State state;
    unsigned conditions;
    bool pings;
    Actions actions = 0;
    uint64_t after_ms = kNeverMs;
  };
  for (const Wait& row : {
           Wait{kUp, kOthersAnswer, false},
           Wait{kUp, kSilent, true, kAsk, 3000},
           Wait{kUp, kWaits, true},  // the peer is paused
           Wait{kUp, kSilent | kAnswers, true},
           Wait{kUp, kSilent | kDataMoves, true},
           Wait{kUp, kSilent | kBehindData, true},
           Wait{kUp, kSilent | kExpressStuck | kAnswers | kDataMoves, true, kAsk, 3000},
           Wait{kUp, kSilent | kExpressStuck | kBehindData, true},
           Wait{kUp, kWaits | kOldAnswers, true},  // the peer is busy
           Wait{kUp, kWaits | kExpressStuck, true},
           Wait{kProbing, kOthersAnswer, true, kWarn, 3000},
           Wait{kProbing, kWaits, true},
           Wait{kProbing, kSilent | kNoRail, true},
           Wait{kDraining, 0, false, kFence, 500},
           Wait{kDraining, kWritesEnd, false},
           Wait{kHeld, kSilent, false},
           Wait{kWeClosed, kSilent, false},
           Wait{kTheyClosed, kSilent, false},
           Wait{kLeaving, kSilent, false},
           Wait{kAsking, kSilent, false},
       }) {
    CAPTURE(row.state, row.conditions);
    Link link(row.state);
    const Outcome outcome = wait(link, row.conditions);
    CHECK(outcome.actions == row.actions);
    CHECK(outcome.after_ms == row.after_ms);
    CHECK((outcome.pings != 0) == row.pings);
  }
}

TEST_CASE("A silent rail is given up within its timeout, and not much sooner") {
  const double timeout_s = GENERATE(0.6, 1.2, 3.0, 10.0, 120.0);
  CAPTURE(timeout_s);
  Link link(kUp, timing_of(true, timeout_s));
  const Outcome outcome = wait(link, kWaits | kOthersAnswer);
  CHECK(outcome.actions == kAsk);
  CHECK(outcome.after_ms <= timeout_s * 1000);
  CHECK(outcome.after_ms >= timeout_s * 800);
  CHECK(outcome.pings >= 4);
}

TEST_CASE("With the shortest timeout a silent rail is given up well within a second") {
  Link link(kUp, timing_of(true, 0.5));
  CHECK(wait(link, kWaits | kOthersAnswer, 400).actions == 0);
  CHECK(wait(link, kWaits | kOthersAnswer, 200).actions == kAsk);
}

TEST_CASE("Short silences do not add up") {
  Link link(kUp);
  for (int silence = 0; silence < 5; ++silence) {
    CHECK(wait(link, kWaits | kOthersAnswer, 2000).actions == 0);
    link.pong();
  }
}

TEST_CASE("Each drain has the same patience, and closes only endpoints that are open") {
  Link link(kDraining);
  CHECK(wait(link, 0, 400).actions == 0);
  link.news(1, true);
  link.news(1, false);
  CHECK(wait(link, 0).after_ms == 500);
  link.closing();
  CHECK(wait(link, 0).actions == 0);
}

TEST_CASE("Without failover a silent rail has the peer's timeout") {
  Link limited(kUp, timing_of(false)), unlimited(kUp, timing_of(false, 3, 0));
  const Outcome outcome = wait(limited, kWaits | kOthersAnswer);
  CHECK(outcome.actions == kLose);
  CHECK(outcome.after_ms == 60'000);
  CHECK(wait(unlimited, kWaits | kOthersAnswer).actions == 0);
}

TEST_CASE("A rail that stays down is logged once, and probed slowly unless nothing else works") {
  Link link(kProbing);
  REQUIRE(wait(link, kOthersAnswer).actions == kWarn);
  CHECK(wait(link, kOthersAnswer).actions == 0);
  CHECK(wait(link, kWaits | kOthersAnswer).pings == kNeverMs / 8000);
  CHECK(wait(link, kWaits | kOthersAnswer | kNoRail).pings == kNeverMs / 500);
  CHECK(link.pong() == kReturn);
}

}  // namespace
}  // namespace weft::control::rail_health_test
