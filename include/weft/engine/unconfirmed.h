#pragma once

#include <cstdint>

namespace weft::engine {

// On sockets a completion only means "in the socket", and a process that exits takes that with it,
// but for what the peer's window is sure to have taken. This bounds the sum that is reported done
// without the peer's word. The stream is ordered, so one confirmation covers all before it.
class Unconfirmed {
 public:
  // Counts a message, and says whether it should ask for a confirmation.
  bool add(uint32_t bytes) {
    constexpr uint32_t kHeaderBytes = 64;
    constexpr uint32_t kMostBytes = 32 << 10;
    posted_ += bytes + kHeaderBytes;
    return posted_ - confirmed_ > kMostBytes;
  }

  // `operation` carries the latest message, and asks for a confirmation.
  void await(const void* operation) {
    if (awaited_) return;
    awaited_ = operation;
    posted_until_awaited_ = posted_;
  }

  void completed(const void* operation) {
    if (operation != awaited_) [[likely]]
      return;
    awaited_ = nullptr;
    confirmed_ = posted_until_awaited_;
  }

 private:
  uint64_t posted_ = 0;
  uint64_t confirmed_ = 0;
  uint64_t posted_until_awaited_ = 0;
  const void* awaited_ = nullptr;
};

}  // namespace weft::engine
