// Preloaded, this stops CLOCK_MONOTONIC, so that a plugin's timers add nothing to an instruction
// count however slowly it runs. The tool's own time-outs use another clock.
#include <sys/syscall.h>
#include <unistd.h>

#include <ctime>

extern "C" [[gnu::visibility("default")]] int clock_gettime(clockid_t clock,
                                                            timespec* now) noexcept {
  if (clock != CLOCK_MONOTONIC) return static_cast<int>(syscall(SYS_clock_gettime, clock, now));
  *now = {1000, 0};
  return 0;
}
