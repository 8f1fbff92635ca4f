// An endpoint with its completion queue and address vector. Every post goes through submit(), the
// one place that deals with a full queue. Nothing is injected and each operation asks for its
// completion, because each holds a buffer or a request that must not be reused before then.
#pragma once

#include <rdma/fi_errno.h>
#include <rdma/fi_tagged.h>

#include <array>
#include <optional>

#include "weft/base/pool.h"
#include "weft/fabric/address_book.h"
#include "weft/fabric/operation.h"

namespace weft::fabric {

// How the completion queue is divided. EFA does not protect it from overflow.
struct QueueBudget {
  QueueBudget(const Domain& domain, size_t queue_size);

  size_t size;
  std::array<uint32_t, 4> lanes{};  // operations that each Lane may have posted
  uint32_t granted_writes;          // the rest is for writes that peers may send us
  uint32_t eager_writes;
  uint32_t early_sends;  // of the transmit queue, for sends that may wait long for their receive
};

// Used under its worker's lock.
class Endpoint {
 public:
  class Observer {
   public:
    virtual void write_arrived(uint64_t data, size_t bytes) = 0;
    // An error that belongs to no operation of ours.
    virtual void endpoint_failed(const Failure& failure) = 0;

   protected:
    ~Observer() = default;
  };

  Endpoint(Domain& domain, const QueueBudget& budget, Observer& observer);
  Endpoint(const Endpoint&) = delete;
  Endpoint& operator=(const Endpoint&) = delete;

  // An opening may get the address of any endpoint that has closed. After close(), nothing reads or
  // writes memory through this endpoint, and paths connected to it must be reset.
  void open();
  void prepare_to_close();  // close() does this if nobody has; only it may follow
  void close();
  bool is_open() const { return raw() != nullptr; }

  void connect(Path& path, const Address& destination, Lane lane);
  // The path has nothing outstanding. The address is removed with its last path, if that is
  // allowed.
  void disconnect(Path& path, bool may_remove_address);
  Path& loopback() { return loopback_; }
  Path& receives(Lane lane) { return lane == Lane::data_in ? data_in_ : control_in_; }

  // The caller fills in the buffers, then submits.
  Operation& prepare(Verb verb, Client& client, void* subject, uint64_t cookie) {
    Operation& operation = *operations_.take();
    operation.verb = verb;
    operation.flags = FI_COMPLETION;
    operation.client = &client;
    operation.subject = subject;
    operation.cookie = cookie;
    return operation;
  }

  // Posts now if it can, and otherwise from a later poll(). Errors, too, come from poll().
  [[gnu::always_inline]] void submit(Operation& operation, Path& path) {
    const Verb verb = operation.verb;
    operation.path = &path;
    ++path.outstanding;
    unfinished_bytes_ += operation.local.iov_len;
    if (path.first_waiting || !try_post(verb, operation, path)) [[unlikely]]
      hold(operation);
  }

  // Fails the operations that the provider has not taken yet.
  void cancel_waiting(Path& path);
  // Fails a receive that the provider has taken, unless a message has matched it.
  void cancel(const Operation& receive) const { fi_cancel(&raw()->fid, receive.name()); }

  // Returns whether anything happened.
  bool poll();
  // Errors that come outside the completion queue. They are rare, so this need not run often.
  void read_events();

  void reserve(size_t operations) { operations_.reserve(operations); }

  const Domain& domain() const { return domain_; }
  fid_ep* raw() const { return parts_.endpoint.get(); }
  const Address& address() const { return address_; }
  uint64_t unfinished_bytes() const { return unfinished_bytes_; }
  uint64_t retries() const { return retries_; }
  uint64_t errors() const { return errors_; }
  uint32_t posted(Lane lane) const { return budget_.lanes[index(lane)] - room_[index(lane)]; }

 private:
  static constexpr ssize_t kBatch = 32;  // completions in one read

  static size_t index(Lane lane) { return static_cast<size_t>(lane); }

  // False means "try again". The verb is an argument so that a constant one folds away. FI_MORE is
  // never used: if the next post is refused, CXI and older EFA releases leave the first one unsent.
  [[gnu::always_inline]] bool try_post(Verb verb, Operation& operation, Path& path) {
    uint32_t& room = room_[index(path.lane)];
    if (room == 0) return false;
    const ssize_t result = post(verb, operation, path.address, operation.flags);
    if (result != 0) [[unlikely]]
      return note_refusal(operation, result);
    --room;
    path.refusals = 0;
    path.has_posted = true;
    return true;
  }

  [[gnu::always_inline]] ssize_t post(Verb verb, Operation& op, fi_addr_t to, uint64_t flags) {
    if (verb == Verb::write || verb == Verb::read) {
      op.rma.addr = to;
      return verb == Verb::write ? write_(raw(), &op.rma, flags)
                                 : fi_readmsg(raw(), &op.rma, flags);
    }
    if (verb == Verb::send || verb == Verb::receive) {
      const fi_msg msg{&op.local, &op.descriptor, 1, to, op.name(), 0};
      return verb == Verb::send ? fi_sendmsg(raw(), &msg, flags) : fi_recvmsg(raw(), &msg, flags);
    }
    if (verb == Verb::write_notice) return post_notice(op, to);
    op.tagged.addr = to;
    return verb == Verb::tagged_send ? fi_tsendmsg(raw(), &op.tagged, flags)
                                     : fi_trecvmsg(raw(), &op.tagged, flags);
  }

  ssize_t post_notice(Operation& operation, fi_addr_t to);
  void notify(Operation& operation);
  Operation* claim(void* name);
  void complete_with_care(const fi_cq_data_entry& entry);
  bool note_refusal(Operation& operation, ssize_t result);
  void hold(Operation& operation);
  void reject(Operation& operation, int error);
  void retry_blocked();
  void fail_rejected();
  void complete(Operation& operation, size_t bytes);
  void fail(Operation& operation, const Failure& failure);
  void release(Operation& operation);
  void read_error(ssize_t result);
  ssize_t read_batch();
  void read_backlog();

  Domain& domain_;
  const QueueBudget& budget_;
  Observer& observer_;
  const bool writes_consume_receives_;
  const bool uses_tickets_;
  const uint64_t flags_needing_care_;  // of a completion

  Pool<Operation> operations_;  // outlives the endpoint, which writes into their contexts
  EndpointParts parts_;
  decltype(fi_ops_rma::writemsg) write_ = nullptr;  // the provider's, unless writes are split
  bool prepared_to_close_ = false;
  Address address_;
  std::optional<AddressBook> destinations_;
  std::optional<KeptFromChildren> sockets_;

  Path loopback_, data_in_, control_in_;
  Path* blocked_ = nullptr;
  Operation* rejected_ = nullptr;
  std::array<uint32_t, 4> room_{};
  uint64_t unfinished_bytes_ = 0;
  uint64_t retries_ = 0;
  uint64_t errors_ = 0;
};

}  // namespace weft::fabric
