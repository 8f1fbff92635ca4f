// What tests put in buffers, on the host or a GPU. No payload has a byte equal to kBlank, so a
// missing byte and a stray one both show.
#pragma once

#include <cstdint>
#include <string>

#include "tests/support/plugin.h"

namespace weft::test {

constexpr unsigned char kBlank = 0xa5;

// A range of a buffer.
struct Span {
  driver::Buffer& buffer;
  size_t offset;
  size_t size;

  void write_payload(uint64_t key) const;
  void write_blank() const;

  // Each returns the position of the first wrong byte, or `size` if there is none.
  size_t match_payload(uint64_t key) const;
  size_t match_blank() const;

  bool holds_payload(uint64_t key) const { return match_payload(key) == size; }
  bool is_blank() const { return match_blank() == size; }
};

inline Span span(const Registration& memory) {
  return {memory.buffer(), memory.offset(), memory.size()};
}
inline Span span(driver::Buffer& buffer) { return {buffer, 0, buffer.size()}; }

// Sends a fresh payload from all of `source` to all of `target`, and says whether it arrived.
bool carries(const Link& link, const Registration& source, const Registration& target);

}  // namespace weft::test
