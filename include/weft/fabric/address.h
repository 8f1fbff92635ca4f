#pragma once

#include <array>
#include <cstdint>

namespace weft::fabric {

// An endpoint's name. Bytes past `size` are zero, and size 0 means no endpoint.
struct Address {
  uint8_t size = 0;
  std::array<uint8_t, 63> bytes{};

  bool well_formed() const { return size < bytes.size() && bytes[size] == 0; }
  bool operator==(const Address&) const = default;
  bool operator<(const Address& other) const {
    return size != other.size ? size < other.size : bytes < other.bytes;
  }
};

}  // namespace weft::fabric
