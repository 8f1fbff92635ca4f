#include "weft/memory/registrar.h"

#include <rdma/fi_errno.h>

#include "weft/base/error.h"
#include "weft/base/text.h"

namespace weft::memory {
namespace {

std::string explain_gpu_failure(const fabric::Span& span, bool dmabuf_offered,
                                const std::string& remedies) {
  const char* how = span.dmabuf_fd >= 0 ? "as a DMA-BUF. OFI_NCCL_DISABLE_DMABUF=1 registers by "
                                          "address instead, which needs the peer-memory module."
                    : dmabuf_offered
                        ? "by address, which needs the peer-memory module on the host. DMA-BUF "
                          "does not: check that NCCL_DMABUF_ENABLE is not 0."
                        : "by address, which needs the peer-memory module on the host. DMA-BUF "
                          "does not, but is off here: see weft doctor.";
  return format(
      "It was %zu bytes of GPU memory, given %s%s OFI_NCCL_DISABLE_GDR=1 does without GPUDirect.",
      span.size, how, remedies.c_str());
}

std::string explain_host_failure(const fabric::Span& span, int error) {
  std::string text = format("It was %zu bytes of host memory.", span.size);
  if (error != FI_ENOMEM && error != EPERM) return text;
  if (const auto why = fabric::pinning_obstacle(span.size); !why.empty()) return text + " " + why;
  if (error == EPERM) return text;
  return text +
         " More may be locked, so the host or its container is out of memory, or the NIC of "
         "registrations.";
}

// The earlier rails' registrations are still open here, and count as pinned.
fabric::Owned<fid_mr> register_on(fabric::Domain& rail, const fabric::Span& span, uint64_t rights,
                                  fid_ep* endpoint, const Accelerator* owner) try {
  return rail.register_memory(span, rights, endpoint);
} catch (const fabric::CallError& error) {
  const std::string why = span.kind.on_host()
                              ? explain_host_failure(span, error.code())
                              : explain_gpu_failure(span, rail.capabilities().dmabuf,
                                                    owner->remedies(span, error.code()));
  throw fabric::CallError(error.code(), error.what() + (" " + why));
}

}  // namespace

Registrar::Registrar(std::vector<fabric::Domain*> rails, fid_ep* endpoint)
    : rails_(std::move(rails)), endpoint_(endpoint) {}

std::shared_ptr<const Region> Registrar::add(const fabric::Span& span, Use use,
                                             const Accelerator* owner) {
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
  region->on_gpu = !span.kind.on_host();
  const uint64_t rights = rights_for(use, capabilities.protocol, region->on_gpu);
  for (size_t rail = 0; rail < rails_.size(); ++rail) {
    auto& registration = region->registrations[rail];
    registration = register_on(*rails_[rail], span, rights, endpoint_, owner);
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
