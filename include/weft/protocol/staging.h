#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

namespace weft::protocol {

// Tells a receive comm's staging buffers from users' own, which NCCL labels alike. Staging is the
// first GPU registration, up to two more that adjoin it in the same allocation, and their repeats.
class Staging {
 public:
  // Counts a registration of GPU memory, and says whether it is staging. `allocation` is the
  // driver's id, or 0.
  bool add(uintptr_t begin, size_t size, uint64_t allocation) {
    if (handles_ == 0) {
      count_ = 0;
      allocation_ = allocation;
    }
    const Range range{begin, begin + size};
    const auto known = ranges_.begin() + count_;
    if (std::find(ranges_.begin(), known, range) == known) {
      const auto adjoins = [&](Range other) {
        return allocation == allocation_ && (other.end == range.begin || other.begin == range.end);
      };
      if (known == ranges_.end() || (count_ != 0 && std::none_of(ranges_.begin(), known, adjoins)))
        return false;
      ranges_[count_++] = range;
    }
    ++handles_;
    return true;
  }

  void remove() { --handles_; }  // one that was staging

 private:
  struct Range {
    uintptr_t begin, end;
    bool operator==(const Range&) const = default;
  };

  std::array<Range, 3> ranges_{};  // one for each of NCCL's protocols
  uint64_t allocation_ = 0;
  uint32_t count_ = 0;
  uint32_t handles_ = 0;
};

}  // namespace weft::protocol
