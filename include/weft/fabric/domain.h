#pragma once

#include <atomic>
#include <cstdint>
#include <string>

#include "weft/fabric/discovery.h"

namespace weft::fabric {

// Memory to register.
struct Span {
  uintptr_t address = 0;
  size_t size = 0;
  int gpu = -1;        // the CUDA device, or -1 for host memory
  int dmabuf_fd = -1;  // if set, `address` is byte `dmabuf_offset` of this descriptor
  uint64_t dmabuf_offset = 0;
};

// In the order that lets the endpoint close first.
struct EndpointParts {
  Owned<fid_av> addresses;
  Owned<fid_cq> completions;
  Owned<fid_ep> endpoint;
};

// One opened NIC. Any thread may call it. The NIC and the capabilities must outlive it.
class Domain {
 public:
  Domain(const Nic& nic, const Capabilities& capabilities);

  const std::string& name() const { return nic_.name; }
  const fi_info& info() const { return *nic_.info; }
  const Capabilities& capabilities() const { return capabilities_; }

  // It is not yet enabled, so it still takes options. It is bound already, because rxm 1.17
  // crashes when it closes an endpoint without an address vector.
  EndpointParts new_endpoint(size_t queue_size);

  // `endpoint` matters only where regions bind to one.
  Owned<fid_mr> register_memory(const Span& span, uint64_t access, fid_ep* endpoint);

 private:
  const Nic& nic_;
  const Capabilities& capabilities_;
  Owned<fid_fabric> fabric_;
  Owned<fid_domain> domain_;
  std::atomic<uint32_t> next_key_{UINT32_MAX - 100};  // so that every test crosses the wrap
};

}  // namespace weft::fabric
