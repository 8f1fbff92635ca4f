// Making and ending connections and registrations. Any thread may call these, with no lock held;
// none waits for a peer. They throw on failure.
#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "weft/transport/comm.h"

namespace weft::transport {

// One of NCCL's communicators. Before ABI version 11 a thread stands in for it, since each has its
// own thread for set-up.
class Context {
 public:
  // A communicator keeps its workers until it ends. A thread's go with their last comm.
  enum class Kind : uint8_t { communicator, thread };

  explicit Context(Kind kind) : kind_(kind) {}
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context();

  Listener* listen(Device& device, void* handle);

  // Null means "try again". An error that has been logged already comes back as `status`.
  Sender* connect(Device& device, const void* handle, memory::Use use, Status& status);

 private:
  struct Assignment {
    std::weak_ptr<Worker> worker;
    std::shared_ptr<Worker> kept;
  };

  std::shared_ptr<Worker> worker_for(Device& device);

  const Kind kind_;
  std::mutex mutex_;
  std::map<const Device*, Assignment> workers_;
  std::vector<std::weak_ptr<Worker>> used_;  // also those that an abort replaced
};

// Null means "try again", unless `status` is an error.
Receiver* accept(Listener& listener, memory::Use use, Status& status);
void close_listener(Listener& listener);

memory::Handle* register_memory(Comm& comm, const memory::Registration& request);

// Either of these is an abort if a request is still using the buffer. When they return, nothing
// touches it any more.
void deregister_memory(memory::Handle& handle);
void close_comm(Comm& comm);

}  // namespace weft::transport
