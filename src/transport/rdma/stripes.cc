#include "weft/transport/rdma/stripes.h"

#include <algorithm>
#include <utility>

namespace weft::rdma {
namespace {

constexpr uint64_t kLargest = uint64_t{1} << 31;

uint32_t align_down(uint64_t bytes) { return bytes / kStripeAlignment * kStripeAlignment; }

}  // namespace

StripeLimits::StripeLimits(uint64_t min_stripe_bytes, uint64_t max_write_bytes)
    : min_bytes(
          align_down(std::clamp<uint64_t>(min_stripe_bytes, 1, kLargest) + kStripeAlignment - 1)),
      max_bytes(align_down(std::clamp<uint64_t>(max_write_bytes, kStripeAlignment, kLargest))),
      whole_bytes(std::min<uint64_t>(uint64_t{2} * min_bytes - 1, max_bytes)) {}

// Each rail's share ends in at most one short write, which leaves the other stripes for full ones.
uint32_t StripeLimits::max_message_bytes() const {
  return std::min<uint64_t>(kMaxMessageBytes, uint64_t{kMaxStripes - kMaxRails} * max_bytes);
}

StripePlan plan_stripes(uint32_t bytes, const RailLoad& load, const StripeLimits& limits) {
  std::array<uint32_t, kMaxRails> rails{};  // by rising backlog
  uint32_t count = 0;
  uint64_t total = bytes;
  for (uint32_t i = 0; i < kMaxRails; ++i) {
    const uint32_t rail = (load.turn + i) % kMaxRails;
    if (!(load.usable >> rail & 1)) continue;
    uint32_t place = count++;
    for (; place > 0 && load.backlog[rails[place - 1]] > load.backlog[rail]; --place)
      rails[place] = rails[place - 1];
    rails[place] = rail;
    total += load.backlog[rail];
  }
  // Leaves out the busiest rails while their share would be too small.
  while (count > 1 && total / count < load.backlog[rails[count - 1]] + limits.min_bytes)
    total -= load.backlog[rails[--count]];

  StripePlan plan;
  uint32_t offset = 0;
  for (uint32_t i = 0; i < count; ++i) {
    const uint32_t end =
        i + 1 == count ? bytes : offset + align_down(total / count - load.backlog[rails[i]]);
    do {
      const uint32_t length = std::min(end - offset, limits.max_bytes);
      plan.stripes[plan.count++] = {offset, length, rails[i]};
      offset += length;
    } while (offset != end);
  }
  return plan;
}

}  // namespace weft::rdma
