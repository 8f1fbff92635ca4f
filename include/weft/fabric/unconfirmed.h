// What a path must remember on a socket provider.
#pragma once

#include <cstdint>
#include <optional>

namespace weft::fabric {

// On sockets a completion only means "in the socket", and a process that exits takes that with it,
// but for what the peer's window is sure to have taken. This bounds the sum that is reported done
// without the peer's word. The stream is ordered, so one confirmation covers all before it.
class Unconfirmed {
 public:
  // Counts a message, and says whether it should ask for a confirmation.
  bool add(uint64_t bytes) { return (left_ -= static_cast<int64_t>(bytes + kHeaderBytes)) < 0; }

  // `operation` carries the latest message, and asks for a confirmation.
  void await(const void* operation) {
    if (awaited_) return;
    awaited_ = operation;
    covered_ = kMostBytes - left_;
  }

  void completed(const void* operation) {
    if (operation != awaited_) [[likely]]
      return;
    awaited_ = nullptr;
    left_ += covered_;
  }

 private:
  static constexpr uint32_t kHeaderBytes = 64;
  static constexpr int64_t kMostBytes = 32 << 10;

  int64_t left_ = kMostBytes;
  int64_t covered_ = 0;
  const void* awaited_ = nullptr;
};

struct SocketPath {
  Unconfirmed unconfirmed;
  bool has_worked = false;  // the provider has taken a message
  bool is_refused = false;  // and has refused every post since the last that it took
  std::optional<uint64_t> refused_at_ms;
};

}  // namespace weft::fabric
