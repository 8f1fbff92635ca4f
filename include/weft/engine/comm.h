// What the two protocols' comms have in common: requests, registrations, failure and the flush.
#pragma once

#include <optional>
#include <utility>

#include "weft/engine/staging.h"
#include "weft/engine/worker.h"

namespace weft::engine {

// The oldest thing that a comm is waiting for.
struct Wait {
  uint64_t since_ms;
  Direction direction;
  const Request* request;  // null for a call that keeps being refused
  uint32_t requests;       // unfinished, in all
};

// What NCCL will do with a comm, as far as its calls and its ABI version tell.
struct Habits {
  memory::Use use;
  bool reads_sizes = false;    // before version 9 it goes by what test reports, so we may truncate
  bool races_handles = false;  // before version 11 it may try several handles for one comm
};

// One end of a connection. Its session owns it, and keeps it after NCCL has closed it until the
// other end has closed too or is lost: till then the peer may write to its memory and use its
// number. Used under its worker's lock.
class Comm : protected fabric::Client {
 public:
  Comm(Worker& worker, Session& session, uint32_t number, Habits habits);
  Comm(const Comm&) = delete;
  Comm& operator=(const Comm&) = delete;
  virtual ~Comm();

  Worker& worker() const { return worker_; }       // needs no lock
  memory::Use use() const { return habits_.use; }  // nor does this
  Habits habits() const { return habits_; }
  Protocol protocol() const { return protocol_; }
  Session& session() const { return session_; }
  uint32_t number() const { return number_; }

  // NCCL's calls.

  void poll() {
    worker_.progress_once_per_sweep(polls_seen_);
    if (watching_memory_ != 0) read_memory();
  }
  void release(Request& request) {
    *request.place = request.next;
    if (request.next) request.next->place = request.place;
    open_ -= request.direction != Direction::flush;
    worker_.requests.give(&request);
  }
  // Ok unless the comm has failed. Logs the fault if nobody has.
  Status status(Direction operation) { return fault_ ? report(operation) : Status::ok; }

  void add_handle(memory::Handle& handle, size_t bytes);
  void remove_handle(memory::Handle& handle);
  memory::Handle* any_handle() const { return handles_; }
  bool is_using(const memory::Handle* handle) const;  // null asks about any
  template <class Visit>
  void for_each_handle_in_use(Visit visit) const {
    for (const Request* request = requests_; request; request = request->next)
      for (uint32_t i = 0; i < request->count && request->pending != 0; ++i)
        visit(*request->handles[i]);
  }
  void close();
  bool is_closed() const { return closed_; }

  std::shared_ptr<Worker> keeps_worker;  // while NCCL holds the comm

  // Its session's and worker's calls.

  virtual void greeted() {}  // the session is open
  void receive(const wire::Message& message);
  void peer_closed();
  void fail(const SharedFault& fault) noexcept;
  void condemn(const SharedFault& fault);  // fails it if it is still waiting after the grace
  uint64_t tick();                         // returns since when it has waited, or else the time

  virtual void fenced() {}  // every operation on the data endpoints is gone
  virtual void resume() {}  // the first rail is up

  virtual void send_deferred() {}
  bool is_deferred = false;
  Comm* next_deferred = nullptr;
  virtual void retry() {}
  bool awaits_retry = false;

  std::optional<Wait> longest_wait() const;
  virtual stats::Missing missing(const Wait& wait) const = 0;
  virtual uint64_t bytes_awaited(const Wait& wait) const;

 protected:
  Request& new_request(Direction direction, uint32_t buffers, uint32_t pending) {
    Request& request = *worker_.requests.take();
    request.comm = this;
    request.next = requests_;
    request.place = &requests_;
    if (requests_) requests_->place = &request.next;
    requests_ = &request;
    request.pending = pending;
    request.direction = direction;
    request.count = buffers;
    request.event_count = 0;
    request.since_ms = worker_.now_ms();
    open_ += direction != Direction::flush;
    return request;
  }

  // EFA checks address and key even at length 0, and NCCL then may pass an unrelated handle.
  Buffer checked(void* data, size_t bytes, const memory::Handle* handle) const {
    if (bytes == 0) [[unlikely]]
      return empty_buffer_;
    if (!handle || handle->owner != this || !handle->holds(data, bytes)) [[unlikely]]
      check_unusual(data, bytes, handle);
    return {static_cast<char*>(data), static_cast<uint32_t>(bytes), handle};
  }

