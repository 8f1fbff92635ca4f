// The null profile's data path: efa-direct's calls at the least cost that still moves the bytes.
//
// A post copies its payload to the target endpoint's inbox and completes at once. The target copies
// it out when its CQ is read. Nothing is checked, and the only lock is the CQ's.
#pragma once

#include "tests/sim/objects.h"

namespace weft::sim {

// Set-up code takes this while it holds the world's lock. Under the other profiles it is free.
class NullLock {
 public:
  explicit NullLock(CompletionQueue& cq);
  NullLock(const NullLock&) = delete;
  NullLock& operator=(const NullLock&) = delete;
  ~NullLock() { cq_.busy.clear(std::memory_order_release); }

 private:
  CompletionQueue& cq_;
};

// These run under the world's lock.
void install_null_calls(Endpoint& endpoint);
void name_null_region(Region& region);
void open_null(Endpoint& endpoint, uint64_t serial);
void close_null(Endpoint& endpoint);

ssize_t read_null(fid_cq* handle, void* entries, size_t count, fi_addr_t* sources);
ssize_t read_null_error(fid_cq* handle, fi_cq_err_entry* entry, uint64_t flags);

}  // namespace weft::sim
