#pragma once

#include "weft/engine/worker.h"
#include "weft/protocol/request.h"

namespace weft::protocol {

// What both ends of a two-sided comm have, whatever the protocol: requests, and checks of NCCL's
// buffers.
//
// Each of NCCL's calls has two paths. The plain one is a protocol's own: it takes the lock, finds
// that nothing is unusual, posts and unlocks. Anything else leaves it, still under the lock and
// with nothing changed, for the general one, which can do everything.
class End : public engine::Comm {
 public:
  // Polls, unless another comm has since this one last did: a sweep over many shares one poll.
  [[gnu::always_inline]] void poll_in_place() {
    engine::Worker& worker = worker_;
    if (polls_seen_ == worker.polls()) worker.progress();
    polls_seen_ = worker.polls();
    if (watches_ != 0) [[unlikely]]
      read_memory();
  }
  void poll();
  void release(Request& request) {
    --request.holds;
    --open_;
  }
  // For the exception being handled. A bad argument is found before anything has changed.
  // Anything else may have left a request half made.
  Status abandon() noexcept;

  void for_each_handle_in_use(
      const std::function<void(const memory::Handle&)>& visit) const override;
  std::optional<engine::Wait> longest_wait() const override;
  uint32_t requests_to_scan() const override { return open_ == 0 ? 0 : requests_.size(); }

  // For nccl/profiler.h.
  int32_t calls_until_profiled = 0;
  uint8_t events_declined = 0;

 protected:
  End(engine::Peer& peer, wire::CommId id, engine::Habits habits, RequestSource& source,
      Direction direction, uint32_t most_held);

  bool is_plain(const void* data, size_t bytes, const memory::Handle* handle) const {
    return bytes - 1 < largest_plain_ && is_ours(data, bytes, handle);
  }
  void allow_plain_calls(bool allowed) {
    largest_plain_ = allowed && !fault_ && established_ ? max_message_bytes_ : 0;
  }
  Status finish_plain_call() {
    worker_.lock.unlock();
    return Status::ok;
  }
  Buffer checked(void* data, size_t bytes, const memory::Handle* handle) const {
    if (bytes == 0 || !is_ours(data, bytes, handle)) [[unlikely]]
      return checked_closely(data, bytes, handle);
    return {static_cast<char*>(data), static_cast<uint32_t>(bytes), handle};
  }

  template <class T>
  T& begin_request(RequestRing& ring, Request& following, const memory::Handle* handle,
                   uint32_t pending) {
    Request& request = ring.take(following);
    request.pending = pending;
    request.since_ms = worker_.now_ms();
    request.handle = handle;
    ++open_;
    is_refused_ = false;
    return static_cast<T&>(request);
  }

  // Tries twice, with a poll between, and unlocks. A null request means "try again".
  template <class Try>
  Status call_generally(Direction direction, uint64_t bytes, void** request, Try attempt) noexcept {
    const std::lock_guard lock(worker_.lock, std::adopt_lock);
    *request = nullptr;  // always written: it may hold a stale pointer
    try {
      if ((*request = attempt())) return Status::ok;
      if (!fault_) poll();
      if ((*request = attempt())) return Status::ok;
      note_refusal(bytes);
      return status(direction);
    } catch (...) {
      return abandon();
    }
  }
  void note_refusal(uint64_t bytes) {
    if (!std::exchange(is_refused_, true)) first_refused_ms_ = worker_.now_ms();
    last_refused_ms_ = worker_.now_ms();
    refused_bytes_ = bytes;
  }

  void too_long(uint64_t bytes, uint64_t room);  // 0 bytes if unknown
  void on_failure() noexcept override;
  void on_tick() override;

  virtual void read_memory() {}  // while `watches_` is not 0
  // Says what a request lacks, and its size. Null is a call that keeps being refused.
  virtual void describe(const Request* request, engine::Wait& wait) const = 0;
  virtual const RequestRing* other_requests() const { return nullptr; }

  uint32_t open_ = 0;  // requests that NCCL holds
  uint32_t watches_ = 0;
  bool is_refused_ = false;
  RequestRing requests_;
  const uint32_t max_message_bytes_;
  const Buffer empty_buffer_;

 private:
  bool is_ours(const void* data, size_t bytes, const memory::Handle* handle) const {
    return handle && handle->owner == static_cast<const Comm*>(this) && handle->holds(data, bytes);
  }
  Buffer checked_closely(void* data, size_t bytes, const memory::Handle* handle) const;
  template <class Visit>
  void for_each_unfinished(Visit visit) const;

  size_t largest_plain_ = 0;  // bytes; 0 closes the plain paths
  uint32_t polls_seen_ = 0;
  uint64_t refused_bytes_ = 0;
  uint64_t first_refused_ms_ = 0;
  uint64_t last_refused_ms_ = 0;
};

}  // namespace weft::protocol
