#pragma once

#include <cstdint>
#include <mutex>
#include <vector>

#include "weft/base/ids.h"

namespace weft::engine {

using ReceiverId = Id<struct ReceiverTag>;

// The numbers by which tags and CQ data name a device's receivers. They are unique across workers,
// because tcp matches tags across a whole domain. Any thread may call it.
class ReceiverNumbers {
 public:
  ReceiverNumbers();

  ReceiverId take();
  // A peer may still use a tainted number, so those come back only when no other is left.
  void give(ReceiverId number, bool tainted) noexcept;

  // A number XOR this is small. It differs from an earlier process's, which had the same address.
  uint32_t scramble() const { return scramble_; }

 private:
  const uint32_t scramble_;
  std::mutex mutex_;
  uint32_t made_ = 0;
  std::vector<uint16_t> free_, tainted_;
};

}  // namespace weft::engine
