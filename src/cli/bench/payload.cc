#include "cli/bench/payload.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "weft/base/text.h"

namespace weft::bench {
namespace {

constexpr uint64_t kStep = 0x9e3779b97f4a7c15;
constexpr int kReceiverGuard = 0xee;
constexpr int kSenderGuard = 0x11;  // differs, so that sending too much shows
constexpr size_t kPieceBytes = 256 << 10;

uint64_t scramble(uint64_t value) {
  value = (value ^ (value >> 31)) * 0xbf58476d1ce4e5b9;
  return value ^ (value >> 29);
}

// What belongs in `length` bytes from `start`, which count from the first slot and are multiples
// of 8. Working piece by piece keeps it in the cache, and serves GPU memory in the same way.
void generate(std::byte* piece, size_t start, size_t length, const Slots& slots, uint64_t key,
              int guard) {
  for (size_t done = 0; done < length;) {
    const size_t in_slot = (start + done) % slots.stride;
    const size_t span = std::min(length - done, slots.stride - in_slot);
    const size_t payload = std::min(span, slots.size - std::min(slots.size, in_slot));
    uint64_t state = key + (start + done) / 8 * kStep;
    for (size_t at = 0; at < payload; at += 8, state += kStep) {
      const uint64_t word = state ^ (state >> 29);
      std::memcpy(piece + done + at, &word, 8);
    }
    std::memset(piece + done + payload, guard, span - payload);
    done += span;
  }
}

template <class Visit>
void for_each_piece(const Slots& slots, size_t used, Visit visit) {
  const size_t total = used * slots.stride;
  for (size_t start = 0; start < total; start += kPieceBytes) {
    visit(start, std::min(kPieceBytes, total - start));
  }
}

std::byte* scratch(int which) {
  thread_local std::vector<std::byte> pieces(2 * kPieceBytes);
  return pieces.data() + which * kPieceBytes;
}

}  // namespace

uint64_t payload_key(int sender, int receiver, int comm, uint64_t batch) {
  uint64_t key = scramble(batch + kStep);
  for (const int part : {sender, receiver, comm}) key = scramble(key + part + kStep);
  return key;
}

void fill_messages(driver::Buffer& buffer, const Slots& slots, size_t used, uint64_t key) {
  for_each_piece(slots, used, [&](size_t start, size_t length) {
    generate(scratch(0), start, length, slots, key, kSenderGuard);
    buffer.write(Slots::kFirst + start, scratch(0), length);
  });
}

void fill_with_guard(driver::Buffer& buffer, const Slots& slots, size_t used) {
  std::memset(scratch(0), kReceiverGuard, std::min(kPieceBytes, used * slots.stride));
  for_each_piece(slots, used, [&](size_t start, size_t length) {
    buffer.write(Slots::kFirst + start, scratch(0), length);
  });
}

Verdict check_messages(const driver::Buffer& buffer, const Slots& slots, size_t used,
                       uint64_t key) {
  Verdict verdict;
  std::byte* const wanted = scratch(0);
  std::byte* const found = scratch(1);
  for_each_piece(slots, used, [&](size_t start, size_t length) {
    generate(wanted, start, length, slots, key, kReceiverGuard);
    buffer.read(Slots::kFirst + start, found, length);
    if (std::memcmp(wanted, found, length) == 0) return;
    for (size_t at = 0; at < length; ++at) {
      if (wanted[at] == found[at] || ++verdict.wrong_bytes > 1) continue;
      const size_t in_slot = (start + at) % slots.stride;
      verdict.first = format("byte %zu%s a message of %zu bytes is 0x%02x, not 0x%02x", in_slot,
                             in_slot < slots.size ? " of" : ", past the end of", slots.size,
                             static_cast<unsigned>(found[at]), static_cast<unsigned>(wanted[at]));
    }
  });
  return verdict;
}

}  // namespace weft::bench
