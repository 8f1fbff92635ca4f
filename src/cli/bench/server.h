// The process that holds a plugin. A plugin reads its settings once and may crash or hang, so each
// gets a process of its own, which a rank starts, commands and watches through Session.
#pragma once

#include "cli/bench/plan.h"
#include "cli/bench/proxy.h"
#include "cli/launch/channel.h"

namespace weft::bench {

// A request is a packed list that starts with an Order. An answer is a packed list that starts with
// an error message, which is empty on success. After an error the process ends.
struct Order {
  enum class Step {
    describe,  // answers the plugin's path, name and ABI version, and a packed list for each
               // device: its name, its pointer_support, then its rails' names
    listen,    // takes each peer's rank, and answers handles for each
    connect,   // takes each peer's handles, and answers a Sample
    measure,   // answers a Sample
    settle,
    disconnect,
    quit,
  };
  Step step;
  Pattern pattern = Pattern::pingpong;
  bool leads = false;
  int device = -1;
  size_t size = 0;
  uint64_t count = 0;  // of iterations, or of links to each peer
};

// The error of a rank whose peer failed first, and so sent no handles.
constexpr const char* kPeerDidNotListen = "the peer could not listen";

using Pulses = std::array<Pulse, kMaxThreads>;

// Serves requests until told to quit. Returns the exit status.
int serve(const Plan& plan, const Contender& contender, const launch::Group& group,
          launch::Channel& channel, Pulses& pulses);

}  // namespace weft::bench
