// Properties of the parts that need no fabric. WEFT_TEST_FIRST_SEED chooses other random cases.
#include <rdma/fabric.h>

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <random>
#include <set>

#include "tests/support/catch.h"
#include "weft/base/error.h"
#include "weft/control/channel.h"
#include "weft/memory/interval_tree.h"
#include "weft/memory/rights.h"
#include "weft/protocol/rdma/stripes.h"

namespace weft {
namespace {

using memory::Interval;
using rdma::Immediate;

// An assertion of Catch2's costs microseconds even when it holds, which is too much for a loop.
#define EXPECT(condition) \
  if (!(condition)) FAIL("in case " << round << ", this is false: " #condition)

// A test's fixture. Its seed is printed with any failure.
class Seeded {
 protected:
  uint64_t bits() { return engine_(); }
  uint64_t below(uint64_t end) { return bits() % end; }
  // Below 2^most_bits, with every order of magnitude as likely as any other.
  uint64_t any_size(int most_bits) { return below(uint64_t{1} << below(most_bits + 1)); }

  template <class Object>
  void fill(Object& object) {
    std::generate_n(reinterpret_cast<uint8_t*>(&object), sizeof object, [&] { return bits(); });
  }

  const char* const chosen_ = std::getenv("WEFT_TEST_FIRST_SEED");
  const uint64_t seed_ = chosen_ ? std::strtoull(chosen_, nullptr, 0) : 1;
  std::mt19937_64 engine_{seed_};
};

// The interval tree.

TEST_CASE_METHOD(Seeded, "The interval tree agrees with a linear search") {
  CAPTURE(seed_);
  std::vector<Interval> intervals(100);
  std::set<const Interval*> present;
  memory::IntervalTree tree;
  int hits = 0;
  constexpr int kRounds = 20'000;
  for (int round = 0; round < kRounds; ++round) {
    Interval& toggled = intervals[below(intervals.size())];
    if (present.erase(&toggled)) {
      tree.erase(toggled);
    } else {
      toggled.begin = below(500);
      toggled.end = toggled.begin + 1 + any_size(7);
      tree.insert(toggled);
      present.insert(&toggled);
    }

    const uintptr_t begin = below(500), end = begin + 1 + any_size(6);
    const auto holds = [&](const Interval* any) { return any->begin <= begin && end <= any->end; };
    const Interval* found = tree.find_containing(begin, end);
    EXPECT(found ? present.contains(found) && holds(found)
                 : std::none_of(present.begin(), present.end(), holds));
    hits += found != nullptr;
  }
  CHECK(hits > kRounds / 10);
  CHECK(hits < kRounds * 9 / 10);
}

int depth_of(const Interval* tree) {
  return tree ? 1 + std::max(depth_of(tree->left), depth_of(tree->right)) : 0;
}

TEST_CASE("The interval tree stays shallow for sorted and identical intervals") {
  const intptr_t step = GENERATE(4096, -4096, 0);
  CAPTURE(step);
  constexpr int kDeepest = 3 * 17;  // a random tree's depth tends to 3 log2(n) from below
  std::vector<Interval> intervals(100'000);
  memory::IntervalTree tree;
  uintptr_t begin = 1 << 30;
  for (Interval& interval : intervals) {
    interval.begin = begin += step;
    interval.end = begin + 4096;
    tree.insert(interval);
  }
  const auto depth_from = [&](auto first) {
    const auto lower = [](const Interval& a, const Interval& b) { return a.priority < b.priority; };
    return depth_of(&*std::max_element(first, intervals.end(), lower));
  };
  CHECK(depth_from(intervals.begin()) >= 17);
  CHECK(depth_from(intervals.begin()) <= kDeepest);

  const auto middle = intervals.begin() + std::ssize(intervals) / 2;
  std::for_each(intervals.begin(), middle, [&](Interval& interval) { tree.erase(interval); });
  CHECK(depth_from(middle) <= kDeepest);
  std::for_each(middle, intervals.end(), [&](Interval& interval) { tree.erase(interval); });
  CHECK(tree.find_containing(begin, begin + 1) == nullptr);
}

// Stripes.

std::array<uint64_t, kMaxRails> shares_of(const rdma::StripePlan& plan) {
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
    const rdma::StripeLimits limits(least, most);
    const uint32_t largest = limits.max_message_bytes();
    const uint32_t bytes = round % 2 ? largest - any_size(31) % largest : any_size(31) % largest;
    rdma::RailLoad load{static_cast<uint32_t>(1 + below(15)), {}, static_cast<uint32_t>(bits())};
    for (uint64_t& backlog : load.backlog) backlog = below(2) ? any_size(36) : 0;

    const rdma::StripePlan plan = rdma::plan_stripes(bytes, load, limits);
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
  const rdma::StripeLimits limits(128 << 10, 1 << 30);
  using Shares = std::array<uint64_t, kMaxRails>;
  const auto shares = [&](uint32_t bytes, const rdma::RailLoad& load) {
    return shares_of(rdma::plan_stripes(bytes, load, limits));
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
  const rdma::StripeLimits limits(16 << 10, 1 << 30);
  rdma::Speedometer speedometer;
  uint32_t now = UINT32_MAX - 1000;
  // Rail 2 takes `slowdown` times as long as the others. Returns its part of the last message.
  const auto part_after = [&](uint32_t messages, uint32_t slowdown, uint32_t depth = 2) {
    uint64_t part = 0;
    for (uint32_t turn = 0; turn < messages; ++turn, now += 10'000) {
      const auto plan =
          rdma::plan_stripes(kMiB, {0b1111, {}, turn, speedometer.speeds(0b1111)}, limits);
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

// Grants and immediates.

TEST_CASE_METHOD(Seeded, "An immediate gives back what it was made of") {
  CAPTURE(seed_);
  for (uint32_t round = 0; round < 1 << 15; ++round) {  // every value of the other fields
    const uint32_t receiver = round % 3 == 0 ? kMaxReceivers - 1 : below(kMaxReceivers);
    const uint32_t low = round % 8, middle = round / 8 % 8, high = round / 64;
    const auto stripe = Immediate::stripe_of(receiver, high % rdma::kSlots, low, middle + 1);
    EXPECT(!stripe.is_eager() && stripe.receiver() == receiver);
    EXPECT(stripe.slot() == high % rdma::kSlots && stripe.stripe() == low);
    EXPECT(stripe.stripes() == middle + 1);
    const auto eager = Immediate::eager_of(receiver, low, middle, high);
    EXPECT(eager.is_eager() && eager.receiver() == receiver);
    EXPECT(eager.cell() == low && eager.number() == middle && eager.index() == high);
  }
  CHECK(Immediate::stripe_of(0x1234, 0xff, 0, 8).bits == 0x71fe1234);
  CHECK(Immediate::eager_of(0x1234, 7, 0, 511).bits == 0xff8f1234);
}

TEST_CASE_METHOD(Seeded, "No torn mix of two grants passes for a grant") {
  CAPTURE(seed_);
  using Bytes = std::array<uint8_t, sizeof(rdma::Grant)>;
  int torn = 0;
  for (int round = 0; round < 600; ++round) {
    // The entry's last lap was nothing, an unrelated grant, or one for the very same buffer.
    rdma::Grant before{}, after{};
    fill(after);
    if (round % 3 == 1) fill(before);
    if (round % 3 == 2) {
      before = after;
      before.sequence -= rdma::kMailboxEntries;
      --before.use;
    }
    if (round % 3 != 0) before.check = before.expected_check();
    after.check = after.expected_check();
    const auto old_bytes = std::bit_cast<Bytes>(before), new_bytes = std::bit_cast<Bytes>(after);

    std::vector<uint64_t> masks;  // of the bytes that have landed
    for (size_t i = 0; i < sizeof(Bytes); ++i) {
      const uint64_t bit = uint64_t{1} << i;
      masks.insert(masks.end(), {bit, ~bit, bit - 1, ~(bit - 1), bits(), bits() | bits()});
    }
    for (const uint64_t mask : masks) {
      Bytes mixed;
      for (size_t i = 0; i < mixed.size(); ++i)
        mixed[i] = (mask >> i & 1 ? new_bytes : old_bytes)[i];
      if (mixed == old_bytes || mixed == new_bytes) continue;
      const auto grant = std::bit_cast<rdma::Grant>(mixed);
      EXPECT(grant.check != grant.expected_check());
      ++torn;
    }
  }
  CHECK(torn > 100'000);
  CHECK(rdma::Grant{}.expected_check() != 0);  // a new mailbox holds no grant
}

// The handle.

TEST_CASE_METHOD(Seeded, "A handle carries four EFA addresses, and notices damage") {
  CAPTURE(seed_);
  for (int round = 0; round < 1000; ++round) {
    wire::Handle handle;
    handle.protocol = below(2) ? Protocol::rdma : Protocol::sendrecv;
    handle.failover = below(2);
    fill(handle.fabric);
    fill(handle.worker);
    fill(handle.listener);
    fill(handle.pid);
    handle.host = "ip-172-31-100-200.us-east-2.compute.internal";
    // A link-local GID made from a MAC address, a queue pair's number, a qkey, and padding.
    for (int rail = 0; rail < kMaxRails; ++rail) {
      fabric::Address address{32, {0xfe, 0x80}};
      address.bytes[11] = 0xff;
      address.bytes[12] = 0xfe;
      for (const int at : {8, 9, 10, 13, 14, 15, 16, 17, 20, 21, 22, 23}) fill(address.bytes[at]);
      handle.addresses.push_back(address);
    }

    std::array<uint8_t, wire::Handle::kSize> bytes;
    handle.encode(bytes.data());
    const auto read = wire::Handle::decode(bytes.data());
    EXPECT(read.protocol == handle.protocol && read.failover == handle.failover);
    EXPECT(read.fabric == handle.fabric && read.worker == handle.worker);
    EXPECT(read.listener == handle.listener && read.pid == handle.pid);
    EXPECT(read.addresses == handle.addresses);
    EXPECT(read.host.size() >= 24 && handle.host.starts_with(read.host));

    bytes[round % bytes.size()] ^= 1 << below(8);
    REQUIRE_THROWS_AS(wire::Handle::decode(bytes.data()), Error);
  }
}

TEST_CASE_METHOD(Seeded, "A handle keeps the first of any addresses") {
  CAPTURE(seed_);
  std::set<size_t> counts;
  for (int round = 0; round < 2000; ++round) {
    wire::Handle handle;
    handle.addresses.resize(kMaxRails);
    for (fabric::Address& address : handle.addresses) {
      address.size = 1 + below(address.bytes.size() - 1);
      std::generate_n(address.bytes.begin(), address.size, [&] { return below(2) ? bits() : 0; });
      if (round % 2) std::generate_n(address.bytes.begin(), address.size, [&] { return bits(); });
    }
    std::array<uint8_t, wire::Handle::kSize> bytes;
    handle.encode(bytes.data());
    const auto kept = wire::Handle::decode(bytes.data()).addresses;
    EXPECT(std::equal(kept.begin(), kept.end(), handle.addresses.begin()));
    counts.insert(kept.size());
  }
  CHECK(counts == std::set<size_t>{1, 2, 3, 4});
}

// The order of control messages.

TEST_CASE_METHOD(Seeded, "Messages arrive once and in order over rails that lose and repeat them") {
  CAPTURE(seed_);
  constexpr uint32_t kMessages = 120;
  static_assert(wire::kFirstSequence + kMessages < kMessages, "the numbers must wrap");
  std::vector<uint32_t> all(kMessages);
  std::iota(all.begin(), all.end(), 0);

  for (int round = 0; round < 30; ++round) {
    engine::Outbox outbox;
    engine::Inbox inbox;
    std::array<uint32_t, 2> cursors{wire::kFirstSequence, wire::kFirstSequence};
    std::vector<wire::Message> in_flight;
    std::vector<uint32_t> delivered, acknowledgements{inbox.expected()};
    uint32_t pushed = 0;
    for (int step = 0; pushed < kMessages || !outbox.empty(); ++step) {
      EXPECT(step < 100'000);
      const uint64_t action = below(32);
      if (action < 4) {
        if (pushed < kMessages) outbox.push(wire::Message::of(wire::Reject{pushed++}));
      } else if (action < 14) {
        if (const auto* message = outbox.next(cursors[below(2)])) in_flight.push_back(*message);
      } else if (action < 28 && !in_flight.empty()) {
        std::swap(in_flight[below(in_flight.size())], in_flight.back());
        if (below(4) != 0)
          inbox.receive(in_flight.back(), [&](const wire::Message& message) {
            delivered.push_back(message.as<wire::Reject>().comm);
          });
        if (below(4) != 0) in_flight.pop_back();
        acknowledgements.push_back(inbox.expected());
      } else if (action == 31) {
        cursors.fill(outbox.first());
      } else {
        outbox.forget_before(acknowledgements.rbegin()[any_size(8) % acknowledgements.size()]);
      }
    }
    for (const auto& late : in_flight) inbox.receive(late, [](const auto&) { FAIL("a repeat"); });
    REQUIRE(delivered == all);
  }
}

// Access rights.

TEST_CASE("Each use of memory has exactly the rights it needs") {
  using memory::Use;
  constexpr uint64_t kTarget = FI_REMOTE_WRITE, kFlushed = FI_REMOTE_READ;
  struct Row {
    Use use;
    uint64_t rdma_host, rdma_gpu, sendrecv_host, sendrecv_gpu;
  };
  for (const Row& row : {
           Row{Use::send, FI_WRITE, FI_WRITE, FI_SEND, FI_SEND},
           Row{Use::receive, kTarget, kTarget | kFlushed | FI_READ, FI_RECV, FI_RECV | kFlushed},
           Row{Use::either, FI_WRITE | kTarget, FI_WRITE | kTarget | kFlushed | FI_READ,
               FI_SEND | FI_RECV, FI_SEND | FI_RECV | kFlushed},
       }) {
    CAPTURE(row.use);
    CHECK(rights_for(row.use, Protocol::rdma, false) == row.rdma_host);
    CHECK(rights_for(row.use, Protocol::rdma, true) == row.rdma_gpu);
    CHECK(rights_for(row.use, Protocol::sendrecv, false) == row.sendrecv_host);
    CHECK(rights_for(row.use, Protocol::sendrecv, true) == row.sendrecv_gpu);
  }

  for (const Protocol protocol : {Protocol::rdma, Protocol::sendrecv}) {
    CHECK(rights_for(Use::control_out, protocol, false) == FI_SEND);
    CHECK(rights_for(Use::control_in, protocol, false) == FI_RECV);
  }
  CHECK(rights_for(Use::grant_source, Protocol::rdma, false) == FI_WRITE);
  CHECK(rights_for(Use::mailbox, Protocol::rdma, false) == FI_REMOTE_WRITE);
  CHECK(rights_for(Use::bounce, Protocol::rdma, false) == (FI_REMOTE_WRITE | FI_REMOTE_READ));
  CHECK(rights_for(Use::flush, Protocol::rdma, false) == (FI_READ | FI_WRITE | FI_REMOTE_WRITE));
  CHECK(rights_for(Use::flush, Protocol::sendrecv, false) == (FI_READ | FI_SEND | FI_RECV));
}

}  // namespace
}  // namespace weft
