#include "weft/engine/setups.h"

#include <map>
#include <mutex>
#include <vector>

#include "weft/base/clock.h"
#include "weft/base/log.h"
#include "weft/base/mark.h"

namespace weft::engine::setups {
namespace {

constexpr uint64_t kGraceMs = 3000;  // in which another thread may take over

struct Entry {
  Setup setup;
  std::weak_ptr<const void> thread;  // that called last
  std::optional<uint64_t> abandoned_at_ms;
};

struct Table {
  std::mutex mutex;
  std::map<Key, Entry> entries;
};

Table& table() {
  static auto& instance = *new Table;  // other threads may outlive static destructors
  return instance;
}

const std::shared_ptr<const void>& this_thread() {
  thread_local const std::shared_ptr<const void> life = std::make_shared<char>();
  return life;
}

bool same(const std::weak_ptr<const void>& a, const std::weak_ptr<const void>& b) {
  return !a.owner_before(b) && !b.owner_before(a);
}

// Returns whether there was any.
template <class Predicate>
bool close_if(Predicate is_over) {
  std::vector<Setup> over;
  std::unique_lock lock(table().mutex);
  for (auto entry = table().entries.begin(); entry != table().entries.end();) {
    if (is_over(entry->second)) {
      over.push_back(entry->second.setup);
      entry = table().entries.erase(entry);
    } else {
      ++entry;
    }
  }
  lock.unlock();
  for (const Setup& setup : over) {
    try {
      setup.close(setup.object);
    } catch (const std::exception& error) {
      log::warn(std::string("cannot close an abandoned listener or connect: ") + error.what());
    }
  }
  return !over.empty();
}

}  // namespace

std::optional<Setup> take(const Key& key) {
  const std::lock_guard lock(table().mutex);
  const auto node = table().entries.extract(key);
  return node ? std::optional(node.mapped().setup) : std::nullopt;
}

bool put(const Key& key, Setup setup) {
  const std::lock_guard lock(table().mutex);
  return table().entries.emplace(key, Entry{std::move(setup), this_thread(), {}}).second;
}

void close_those_of(const std::weak_ptr<const void>& communicator) {
  close_if([&](const Entry& entry) {
    return same(entry.setup.communicator, communicator) &&
           (entry.thread.expired() || same(entry.thread, this_thread()));
  });
}

void close_abandoned() {
  const uint64_t now_ms = monotonic_ms();
  const auto is_over = [&](Entry& entry) {
    if (!entry.thread.expired() || !entry.setup.communicator.expired()) return false;
    if (!entry.abandoned_at_ms) entry.abandoned_at_ms = now_ms;
    return now_ms >= *entry.abandoned_at_ms + kGraceMs;
  };
  if (close_if(is_over)) mark("abandoned-setup-closed");
}

}  // namespace weft::engine::setups
