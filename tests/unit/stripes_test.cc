#include "weft/protocol/rdma/stripes.h"

#include <set>

#include "tests/unit/seeded.h"

namespace weft::rdma {
namespace {

std::array<uint64_t, kMaxRails> shares_of(const StripePlan& plan) {
  std::array<uint64_t, kMaxRails> shares{};
  for (uint32_t i = 0; i < plan.count; ++i)
    shares.at(plan.stripes[i].rail) += plan.stripes[i].bytes;
  return shares;
}

TEST_CASE_METHOD(Seeded, "Stripes tile their message within every limit") {
  CAPTURE(seed_);
  std::set<uint32_t> counts;
  for (int round = 0; round < 100'000; ++round) {
    const uint64_t least = 128 + any_size(31), most = 128 + any_size(34);
    const StripeLimits limits(least, most);
    const uint32_t largest = limits.max_message_bytes();
    const uint32_t bytes = round % 2 ? largest - any_size(31) % largest : any_size(31) % largest;
    RailLoad load{static_cast<uint32_t>(1 + below(15)), {}, static_cast<uint32_t>(bits())};
    for (uint64_t& backlog : load.backlog) backlog = below(2) ? any_size(36) : 0;

    const StripePlan plan = plan_stripes(bytes, load, limits);
    EXPECT(plan.count >= 1 && plan.count <= 8);
    EXPECT(plan.count == 1 || bytes > limits.whole_bytes);
    counts.insert(plan.count);
    uint64_t covered = 0;
    for (uint32_t i = 0; i < plan.count; ++i) {
      const auto stripe = plan.stripes[i];
      EXPECT(stripe.offset == covered && stripe.offset % 128 == 0);
      EXPECT(stripe.bytes <= most && (stripe.bytes != 0 || bytes == 0));
      EXPECT(load.usable >> stripe.rail & 1);
      covered += stripe.bytes;
    }
    EXPECT(covered == bytes);

    // Rounding leaves the last rail up to 128 bytes for each of the others.
    const auto shares = shares_of(plan);
    for (int rail = 0; rail < kMaxRails; ++rail) {
      if (shares[rail] == 0) continue;
      EXPECT(shares[rail] == bytes || shares[rail] >= least);
      for (int other = 0; other < kMaxRails; ++other)
        EXPECT(!(load.usable >> other & 1) || load.backlog[other] >= load.backlog[rail] ||
               shares[rail] <= shares[other] + 128 * kMaxRails);
    }
  }
  CHECK(counts.size() >= 7);
}

TEST_CASE("Stripes level the rails' backlogs") {
  constexpr uint64_t kMiB = 1 << 20;
  const StripeLimits limits(128 << 10, 1 << 30);
  using Shares = std::array<uint64_t, kMaxRails>;
  const auto shares = [&](uint32_t bytes, const RailLoad& load) {
    return shares_of(plan_stripes(bytes, load, limits));
  };
  CHECK(shares(8 * kMiB, {0b1111, {}, 0}) == Shares{2 * kMiB, 2 * kMiB, 2 * kMiB, 2 * kMiB});
  CHECK(shares(7 * kMiB, {0b1111, {0, kMiB}, 0}) == Shares{2 * kMiB, kMiB, 2 * kMiB, 2 * kMiB});
  CHECK(shares(3 * kMiB, {0b1111, {0, 9 * kMiB}, 0}) == Shares{kMiB, 0, kMiB, kMiB});
  CHECK(shares(2 * kMiB, {0b1010, {}, 0}) == Shares{0, kMiB, 0, kMiB});
  for (uint32_t turn = 0; turn < kMaxRails; ++turn)
    CHECK(shares(100, {0b1111, {}, turn})[turn] == 100);
}

TEST_CASE("A slow rail gets less, and its full share once it has recovered") {
  constexpr uint32_t kMiB = 1 << 20;
  const StripeLimits limits(16 << 10, 1 << 30);
  Speedometer speedometer;
  uint32_t now = UINT32_MAX - 1000;
  // Rail 2 takes `slowdown` times as long as the others. Returns its part of the last message.
  const auto part_after = [&](uint32_t messages, uint32_t slowdown, uint32_t depth = 2) {
    uint64_t part = 0;
    for (uint32_t turn = 0; turn < messages; ++turn, now += 10'000) {
      const auto plan = plan_stripes(kMiB, {0b1111, {}, turn, speedometer.speeds(0b1111)}, limits);
      for (uint32_t i = 0; i < plan.count; ++i) {
        const auto [offset, bytes, rail] = plan.stripes[i];
        const uint32_t polls = bytes / 1024 * (rail == 2 ? slowdown : 1);
        for (uint32_t place = 1; place <= depth; ++place)
          speedometer.finished(rail, bytes, now, now + place * polls);
      }
      part = shares_of(plan)[2];
    }
    return part;
  };
  CHECK(part_after(50, 1) == kMiB / 4);
  const uint64_t slow_part = part_after(50, 4);
  CHECK((slow_part > kMiB / 14 && slow_part < kMiB / 9));
  CHECK(part_after(50, 1) == kMiB / 4);
  CHECK(part_after(50, 4, 1) == kMiB / 4);  // with no queue, that could be latency
}

}  // namespace
}  // namespace weft::rdma
