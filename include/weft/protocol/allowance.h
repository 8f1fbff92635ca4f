#pragma once

#include <algorithm>
#include <cstdint>

namespace weft::protocol {

// How many receive buffers a worker's peers may fill at once. Receives can stay idle for ever, so a
// part is kept for those whose sender has asked: they finish, and so nobody waits on an idle comm.
class Allowance {
 public:
  explicit Allowance(uint32_t size) : reserve_(std::max(size / 8, 1U)), spare_(size - reserve_) {}

  bool has_spare(uint32_t count) const { return spare_ >= static_cast<int32_t>(count); }
  bool has_any() const { return spare_ + reserve_ > 0; }
  void take(uint32_t count) { spare_ -= static_cast<int32_t>(count); }
  void give(uint32_t count) { spare_ += static_cast<int32_t>(count); }

 private:
  const int32_t reserve_;
  int32_t spare_;  // negative while the reserve is in use
};

}  // namespace weft::protocol
