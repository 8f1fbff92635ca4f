#pragma once

#include <cstdint>
#include <deque>
#include <mutex>
#include <set>
#include <string>

#include "weft/fabric/address.h"

namespace weft::fabric {

// The latest keys and endpoints of one NIC that a straggler may still be aimed at. They outlast its
// domains, as the NIC's numbering does. Any thread may call it.
class Retired {
 public:
  struct Key {
    uint64_t key;
    uintptr_t begin, end;
    auto operator<=>(const Key&) const = default;  // NOLINT(modernize-use-nullptr): its "< 0"
  };
  static constexpr size_t kKeys = 4096;
  // The last few addresses are kept for good, and more while they are young.
  static constexpr size_t kFewAddresses = 16, kMostAddresses = 128;

  static Retired& of(const std::string& nic);

  void add(const Key& key);
  bool overlaps(const Key& wanted);
  void add(const Address& address);
  bool has(const Address& address, size_t identity_bytes);
  uint64_t latest_address_at_ms();  // 0 if there is none

 private:
  std::mutex mutex_;
  std::set<Key> keys_;
  std::deque<std::set<Key>::iterator> keys_by_age_;
  std::deque<std::pair<Address, uint64_t>> addresses_;  // and when each was added
};

}  // namespace weft::fabric
