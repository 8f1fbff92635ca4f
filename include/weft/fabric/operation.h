// An operation, from the moment it is described until its client hears how it ended.
#pragma once

#include <rdma/fabric.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
#include <sys/uio.h>

#include <cstdint>
#include <string>

namespace weft::fabric {

class Endpoint;
struct Operation;
struct Path;

// The last two are the endpoint's own: the halves of a write that it had to split.
enum class Verb : uint8_t {
  write,
  read,
  send,
  receive,
  tagged_send,
  tagged_receive,
  write_bytes,
  write_notice
};

// A tagged receive fails if its message carries CQ data other than the receive's own `data`.
constexpr uint64_t kAnyData = UINT64_MAX;

struct Failure {
  int error;  // a positive FI_ code
  std::string text;
};

// Hears of each of its operations exactly once, and only from Endpoint::poll or Endpoint::close.
class Client {
 public:
  // `received_bytes` is meaningful for receives only.
  virtual void completed(const Operation& operation, size_t received_bytes) = 0;
  virtual void failed(const Operation& operation, const Failure& failure) = 0;
  // The endpoint closed. The operation may or may not have taken effect.
  virtual void discarded(const Operation& /*operation*/) {}

 protected:
  ~Client() = default;
};

struct Operation {
  Operation() = default;
  Operation(const Operation&) = delete;
  Operation& operator=(const Operation&) = delete;

  // What the provider hands back: the operation's address, or else a Ticket.
  void* name() const { return rma.context; }
  void rename(void* name) { rma.context = tagged.context = name; }

  fi_context2 context;  // first, so that the operation's address is this one's
  iovec local;
  void* descriptor;
  fi_rma_iov remote;
  // The caller sets a write's `data`, or a tagged message's `tag` and `data`.
  fi_msg_rma rma{&local, &descriptor, 1, 0, &remote, 1, this, 0};
  fi_msg_tagged tagged{&local, &descriptor, 1, 0, 0, 0, this, 0};
  uint64_t flags;
  Verb verb;

  Client* client;
  void* subject;  // these two are the client's own
  uint64_t cookie;

  Path* path = nullptr;  // null while the operation is free
  Operation* next;
  int error;  // of a post that failed
};

// Where a provider may report an operation that has ended, its address will not do as its name: by
// then it may be somebody else's transfer. A ticket names one use of it.
struct Ticket {
  static constexpr uint64_t kNextUse = uint64_t{1} << 24;

  static void* first(size_t number) { return reinterpret_cast<void*>(number + kNextUse); }
  static void* after(void* ticket) {
    const uint64_t next = reinterpret_cast<uint64_t>(ticket) + kNextUse;
    return next < kNextUse ? first(next) : reinterpret_cast<void*>(next);  // null is no name
  }
  static size_t number(void* ticket) { return reinterpret_cast<uint64_t>(ticket) % kNextUse; }
};

// Each lane has its own share of the completion queue, so that data cannot starve control.
enum class Lane : uint8_t { data_out, control_out, data_in, control_in };

// The way from one endpoint to one destination. Its operations are posted in order, and one that
// is refused holds up no other path.
struct Path {
  Endpoint* endpoint = nullptr;  // null until connected
  fi_addr_t address = FI_ADDR_UNSPEC;
  Lane lane = Lane::data_out;
  bool has_posted = false;
  uint32_t refusals = 0;     // by the provider, since it last took one
  uint32_t outstanding = 0;  // waiting or posted
  uint64_t retries = 0;
  Operation* first_waiting = nullptr;
  Operation* last_waiting = nullptr;
  Path* next_blocked = nullptr;
};

}  // namespace weft::fabric
