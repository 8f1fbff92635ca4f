// A plugin reads its settings once, and may crash or hang. So it is called only in a child
// process, which its rank watches.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>

#include "cli/launch/group.h"

namespace weft::launch {

constexpr int kMaxThreads = 64;  // of a child

// Forks a child that calls `body`, exits with its result, and never outlives this process.
pid_t fork_child(const std::function<int()>& body);

// Waits for a child, and kills it after `timeout_s`. Returns the status that waitpid gives.
int reap(pid_t child, double timeout_s);

// A thread's sign of life. Each beat restarts the time-out.
struct alignas(128) Pulse {
  std::atomic<uint64_t> beats{0};
  std::atomic<const char*> awaited{nullptr};  // a literal, so it is valid in both processes
  std::atomic<int> peer{-1};

  void beat() { beats.store(beats.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed); }
  void await(const char* what, int rank) {
    awaited.store(what, std::memory_order_relaxed);
    peer.store(rank, std::memory_order_relaxed);
  }
};

struct Vitals;  // in memory that both processes share

// The child's end of the conversation. One thread may call it; any may call pulse and fail.
class Parent {
 public:
  Parent(Channel& channel, Vitals& vitals) : channel_(channel), vitals_(vitals) {}

  void tell(const auto& value) { send(false, to_bytes(value)); }
  template <class Value>
  Value hear() {
    return from_bytes<Value>(receive());
  }

  Pulse& pulse(int thread = 0);
  void step(const std::string& doing);  // beats, and names what an accident will have interrupted

  // Ends the process at once, since other threads may be inside the plugin.
  [[noreturn]] void fail(const std::string& error);

 private:
  friend class Child;
  void send(bool is_error, const std::string& bytes);
  std::string receive();

  Channel& channel_;
  Vitals& vitals_;
  std::mutex sending_;
};

struct Ending {
  std::string error;    // what the body threw, or failed with
  bool clean = false;   // the body came to an end, and then the process exited with 0
  bool hung = false;    // it was killed for making no progress
  int status = 0;       // as waitpid gives it
  std::string step;     // the last one
  std::string awaited;  // "a message from rank 1 (host)", if a thread was waiting for a peer
};

class Child {
 public:
  using Body = std::function<void(Parent&)>;
  using Reader = std::function<void(std::string_view)>;

  // What the child prints goes to `reader` during `hear`, or else to standard error.
  Child(Group& group, const Body& body, Reader reader = {});
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child();

  void tell(const auto& value) { channel_.send(to_bytes(value), kSendTimeoutS); }

  // The next message, or nothing once the child has ended. It is killed if it makes no progress
  // for `timeout_s`. Throws GroupError if the run fails elsewhere.
  template <class Value>
  std::optional<Value> hear(double timeout_s) {
    const std::optional<std::string> bytes = receive(timeout_s);
    return bytes ? std::optional(from_bytes<Value>(*bytes)) : std::nullopt;
  }

  // Waits in the same way for the end.
  const Ending& finish(double timeout_s);

 private:
  static constexpr double kSendTimeoutS = 30;

  std::optional<std::string> receive(double timeout_s);
  void read_output();

  Group& group_;
  const Reader reader_;
  std::shared_ptr<Vitals> vitals_;
  Channel channel_;
  Channel output_;  // for its descriptor
  pid_t pid_ = 0;   // 0 once it has ended
  Ending ending_;
};

}  // namespace weft::launch
