// Numbers that are easy to confuse.
#pragma once

#include <bit>
#include <cstdint>

#include "weft/base/limits.h"

namespace weft {

// It reads as its number, but neither a number nor another kind of id will pass for it.
template <class Tag, class Number = uint32_t>
class Id {
 public:
  Id() = default;
  constexpr explicit Id(Number number) : number_(number) {}
  constexpr operator Number() const { return number_; }

 private:
  Number number_;
};

using RailId = Id<struct RailTag>;

class RailSet {
 public:
  constexpr RailSet(uint32_t bits = 0) : bits_(bits) {}
  static constexpr RailSet first(uint32_t count) { return {(1U << count) - 1}; }

  uint32_t bits() const { return bits_; }
  bool empty() const { return bits_ == 0; }
  bool has_several() const { return (bits_ & (bits_ - 1)) != 0; }
  bool has(RailId rail) const { return bits_ >> rail & 1; }
  void set(RailId rail, bool member = true) { bits_ = (bits_ & ~(1 << rail)) | member << rail; }
  void operator|=(RailSet other) { bits_ |= other.bits_; }
  RailSet operator&(RailSet other) const { return {bits_ & other.bits_}; }
  bool operator==(const RailSet&) const = default;

  // The next member, round the circle. The set is not empty.
  RailId after(RailId rail) const {
    return RailId((rail + 1 + std::countr_zero((bits_ | bits_ << kMaxRails) >> (rail + 1))) %
                  kMaxRails);
  }

  // It is its own iterator.
  RailSet begin() const { return *this; }
  static RailSet end() { return {}; }
  RailId operator*() const { return RailId(__builtin_ctz(bits_)); }
  void operator++() { bits_ &= bits_ - 1; }

 private:
  uint32_t bits_;
};

}  // namespace weft
