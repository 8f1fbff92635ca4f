// Owners for libfabric's objects, and what newer releases added to the 1.17 headers.
#pragma once

#include <rdma/fabric.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>

#include <memory>
#include <string>

#include "weft/base/error.h"

namespace weft::fabric {

struct Closer {
  template <class T>
  void operator()(T* object) const {
    close(&object->fid);
  }
  void operator()(fi_info* info) const { fi_freeinfo(info); }
  static void close(fid* object);
};

template <class T>
using Owned = std::unique_ptr<T, Closer>;

class CallError : public Error {
 public:
  CallError(int code, const std::string& message)
      : Error(Status::system_error, message), code_(code) {}
  int code() const { return code_; }  // positive, as in FI_ENOMEM

 private:
  int code_;
};

// Throws CallError if `result` is an error, naming the call, the NIC and the remedy where one is
// known. The remedy for a registration depends on the memory, so the registrar adds it.
void check(long result, const char* call, const std::string& nic);

// Empty, or sentences with the cause and its remedy if this process is out of file descriptors.
// The socket providers hide that, and look as if the peer were unreachable.
std::string local_obstacle();

// Empty, or sentences with the cause and its remedy if the process may not pin this much more.
std::string pinning_obstacle(uint64_t bytes);

// Runs a libfabric constructor that returns its object through a pointer.
template <class T, class Open>
Owned<T> open_object(const char* call, const std::string& nic, Open open) {
  T* object = nullptr;
  check(open(&object), call, nic);
  return Owned<T>(object);
}

// Later releases append fields to what they fill in.
template <class Entry>
struct Padded {
  Entry entry;
  uint64_t appended[4];
};

namespace option {
constexpr int kCudaApiPermitted = 10;
constexpr int kSharedMemoryPermitted = 11;
constexpr int kMaxRmaSize = 14;
constexpr int kEfaBase = -0x0efa0000;
constexpr int kEfaEmulatedRead = kEfaBase + 1;
constexpr int kEfaEmulatedWrite = kEfaBase + 2;
constexpr int kEfaOrderedSends = kEfaBase + 5;
constexpr int kEfaOrderedWrites = kEfaBase + 6;
}  // namespace option

constexpr uint64_t kRegisterDmaBuf = uint64_t{1} << 40;
struct DmaBufRange {
  int fd;
  uint64_t offset;
  size_t size;
  void* address_of_byte_zero;
};

}  // namespace weft::fabric
