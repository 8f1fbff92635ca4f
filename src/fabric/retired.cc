#include "weft/fabric/retired.h"

#include <algorithm>
#include <cstring>
#include <map>

#include "weft/base/clock.h"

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
  addresses_.emplace_back(address, monotonic_ms());
}

bool Retired::has(const Address& address, size_t identity_bytes) {
  constexpr uint64_t kYoungMs = 10'000;
  const std::lock_guard lock(mutex_);
  while (
      addresses_.size() > kMostAddresses ||
      (addresses_.size() > kFewAddresses && monotonic_ms() > addresses_.front().second + kYoungMs))
    addresses_.pop_front();
  return std::ranges::any_of(addresses_, [&](const auto& old) {
    return std::memcmp(old.first.bytes.data(), address.bytes.data(), identity_bytes) == 0;
  });
}

uint64_t Retired::latest_address_at_ms() {
  const std::lock_guard lock(mutex_);
  return addresses_.empty() ? 0 : addresses_.back().second;
}

}  // namespace weft::fabric
