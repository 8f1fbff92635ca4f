// Registers memory on all the rails of a device at once.
#pragma once

#include <array>
#include <memory>
#include <mutex>
#include <unordered_set>
#include <vector>

#include "weft/base/limits.h"
#include "weft/memory/accelerator.h"
#include "weft/memory/rights.h"

namespace weft::memory {

struct Region {
  // The address by which a peer's RMA names `local`.
  uint64_t remote_address(const void* local) const {
    return reinterpret_cast<uintptr_t>(local) - origin;
  }

  std::array<void*, kMaxRails> descriptors{};
  std::array<uint64_t, kMaxRails> keys{};
  std::array<uint32_t, kMaxRails> wire_keys{};  // the same, as the RDMA protocol sends them
  uintptr_t origin = 0;
  bool on_gpu = false;
  std::array<fabric::Owned<fid_mr>, kMaxRails> registrations;
};

// Any thread may call it. It must outlive its regions.
class Registrar {
 public:
  // Where regions bind to an endpoint, there is one rail and `endpoint` is its endpoint.
  Registrar(std::vector<fabric::Domain*> rails, fid_ep* endpoint);

  // Registers on every rail, or on none. `owner` is needed unless the span is the host's.
  std::shared_ptr<const Region> add(const fabric::Span& span, Use use,
                                    const Accelerator* owner = nullptr);

  // Closes every registration, as the endpoint they are bound to needs before it can close. The
  // regions stay valid to release.
  void revoke_all();

 private:
  const std::vector<fabric::Domain*> rails_;
  fid_ep* const endpoint_;
  std::mutex mutex_;  // taken only where regions bind to an endpoint
  std::unordered_set<Region*> bound_;
  bool revoked_ = false;
};

}  // namespace weft::memory
