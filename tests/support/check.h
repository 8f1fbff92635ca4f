// Checks for helpers and for threads, where Catch2's macros are too heavy or not allowed. They
// throw, and Catch2 reports the message as the failure of the running test.
#pragma once

#include <sched.h>

#include <chrono>
#include <cstdlib>
#include <stdexcept>
#include <string>

#include "weft/base/text.h"

namespace weft::test {

[[noreturn]] inline void fail(const std::string& what, const char* file = __builtin_FILE(),
                              int line = __builtin_LINE()) {
  throw std::runtime_error(format("%s:%d: %s", file, line, what.c_str()));
}

inline std::string variable(const char* name, const char* fallback = "") {
  const char* value = std::getenv(name);
  return value != nullptr ? value : fallback;
}

inline uint64_t number(const char* name, uint64_t fallback) {
  const std::string value = variable(name);
  return value.empty() ? fallback : std::stoull(value);
}

// Real time, whatever the plugin's clock has been made to say.
class Stopwatch {
 public:
  double seconds() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

// How long a wait may go without progress before it counts as a hang.
inline double patience_s() {
  static const double value = static_cast<double>(number("WEFT_TEST_PATIENCE", 30));
  return value;
}

// Called now and then during a long wait.
inline void (*on_stall)() = nullptr;

// Polls until `ready` holds. It yields only once the wait is long enough to suggest that another
// thread or process has the next move.
template <class Ready>
void until(const char* what, Ready ready, const char* file = __builtin_FILE(),
           int line = __builtin_LINE()) {
  const Stopwatch watch;
  for (unsigned polls = 1; !ready(); ++polls) {
    if (polls % 64 != 0) continue;
    if (watch.seconds() > patience_s()) fail(format("hung waiting for %s", what), file, line);
    if (polls % 1024 == 0 && on_stall != nullptr) on_stall();
    sched_yield();
  }
}

}  // namespace weft::test
