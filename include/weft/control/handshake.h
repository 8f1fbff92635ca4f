// How a session begins and ends.
#pragma once

#include "weft/control/wire.h"

namespace weft::control {

class Handshake {
 public:
  enum class Phase : uint8_t {
    waiting,  // for the peer's Hello
    open,
    lost,     // we have given up on the peer, and answer no probe; it may still hear of closes
    leaving,  // we have said Gone, and only what is queued goes out
    over      // nothing more is sent
  };
  enum class Step : uint8_t { none, greet, greet_and_answer, say_gone };

  static bool is_dialler(wire::SessionId session) { return session % 2 == 0; }
  // Whether a Hello for an unknown session may begin one.
  static bool may_begin(wire::SessionId session, uint32_t sequence) {
    return sequence == wire::kFirstSequence && !is_dialler(session);
  }

  explicit Handshake(wire::SessionId session) : dials_(is_dialler(session)) {}

  Step on_hello() {
    if (phase_ != Phase::waiting) return Step::none;
    phase_ = Phase::open;
    was_greeted_ = true;
    return dials_ ? Step::greet : Step::greet_and_answer;
  }
  bool admits_connect() const { return phase_ == Phase::open && !dials_; }
  void on_gone() { phase_ = Phase::over; }

  void lose() {
    if (is_live()) phase_ = Phase::lost;
  }
  Step leave() {
    if (phase_ == Phase::leaving) return Step::none;
    phase_ = phase_ == Phase::open ? Phase::leaving : Phase::over;
    return phase_ == Phase::leaving ? Step::say_gone : Step::none;
  }

  Phase phase() const { return phase_; }
  bool dials() const { return dials_; }
  bool was_greeted() const { return was_greeted_; }
  bool is_live() const { return phase_ <= Phase::open; }
  bool may_speak() const { return phase_ <= Phase::lost; }

 private:
  const bool dials_;
  Phase phase_ = Phase::waiting;
  bool was_greeted_ = false;
};

}  // namespace weft::control
