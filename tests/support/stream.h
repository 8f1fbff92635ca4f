// The two ends of a checked stream of messages. They call the plugin as NCCL's progress thread
// does, and share nothing but the plan, so they can be in different threads or processes.
//
// A receiver checks each byte and size, the bytes around each buffer, and that a buffer stays
// untouched from its completion to its next use. A sender wipes each buffer on completion, so a
// late read arrives as wrong bytes. The simulator is told which bytes the plugin may touch, and
// stops the test at any other access.
//
// From table v9 on, NCCL's sizes obey two rules, and an end bends its plan to them: no buffer is
// smaller than its message, and a user's buffer on a GPU is not larger either. The memory of a
// comm's first stream on a GPU stands for staging, and that of later ones for a user's.
#pragma once

#include <deque>
#include <functional>
#include <random>
#include <vector>

#include "tests/support/payload.h"

namespace weft::test {

struct Message {
  size_t bytes;         // offered by the sender
  size_t room = bytes;  // of the receive buffer
  int tag = 0;
  bool ends_group = true;

  size_t delivered() const { return bytes < room ? bytes : room; }
};
using Plan = std::vector<Message>;  // in the order that the receiver posts them

// Groups, tags and sizes of every kind that the protocol in use allows.
Plan random_plan(uint64_t seed, size_t messages, size_t max_bytes);

struct Style {
  uint64_t seed = 1;
  uint64_t rounds = 1;                 // of the plan
  size_t window = nccl::kMaxRequests;  // groups; a sender keeps that many full groups' sends
  Memory memory = test_memory();
  size_t arena_limit = 8 * kMiB;  // large messages get a smaller window rather than exceed it
};

class End {
 public:
  End(const Comm& comm, Plan plan, const Style& style);
  virtual ~End();

  // The first error is kept, and after it these do nothing.
  virtual void post() = 0;  // isend or irecv only
  virtual void poll() = 0;  // test and iflush only
  void step();

  void add_rounds(uint64_t rounds) { total_ += rounds * plan_.size(); }
  uint64_t posted() const { return posted_; }  // messages
  uint64_t completed() const { return completed_; }
  bool done() const { return completed_ == total_; }
  Status status() const { return status_; }
  bool failed() const { return status_ != Status::ok; }
  std::string describe() const;

  // Deregisters, whatever is in flight, and wipes the memory as its next user might.
  Status release();
  // Once done or released: nothing has written to the memory since.
  bool memory_is_untouched();

 protected:
  struct Slot {
    Message message;
    uint64_t index;
    uint64_t position;  // of its leading guard, counted over all laps of the arena
    size_t offset;      // of its data in the arena
    void* request = nullptr;
    enum { ready, in_flight, flushing, finished } state = ready;
  };
  struct Arguments {
    void* data;
    void* handle;
  };

  Slot* claim_slot();  // for the next message; null if there is none, or no room
  Arguments arguments(const Slot& slot, size_t size) const;
  Span bytes(const Slot& slot, size_t size) { return {arena_, slot.offset, size}; }
  Span guarded(const Slot& slot, size_t size);
  uint64_t key(const Slot& slot) const { return style_.seed * 1'000'003 + slot.index; }
  bool succeeded(Status status);
  bool took(Status status, void* request);
  bool test(void* request, int* sizes);
  void take_back(const Slot& slot);
  void finish(Slot& slot);
  [[noreturn]] void wrong(const Slot& slot, const std::string& what) const;

  const Comm& comm_;
  const Plan plan_;
  const Style style_;
  std::mt19937_64 random_;
  std::deque<Slot> slots_;  // from the oldest unfinished message on
  uint64_t posted_ = 0;

 private:
  driver::Buffer arena_;
  Registration registration_;
  uint64_t total_;
  uint64_t claimed_ = 0;
  uint64_t completed_ = 0;
  uint64_t position_ = 0;
  Status status_ = Status::ok;
};

// Offers its messages in a random order that keeps the order within each tag.
class Sender final : public End {
 public:
  using End::End;
  void post() override;
  void poll() override;

 private:
  bool offer(Slot& slot);
  void test_slot(Slot& slot);

  std::vector<Slot*> candidates_;
};

class Receiver final : public End {
 public:
  using End::End;
  void post() override;
  void poll() override;

 private:
  struct Group {
    int count = 0;
    void* data[driver::kMaxGroup];
    void* handles[driver::kMaxGroup];
    size_t rooms[driver::kMaxGroup];
    int sizes[driver::kMaxGroup];
    int tags[driver::kMaxGroup];
  };

  Group group_at(size_t first) const;
  void check_sizes(const Group& group, const int* reported) const;
  void check_bytes(Slot& slot);

  size_t groups_in_flight_ = 0;
};

// Whichever of the two suits the comm.
std::unique_ptr<End> make_end(const Comm& comm, const Plan& plan, const Style& style = {});

// Steps the ends until `enough` holds. Throws Error if the plugin reports one, and another
// exception for a wrong byte or a hang.
void drive(const std::vector<End*>& ends, const std::function<bool()>& enough);
// The same until all are done, and then checks their memory.
void drive(const std::vector<End*>& ends);

// Both ends in one process.
struct Stream {
  Stream(const Link& link, const Plan& plan, const Style& style = {})
      : sender(link.send, plan, style), receiver(link.receive, plan, style) {}

  // Returns the number of messages that arrived, each of them right.
  uint64_t run() {
    drive({&sender, &receiver});
    return receiver.completed();
  }

  Sender sender;
  Receiver receiver;
};

// Whether a short mixed stream gets through. Faults throw, with their details.
bool works(const Link& link);

}  // namespace weft::test
