#pragma once

#include <array>
#include <compare>
#include <cstdint>

namespace weft::fabric {

// An endpoint's name. Bytes past `size` are zero, and size 0 means no endpoint.
struct Address {
  uint8_t size = 0;
  std::array<uint8_t, 63> bytes{};

  bool well_formed() const { return size < bytes.size() && bytes[size] == 0; }
  auto operator<=>(const Address&) const = default;
};

}  // namespace weft::fabric
