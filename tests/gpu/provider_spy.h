// Sits between the plugin and the simulated provider. It notes what is registered, and calls the
// CUDA driver where libfabric 1.22's EFA provider does.
#pragma once

#include <atomic>

namespace weft::test {

struct ProviderSpy {
  std::atomic<int> domains{0};
  std::atomic<int> registrations{0};
  std::atomic<int> latest_gpu{-1};             // -1 for host memory
  std::atomic<bool> latest_was_dmabuf{false};  // by the kernel's word on its descriptor
  std::atomic<int> driver_errors{0};
};

extern ProviderSpy spy;

// What that provider's fi_domain does. Returns the driver's error, if any.
int allocate_and_free();

}  // namespace weft::test
