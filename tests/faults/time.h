// Waiting in the plugin's time, which these tests move much faster than real time.
#pragma once

#include <unistd.h>

#include <algorithm>
#include <functional>
#include <vector>

#include "tests/support/probes.h"
#include "tests/support/stream.h"

namespace weft::test {

constexpr double kPromptS = 5;  // for a failure that the provider shows

inline double peer_timeout_s() { return static_cast<double>(number("OFI_NCCL_PEER_TIMEOUT", 60)); }

// The plugin notices a deadline a little after it passes.
inline double timeout_bound_s() { return peer_timeout_s() + 2; }

// How plugin time passes: `tick_ms` after each burst of polls, and a real pause in between where
// a kernel, another process or the plugin's housekeeping has to keep up.
struct Pace {
  int64_t tick_ms;
  useconds_t pause_us;
  int polls = 80;
};
constexpr Pace kInProcess{100, 0};
constexpr Pace kWithKernel{100, 500};
constexpr Pace kWithHousekeeping{1000, 20'000};

// Polls until `ready` holds and returns the plugin seconds that took, or more than `limit_s` if it
// never did. Long waits take longer strides.
inline double seconds_until(const std::function<bool()>& ready, double limit_s, Pace pace) {
  const StoppedClock stopped;
  for (int64_t passed_ms = 0;;) {
    const double passed_s = static_cast<double>(passed_ms) / 1000;
    if (passed_s > limit_s) return passed_s;
    for (int poll = 0; poll < pace.polls; ++poll) {
      if (ready()) return passed_s;
    }
    if (pace.pause_us > 0) usleep(pace.pause_us);
    const int64_t tick_ms = std::max<int64_t>(pace.tick_ms, passed_s > kPromptS ? 500 : 0);
    advance_clock(tick_ms);
    passed_ms += tick_ms;
  }
}

// Polls in real time, for a kernel or another process to deliver what is on its way.
inline void poll_for(int milliseconds, const std::function<void()>& poll) {
  for (int i = 0; i < 4 * milliseconds; ++i, usleep(250)) poll();
}

inline double seconds_to_fail(End& end, double limit_s, Pace pace = kWithKernel) {
  const auto failed = [&] {
    end.step();
    return end.failed();
  };
  return seconds_until(failed, limit_s, pace);
}

inline double seconds_to_fail(Attempt& attempt, double limit_s, Pace pace = kWithKernel) {
  return seconds_until([&] { return attempt.poll() && attempt.status() != Status::ok; }, limit_s,
                       pace);
}

template <class Waiter>
bool survives(Waiter& waiter, double seconds, Pace pace) {
  return seconds_to_fail(waiter, seconds, pace) > seconds;
}

}  // namespace weft::test
