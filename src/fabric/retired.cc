#include "weft/fabric/retired.h"

#include <algorithm>
#include <map>

namespace weft::fabric {

Retired& Retired::of(const std::string& nic) {
  static std::mutex mutex;
  static auto& all = *new std::map<std::string, Retired>;  // threads may outlive static destructors
  const std::lock_guard lock(mutex);
  return all[nic];
}

void Retired::add(const Key& key) {
  const std::lock_guard lock(mutex_);
  const auto [place, is_new] = keys_.insert(key);
  if (is_new) keys_by_age_.push_back(place);
  if (keys_by_age_.size() <= kKeys) return;
  keys_.erase(keys_by_age_.front());
  keys_by_age_.pop_front();
}

bool Retired::overlaps(const Key& wanted) {
  const std::lock_guard lock(mutex_);
  return std::any_of(keys_.lower_bound({wanted.key, 0, 0}),
                     keys_.lower_bound({wanted.key, wanted.end, 0}),
                     [&](const Key& old) { return wanted.begin < old.end; });
}

void Retired::add(const Address& address) {
  const std::lock_guard lock(mutex_);
  addresses_.push_back(address);
  if (addresses_.size() > kAddresses) addresses_.pop_front();
}

bool Retired::has(const Address& address, size_t identity_bytes) {
  const std::lock_guard lock(mutex_);
  return std::ranges::any_of(addresses_, [&](const Address& old) {
    return std::equal(old.bytes.begin(), old.bytes.begin() + identity_bytes, address.bytes.begin());
  });
}

}  // namespace weft::fabric