  void note_refusal(Direction direction, uint64_t bytes);
  bool is_refused() const { return refused_; }
  void note_progress() { refused_ = false; }
  void free_if_finished();
  void fail_now() { fail(doom_); }               // without the grace
  void violation(const char* what);              // of the protocol, by the peer
  void too_long(uint64_t bytes, uint64_t room);  // 0 bytes if unknown
  void failed(const fabric::Operation& operation, const fabric::Failure& failure) override;

  virtual void on_message(const wire::Message& message) = 0;
  virtual void on_peer_closed() {}
  virtual void check_own_nic() {}          // at ticks of a wait
  virtual void finish_without_peer() {}    // at ticks of the grace
  virtual void read_memory() {}            // while `watching_memory_` is not 0
  virtual bool tidy_up() { return true; }  // once finished; if false, it calls free_if_finished
  virtual uint32_t messages_sent() const { return 0; }

  // An operation's cookie starts with its rail.
  static uint64_t cookie(uint32_t rail, uint64_t rest = 0) { return rail | rest << 2; }
  static uint32_t rail_of(const fabric::Operation& operation) { return operation.cookie & 3; }
  static uint64_t rest_of(const fabric::Operation& operation) { return operation.cookie >> 2; }

  Worker& worker_;
  Session& session_;
  SharedFault fault_;
  Request* requests_ = nullptr;  // newest first
  uint32_t open_ = 0;            // sends or receives that NCCL holds
  uint32_t watching_memory_ = 0;
  const uint32_t max_message_bytes_;
  const Buffer empty_buffer_;
  const uint64_t completion_level_;
  uint32_t users_handles_ = 0;  // that a receive must fill exactly
  bool established_ = false;
  bool closed_ = false;
  bool peer_closed_ = false;

 private:
  void check_unusual(const void* data, size_t bytes, const memory::Handle* handle) const;
  Status report(Direction operation);

  const uint32_t number_;
  const Habits habits_;
  const Protocol protocol_;
  Staging staging_;
  uint32_t polls_seen_ = 0;
  memory::Handle* handles_ = nullptr;
  SharedFault doom_;
  uint64_t waited_since_ms_ = 0;  // as of the last tick
  uint32_t doomed_ticks_ = 0;     // of that wait

  bool refused_ = false;
  Direction refused_direction_ = Direction::send;
  uint64_t refused_bytes_ = 0;
  uint64_t first_refused_ms_ = 0;
  uint64_t last_refused_ms_ = 0;
};

class Sender : public Comm {
 public:
  Sender(Worker& worker, Session& session, uint32_t listener, Habits habits);

  // Whether the peer has accepted.
  bool poll_connection();
  bool was_turned_away() const { return turned_away_; }
  std::optional<uint64_t> rejection_seen_at_ms;

  // Null means "try again", unless the comm has failed. Naming the protocol's class lets the whole
  // path compile into one function.
  template <class Self>
  Request* send(void* data, size_t bytes, int tag, const memory::Handle* handle) {
    if (bytes > max_message_bytes_) [[unlikely]]
      too_large(bytes);
    const Buffer buffer = checked(data, bytes, handle);
    Request* request = fault_ ? nullptr : static_cast<Self*>(this)->try_send(buffer, tag);
    if (!request) [[unlikely]]
      request = send_after_progress(buffer.data, buffer.bytes, buffer.handle, tag);
    if (request) {
      note_progress();
      ++session_.messages;
    }
    return request;
  }

  void greeted() final;

 protected:
  virtual Request* try_send(Buffer buffer, int tag) = 0;
  virtual wire::Target mailbox() const { return {}; }
  virtual bool on_accept(const wire::Accept& accept) = 0;  // false if it is out of range
  void on_message(const wire::Message& message) override;

  Request& new_send(Buffer buffer, uint32_t pending) {
    Request& request = new_request(Direction::send, 1, pending);
    request.sizes[0] = static_cast<int>(buffer.bytes);
    request.handles[0] = buffer.handle;
    return request;
  }
  // The flags for an operation that is about to carry NCCL's bytes.
  uint64_t completion_level(Link& link, const fabric::Operation& operation,
                            bool may_wait_for_peer = true) const {
    if (!counts_unconfirmed_) [[likely]]
      return completion_level_;
    if (!link.unconfirmed.add(operation.local.iov_len) || !may_wait_for_peer)
      return completion_level_;
    link.unconfirmed.await(&operation);
    return completion_level_ | FI_TRANSMIT_COMPLETE;
  }
  void count_sent(const fabric::Operation& operation) {
    Link& link = session_.link(rail_of(operation));
    link.unconfirmed.completed(&operation);
    link.bytes += operation.local.iov_len;
    ++link.stripes;
  }

