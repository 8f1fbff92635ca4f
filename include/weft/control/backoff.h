#pragma once

#include <algorithm>
#include <cstdint>

#include "weft/base/ids.h"

namespace weft::control {

// How long a NIC sits out after it has failed, whichever session or communicator saw that. While
// only the paths to one process fail, the fault may be at that end, and only they sit out.
class Backoff {
 public:
  using Suspect = Id<struct SuspectTag, uint64_t>;
  static constexpr Suspect kOwnNic{0};

  void failed(Suspect suspect, uint64_t now_ms) {
    const bool is_flapping = wait_ms_ != 0 && now_ms < until_ms_ + kLongestMs;
    suspect_ = is_flapping && suspect != suspect_ ? kOwnNic : suspect;
    if (now_ms < until_ms_) return;  // the same fault, seen again
    wait_ms_ = is_flapping ? std::min(2 * wait_ms_, kLongestMs) : kFirstMs;
    until_ms_ = now_ms + wait_ms_;
  }

  bool holds_back(Suspect peer, uint64_t now_ms) const {
    return now_ms < until_ms_ && (suspect_ == kOwnNic || suspect_ == peer);
  }

 private:
  static constexpr uint64_t kFirstMs = 1000, kLongestMs = 60'000;

  Suspect suspect_ = kOwnNic;
  uint64_t wait_ms_ = 0;
  uint64_t until_ms_ = 0;
};

}  // namespace weft::control
