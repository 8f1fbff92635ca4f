#include <set>

#include "tests/unit/seeded.h"
#include "weft/base/error.h"
#include "weft/control/wire.h"

namespace weft::wire {
namespace {

TEST_CASE_METHOD(Seeded, "A handle carries four EFA addresses, and notices damage") {
  CAPTURE(seed_);
  for (int round = 0; round < 1000; ++round) {
    Handle handle;
    handle.protocol = 1 + below(127);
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

    std::array<uint8_t, Handle::kSize> bytes;
    handle.encode(bytes.data());
    const auto read = Handle::decode(bytes.data());
    EXPECT(read.protocol == handle.protocol && read.failover == handle.failover);
    EXPECT(read.fabric == handle.fabric && read.worker == handle.worker);
    EXPECT(read.listener == handle.listener && read.pid == handle.pid);
    EXPECT(read.addresses == handle.addresses);
    EXPECT(read.host.size() >= 24 && handle.host.starts_with(read.host));

    bytes[round % bytes.size()] ^= 1 << below(8);
    REQUIRE_THROWS_AS(Handle::decode(bytes.data()), Error);
  }
}

TEST_CASE_METHOD(Seeded, "A handle keeps the first of any addresses") {
  CAPTURE(seed_);
  std::set<size_t> counts;
  for (int round = 0; round < 2000; ++round) {
    Handle handle;
    handle.addresses.resize(kMaxRails);
    for (fabric::Address& address : handle.addresses) {
      address.size = 1 + below(address.bytes.size() - 1);
      std::generate_n(address.bytes.begin(), address.size, [&] { return below(2) ? bits() : 0; });
      if (round % 2) std::generate_n(address.bytes.begin(), address.size, [&] { return bits(); });
    }
    std::array<uint8_t, Handle::kSize> bytes;
    handle.encode(bytes.data());
    const auto kept = Handle::decode(bytes.data()).addresses;
    EXPECT(std::equal(kept.begin(), kept.end(), handle.addresses.begin()));
    counts.insert(kept.size());
  }
  CHECK(counts == std::set<size_t>{1, 2, 3, 4});
}

}  // namespace
}  // namespace weft::wire
