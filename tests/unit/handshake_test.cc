#include "weft/control/handshake.h"

#include "tests/support/catch.h"
#include "weft/engine/messages.h"

namespace weft::control::handshake_test {
namespace {

using enum Handshake::Phase;
using enum Handshake::Step;
using Phase = Handshake::Phase;
using Step = Handshake::Step;

constexpr wire::SessionId kDialler{40}, kCallee{41};

Handshake in(Phase phase, wire::SessionId session) {
  Handshake handshake(session);
  if (phase != waiting) handshake.on_hello();
  if (phase == lost) handshake.lose();
  if (phase == leaving) handshake.leave();
  if (phase == over) handshake.on_gone();
  REQUIRE(handshake.phase() == phase);
  return handshake;
}

TEST_CASE("Only a dialler's first Hello to this worker begins a session") {
  constexpr wire::WorkerId kEarlier{6}, kOwn{7}, kLater{8};
  constexpr uint32_t kFirst = wire::kFirstSequence;
  struct Row {
    wire::SessionId session;
    uint32_t sequence;
    wire::WorkerId to;
    bool begins;
  };
  for (const Row& row : {
           Row{kCallee, kFirst, kOwn, true}, Row{kCallee, kFirst - 1, kOwn, false},
           Row{kCallee, kFirst + 1, kOwn, false}, Row{kCallee, kFirst, kEarlier, false},
           Row{kCallee, kFirst, kLater, false},
           Row{kDialler, kFirst, kOwn, false},  // the answer to a call that we have given up
       }) {
    CAPTURE(row.session, row.sequence, row.to);
    wire::Hello hello{};
    hello.to = row.to;
    auto message = wire::Message::of(hello);
    message.session = row.session;
    message.sequence = row.sequence;
    CHECK(wire::begins_session(message, kOwn) == row.begins);
    message.kind = wire::Kind::connect;
    CHECK_FALSE(wire::begins_session(message, kOwn));
  }
}

TEST_CASE("Each phase of the handshake has its answer to each event") {
  struct Row {
    Phase phase, after_hello, after_loss, after_leaving;
    Step dialler_on_hello, callee_on_hello, on_leaving;
  };
  for (const Row& row : {
           Row{waiting, open, lost, over, greet, greet_and_answer, none},
           Row{open, open, lost, leaving, none, none, say_gone},
           Row{lost, lost, lost, over, none, none, none},
           Row{leaving, leaving, leaving, leaving, none, none, none},
           Row{over, over, over, over, none, none, none},
       }) {
    for (const wire::SessionId session : {kDialler, kCallee}) {
      CAPTURE(row.phase, session);
      Handshake greeted = in(row.phase, session), given_up = greeted, left = greeted,
                told = greeted;
      CHECK(greeted.on_hello() ==
            (session == kDialler ? row.dialler_on_hello : row.callee_on_hello));
      CHECK(greeted.phase() == row.after_hello);
      given_up.lose();
      CHECK(given_up.phase() == row.after_loss);
      CHECK(left.leave() == row.on_leaving);
      CHECK(left.phase() == row.after_leaving);
      told.on_gone();
      CHECK(told.phase() == over);
    }
  }
}

TEST_CASE("Each phase of the handshake permits only so much") {
  struct Row {
    Phase phase;
    bool was_greeted, is_live, may_speak, admits_connect;
  };
  for (const Row& row : {
           Row{waiting, false, true, true, false},
           Row{open, true, true, true, true},
           Row{lost, true, false, true, false},
           Row{leaving, true, false, false, false},
           Row{over, true, false, false, false},
       }) {
    CAPTURE(row.phase);
    const Handshake callee = in(row.phase, kCallee);
    CHECK(callee.was_greeted() == row.was_greeted);
    CHECK(callee.is_live() == row.is_live);
    CHECK(callee.may_speak() == row.may_speak);
    CHECK(callee.admits_connect() == row.admits_connect);
    CHECK_FALSE(in(row.phase, kDialler).admits_connect());
  }
}

TEST_CASE("A Hello that comes too late opens nothing") {
  Handshake handshake(kDialler);
  handshake.lose();
  CHECK(handshake.on_hello() == none);
  CHECK(handshake.phase() == lost);
  CHECK_FALSE(handshake.was_greeted());
}

}  // namespace
}  // namespace weft::control::handshake_test
