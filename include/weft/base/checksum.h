// Detects torn and foreign bytes. It is no defence against an attacker.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>

namespace weft {

constexpr uint64_t kChecksumSeed = 0x243f6a8885a308d3;
constexpr uint64_t kChecksumFactor = 0x9e3779b97f4a7c15;

// Folding the full product makes every bit of each factor reach both halves of the result.
inline uint64_t fold(uint64_t a, uint64_t b) {
  const auto product = static_cast<unsigned __int128>(a) * b;
  return static_cast<uint64_t>(product) ^ static_cast<uint64_t>(product >> 64);
}

inline uint64_t mix(uint64_t state, uint64_t word) { return fold(state ^ word, kChecksumFactor); }

inline uint64_t checksum_of_words(const char* data, size_t words) {
  uint64_t state = kChecksumSeed;
  for (const char* end = data + words * sizeof state; data != end; data += sizeof state) {
    uint64_t word = 0;
    std::memcpy(&word, data, sizeof word);
    state = mix(state, word);
  }
  return state;
}

inline uint64_t checksum(const void* data, size_t size) {
  uint64_t state = kChecksumSeed;
  for (size_t at = 0; at < size; at += sizeof(uint64_t)) {
    uint64_t word = 0;
    std::memcpy(&word, static_cast<const char*>(data) + at, std::min(sizeof word, size - at));
    state = mix(state, word);
  }
  return state;
}

}  // namespace weft
