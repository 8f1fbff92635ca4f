// Making connections. Any thread may call these, with no lock held; none waits for a peer. They
// throw on failure.
#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "weft/engine/worker.h"

namespace weft::engine {

// What NCCL holds in place of a listener, which may be closed behind its back. It is never 0.
enum class ListenerName : uint64_t {};

// One of NCCL's communicators. Before ABI version 11 a thread stands in for it, since each has its
// own thread for set-up.
class Context {
 public:
  // A communicator keeps its workers until it ends. A thread's go with their last comm.
  enum class Kind : uint8_t { communicator, thread };

  explicit Context(Kind kind);
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context();

  ListenerName listen(Device& device, void* handle);

  // Null means "try again". An error that has been logged already comes back as `status`.
  Comm* connect(Device& device, const void* handle, Habits habits, Status& status);

 private:
  struct Assignment {
    std::weak_ptr<Worker> worker;
    std::shared_ptr<Worker> kept;
  };

  std::shared_ptr<Worker> worker_for(Device& device);

  const std::shared_ptr<const void> life_;  // null for a thread
  std::mutex mutex_;
  std::map<const Device*, Assignment> workers_;
};

// Null means "try again", unless `status` is an error.
Comm* accept(ListenerName id, Habits habits, Status& status);
void close_listener(ListenerName id);

}  // namespace weft::engine
