#include "tests/unit/seeded.h"
#include "weft/protocol/rdma/format.h"

namespace weft::rdma {
namespace {

TEST_CASE_METHOD(Seeded, "An immediate gives back what it was made of") {
  CAPTURE(seed_);
  for (uint32_t round = 0; round < 1 << 15; ++round) {  // every value of the other fields
    const ReceiverId receiver(round % 3 == 0 ? kMaxReceivers - 1 : below(kMaxReceivers));
    const uint32_t low = round % 8, middle = round / 8 % 8, high = round / 64;
    const auto stripe = Immediate::stripe_of(receiver, SlotId(high % kSlots), low, middle + 1);
    EXPECT(!stripe.is_eager() && stripe.receiver() == receiver);
    EXPECT(stripe.slot() == high % kSlots && stripe.stripe() == low);
    EXPECT(stripe.stripes() == middle + 1);
    EXPECT(stripe.is_whole_message() == (low == 0 && middle == 0));
    const auto eager = Immediate::eager_of(receiver, CellId(low), TagId(middle), high);
    EXPECT(eager.is_eager() && !eager.is_whole_message() && eager.receiver() == receiver);
    EXPECT(eager.cell() == low && eager.number() == middle && eager.index() == high);
  }
  CHECK(Immediate::stripe_of(ReceiverId(0x1234), SlotId(0xff), 0, 8).bits == 0x7ff01234);
  CHECK(Immediate::eager_of(ReceiverId(0x1234), CellId(7), TagId(0), 511).bits == 0xff8f1234);
}

TEST_CASE_METHOD(Seeded, "No torn mix of two grants passes for a grant") {
  CAPTURE(seed_);
  using Bytes = std::array<uint8_t, sizeof(Grant)>;
  int torn = 0;
  for (int round = 0; round < 600; ++round) {
    // The entry's last lap was nothing, an unrelated grant, or one for the very same buffer.
    Grant before{}, after{};
    fill(after);
    const uint64_t sequence = bits(), earlier = sequence - 1 - below(kSlots);
    after.sequence = sequence;
    if (round % 3 == 1) fill(before);
    if (round % 3 == 2) before = after;
    if (round % 6 == 5) before.next = below(kSlots);
    if (round % 3 != 0) {
      before.sequence = earlier;
      before.check = before.expected_check(earlier);
    }
    after.check = after.expected_check(sequence);
    const auto old_bytes = std::bit_cast<Bytes>(before), new_bytes = std::bit_cast<Bytes>(after);

    std::vector<uint64_t> masks;  // of the bytes that have landed
    for (size_t i = 0; i < sizeof(Bytes); ++i) {
      const uint64_t bit = uint64_t{1} << i;
      masks.insert(masks.end(),
                   {bit, ~bit, bit - 1, ~(bit - 1), bits(), bits() | bits(), ~(bit | bit << 8)});
    }
    for (const uint64_t mask : masks) {
      Bytes mixed;
      for (size_t i = 0; i < mixed.size(); ++i)
        mixed[i] = (mask >> i & 1 ? new_bytes : old_bytes)[i];
      if (mixed == new_bytes) continue;
      const auto grant = std::bit_cast<Grant>(mixed);
      EXPECT(grant.sequence != after.sequence || grant.check != grant.expected_check(sequence));
      torn += mixed != old_bytes;
    }
  }
  CHECK(torn > 100'000);
}

TEST_CASE_METHOD(Seeded, "Neither a new mailbox nor an earlier comm's holds a grant") {
  CAPTURE(seed_);
  for (int round = 0; round < 1000; ++round) {
    const uint64_t sequence = bits() << 32 | (round % 2 ? wire::kFirstSequence : 0);
    EXPECT(Grant{}.expected_check(sequence) != 0);
    Grant grant{};
    fill(grant);
    grant.sequence = sequence;
    const uint64_t other_comms = sequence ^ uint64_t { 1 } << (32 + round % 32);
    EXPECT(grant.expected_check(other_comms) != grant.expected_check(sequence));
  }
}

}  // namespace
}  // namespace weft::rdma
