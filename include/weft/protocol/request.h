// Requests, and the rings in which a comm keeps them.
#pragma once

#include <cstdint>
#include <utility>

#include "weft/base/pool.h"
#include "weft/memory/cache.h"
#include "weft/stats/records.h"

namespace weft::protocol {

class End;
using stats::Direction;

// A buffer that has passed validation. An empty one is the flush buffer.
struct Buffer {
  char* data;
  uint32_t bytes;
  const memory::Handle* handle;
};

// What isend, irecv and iflush give NCCL, until test reports it done or its comm closes. A grouped
// receive is a chain of them, one for each buffer. A protocol derives its own.
struct Request {
  // Added to `pending` when the comm fails, so that a late completion cannot turn an error into a
  // success.
  static constexpr uint32_t kFailed = 1 << 30;

  // These stay as they are while it is in a ring.
  End* comm = nullptr;
  Request* successor = nullptr;
  uint16_t place = 0;
  Direction direction = Direction::send;

  uint8_t holds = 0;        // NCCL's, and any of the protocol's; it is free with none
  bool has_extras = false;  // a group or an event
  bool follows = false;     // in a group
  uint32_t pending = 0;     // events that must still happen
  int size = 0;             // as test will report it
  uint64_t since_ms = 0;
  const memory::Handle* handle = nullptr;
  Request* next_in_group = nullptr;
  void* event = nullptr;  // a profiler's
};

// A ring that has grown once holds the 8 requests that NCCL keeps outstanding.
inline constexpr uint32_t kFirstRing = 4, kRingGrowth = 3;

// A worker's requests of one kind. It keeps enough for what NCCL has outstanding on every comm, and
// for any one comm to reach its limit.
class RequestSource {
 public:
  virtual void count_rings(int change, uint32_t limit) = 0;
  virtual Request& lend() = 0;
  virtual void take_back(Request& request) = 0;

 protected:
  ~RequestSource() = default;
};

template <class T>
class RequestPool final : public RequestSource {
 public:
  template <class Owner>
  explicit RequestPool(Owner& owner) : pool_(owner) {}

  void count_rings(int change, uint32_t limit) override {
    pool_.reserve(limit + (rings_ + change) * kFirstRing * kRingGrowth);
    rings_ += change;
  }
  T& lend() override { return pool_.take(); }
  void take_back(Request& request) override { pool_.give(static_cast<T&>(request)); }

 private:
  Pool<T> pool_;
  size_t rings_ = 0;
};

// Requests are taken in turn, passing over any that is still held, so one that waits holds up no
// other. The ring starts small, to stay in the cache, and grows when it is crowded.
class RequestRing {
 public:
  // It can have one more than `most_held`.
  RequestRing(End& comm, RequestSource& source, Direction direction, uint32_t most_held);
  RequestRing(const RequestRing&) = delete;
  RequestRing& operator=(const RequestRing&) = delete;
  ~RequestRing();

  // The one that is taken next is always free. These give the one to come after it: whether or not
  // it is free, or else null, or else another.
  Request& following() const { return *next_->successor; }
  Request* plain_following() const {
    return next_->successor->holds == 0 ? next_->successor : nullptr;
  }
  Request* find_following() {
    Request* const following = plain_following();
    return following ? following : make_room();
  }
  Request& take(Request& following) {
    next_->holds = 1;
    return *std::exchange(next_, &following);
  }

  Request& next() const { return *next_; }
  uint32_t size() const { return last_->place + 1; }
  template <class Visit>
  void for_each(Visit visit) const {
    Request* request = last_;
    do {
      visit(*(request = request->successor));
    } while (request != last_);
  }

 private:
  Request* make_room();
  void grow(uint32_t size);

  Request* next_ = nullptr;
  Request* last_ = nullptr;
  End& comm_;
  RequestSource& source_;
  const Direction direction_;
  const uint32_t limit_;
};

}  // namespace weft::protocol
