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
    auto operator<=>(const Key&) const = default;
  };
  static constexpr size_t kKeys = 4096, kAddresses = 16;

  static Retired& of(const std::string& nic);

  void add(const Key& key);
  bool overlaps(const Key& wanted);
  void add(const Address& address);
  bool has(const Address& address, size_t identity_bytes);

 private:
  std::mutex mutex_;
  std::set<Key> keys_;
  std::deque<std::set<Key>::iterator> keys_by_age_;
  std::deque<Address> addresses_;
};

}  // namespace weft::fabric
