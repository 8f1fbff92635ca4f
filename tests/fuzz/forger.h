// A peer that lies, with correct checksums. It starts from what has really been sent, so that its
// sessions, comms and epochs are known ones.
#pragma once

#include "tests/fuzz/input.h"
#include "weft/engine/messages.h"

namespace weft::fuzz {

class Forger {
 public:
  explicit Forger(Input& input) : input_(input) {}

  void send_message();
  void alter_packet();  // a message, a grant or CQ data, in flight
  void announce_write(uint32_t scramble, size_t usual_bytes);

 private:
  size_t pick(size_t choices) { return input_.pick(choices); }
  wire::Message invent();
  wire::Message invent_doubts(wire::CommId comm);
  void alter_grant(std::string& payload);

  Input& input_;
};

}  // namespace weft::fuzz
