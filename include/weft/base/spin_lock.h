#pragma once

#include <sched.h>

#include <atomic>
#include <cstdint>
#include <mutex>

namespace weft {

// For a lock that one thread takes millions of times a second, and others seldom. Unlocking hands
// it to a waiter: on a shared core, that would otherwise run only while the poller holds it.
class SpinLock {
 public:
  void lock() {
    if (!try_lock()) [[unlikely]]
      wait();
  }
  bool try_lock() { return take(kFree); }
  void unlock() { state_.store(next_.load(std::memory_order_relaxed), std::memory_order_release); }

 private:
  enum State : uint8_t { kFree, kTaken, kHandedOver };

  bool take(State from) {
    return state_.compare_exchange_strong(from, kTaken, std::memory_order_acquire);
  }

  [[gnu::noinline]] void wait() {
    constexpr int kSpinsBeforeYield = 200;
    const std::lock_guard first_in_line(waiters_);
    next_.store(kHandedOver, std::memory_order_relaxed);
    for (int spins = 0;; ++spins) {
      const State state = state_.load(std::memory_order_relaxed);
      if (state != kTaken && take(state)) break;
      if (spins >= kSpinsBeforeYield) sched_yield();
    }
    next_.store(kFree, std::memory_order_relaxed);
  }

  std::atomic<State> state_{kFree};
  std::atomic<State> next_{kFree};  // what unlocking leaves
  std::mutex waiters_;
};

}  // namespace weft
