#pragma once

#include <sched.h>

#include <atomic>

namespace weft {

// For a lock that one thread takes millions of times a second, and others seldom.
class SpinLock {
 public:
  void lock() {
    if (taken_.exchange(true, std::memory_order_acquire)) [[unlikely]]
      wait();
  }
  bool try_lock() { return !taken_.exchange(true, std::memory_order_acquire); }
  void unlock() { taken_.store(false, std::memory_order_release); }

 private:
  [[gnu::noinline]] void wait() {
    constexpr int kSpinsBeforeYield = 200;
    for (int spins = 0; taken_.load(std::memory_order_relaxed) || !try_lock(); ++spins)
      if (spins >= kSpinsBeforeYield) sched_yield();
  }

  std::atomic<bool> taken_{false};
};

}  // namespace weft