  uint32_t receiver_ = 0;  // the number of the other end

 private:
  [[noreturn]] void too_large(size_t bytes) const;
  Request* send_after_progress(char* data, uint32_t bytes, const memory::Handle* handle, int tag);
  void on_peer_closed() final;

  const uint32_t listener_;
  const bool counts_unconfirmed_;
  bool turned_away_ = false;
};

class Receiver : public Comm {
 public:
  Receiver(Worker& worker, Session& session, const wire::Connect& request, Habits habits);
  ~Receiver() override;

  void send_accept();

  // Null means "try again", unless the comm has failed.
  template <class Self, class Size>
  Request* receive(int count, void* const* data, const Size* sizes, const int* tags,
                   void* const* handles) {
    if (count != 1 && (count < 1 || count > max_group_)) [[unlikely]]
      bad_group(count);
    std::array<Buffer, kMaxGroup> buffers;
    int i = 0;
    do {
      if (std::is_signed_v<Size> && static_cast<int64_t>(sizes[i]) < 0) [[unlikely]]
        negative_size(sizes[i]);
      buffers[i] = checked(data[i], std::min<size_t>(sizes[i], max_message_bytes_),
                           static_cast<const memory::Handle*>(handles[i]));
    } while (++i < count);
    Request* request =
        fault_ ? nullptr : static_cast<Self*>(this)->try_receive(buffers.data(), tags, count);
    if (!request) [[unlikely]]
      request = receive_after_progress(buffers.data(), tags, count);
    if (request) note_progress();
    return request;
  }

  // Null means "already flushed", unless the comm has failed.
  Request* flush(int count, const int* sizes, void* const* handles);

  virtual void write_arrived(uint32_t /*immediate*/, uint32_t /*bytes*/, uint32_t /*rail*/) {}
  void fenced() override;

 protected:
  virtual Request* try_receive(const Buffer* buffers, const int* tags, uint32_t count) = 0;
  virtual void describe_early_sends(wire::Accept& accept) const = 0;

  void count_received(uint32_t rail, uint32_t bytes) {
    Link& link = session_.link(rail);
    link.bytes += bytes;
    ++link.stripes;
  }
  // Fails the comm if that is too little for a user's buffer.
  void check_filled(const memory::Handle& handle, uint32_t bytes, uint32_t room) {
    if (bytes < room && handle.role == memory::Handle::Role::users) too_short(bytes, room);
  }
  // The NIC of this rail has written to one of NCCL's buffers.
  void needs_flush(uint32_t rail) { ++placed_[rail]; }
  void read_own_memory(uint32_t rail, fabric::Client& client, void* subject, uint64_t rest,
                       Buffer to, const void* from, const memory::Region& from_region);
  void own_read_ended(const fabric::Operation& operation) { --own_reads_[rail_of(operation)].open; }
  void own_read_failed(const fabric::Operation& operation, const fabric::Failure& failure);

  const uint32_t receiver_;  // its number on the device
  bool number_is_tainted_ = false;

 private:
  struct Flusher final : fabric::Client {
    explicit Flusher(Receiver& owner) : receiver(owner) {}
    void completed(const fabric::Operation& operation, size_t received_bytes) override;
    void failed(const fabric::Operation& operation, const fabric::Failure& failure) override;
    Receiver& receiver;
  };

  struct OwnReads {
    uint32_t open;
    uint64_t latest_at_ms;
  };

  void check_own_nic() override;
  void too_short(uint32_t bytes, uint32_t room);
  [[noreturn]] void bad_group(int count) const;
  [[noreturn]] static void negative_size(int64_t size);
  Request* receive_after_progress(const Buffer* buffers, const int* tags, uint32_t count);

  const int max_group_;
  Flusher flusher_{*this};
  std::array<OwnReads, kMaxRails> own_reads_{};
  std::array<uint64_t, kMaxRails> placed_{};
  std::array<uint64_t, kMaxRails> flushed_{};  // the count placed when a finished flush began
};

}  // namespace weft::engine
