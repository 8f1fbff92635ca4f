#include "weft/memory/registrar.h"

#include "weft/base/error.h"

namespace weft::memory {

Registrar::Registrar(std::vector<fabric::Domain*> rails, fid_ep* endpoint)
    : rails_(std::move(rails)), endpoint_(endpoint) {}

std::shared_ptr<const Region> Registrar::add(const fabric::Span& span, Use use) {
  const std::shared_ptr<Region> region(new Region, [this](Region* dying) {
    std::unique_lock lock(mutex_, std::defer_lock);
    if (endpoint_) {
      lock.lock();
      bound_.erase(dying);
    }
    delete dying;
  });

  std::unique_lock lock(mutex_, std::defer_lock);
  if (endpoint_) {
    lock.lock();
    if (revoked_)
      throw Error(Status::system_error, "cannot register memory: the endpoint has been closed.");
    bound_.insert(region.get());
  }

  const fabric::Capabilities& capabilities = rails_[0]->capabilities();
  region->origin = capabilities.virtual_addresses ? 0 : span.address;
  region->on_gpu = span.gpu >= 0;
  const uint64_t rights = rights_for(use, capabilities.protocol, region->on_gpu);
  for (size_t rail = 0; rail < rails_.size(); ++rail) {
    auto& registration = region->registrations[rail];
    registration = rails_[rail]->register_memory(span, rights, endpoint_);
    region->descriptors[rail] = fi_mr_desc(registration.get());
    if (!(rights & (FI_REMOTE_READ | FI_REMOTE_WRITE))) continue;  // then it may have no key
    region->wire_keys[rail] = region->keys[rail] = fi_mr_key(registration.get());
    if (capabilities.protocol == Protocol::rdma && region->keys[rail] > UINT32_MAX)
      throw Error(Status::system_error,
                  "the provider's keys exceed the RDMA protocol's 32 bits: set "
                  "OFI_NCCL_PROTOCOL=SENDRECV.");
  }
  return region;
}

void Registrar::revoke_all() {
  const std::lock_guard lock(mutex_);
  revoked_ = true;
  for (Region* region : bound_) region->registrations = {};
}

}  // namespace weft::memory
