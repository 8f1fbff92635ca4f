#include "weft/memory/accelerator.h"

#include <dlfcn.h>

namespace weft::memory {

extern const Driver kCuda;
constexpr const Driver* kDrivers[] = {&kCuda};

// A library stays loaded: unloading a driver is never safe.
std::unique_ptr<Accelerator> open_accelerator() {
  for (const Driver* driver : kDrivers)
    if (void* library = dlopen(driver->library, RTLD_NOW | RTLD_LOCAL))
      if (auto accelerator = driver->open(library)) return accelerator;
  return nullptr;
}

fabric::Wishes wishes_for(const Accelerator* accelerator, bool tcp_allowed) {
  if (accelerator) return {.gpu = accelerator->traits(), .tcp_allowed = tcp_allowed};
  std::string tried;
  for (const Driver* driver : kDrivers) (tried += tried.empty() ? "" : " or ") += driver->library;
  return {.why_no_gpu = "no GPU was found through " + tried, .tcp_allowed = tcp_allowed};
}

}  // namespace weft::memory
