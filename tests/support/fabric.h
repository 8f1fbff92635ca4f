// Which fabric tests/support/run chose, for the few tests that must know.
#pragma once

#include <dlfcn.h>

#include "tests/support/plugin.h"

namespace weft::test {

// libfabric's own EFA provider, over the stand-in device.
inline bool real_efa() { return variable("WEFT_TEST_FABRIC").starts_with("efa_"); }

// Of the library that the plugin has loaded.
inline uint32_t libfabric_version() {
  const std::unique_ptr<Net> net = load();
  void* const library = dlopen("libfabric.so.1", RTLD_NOW | RTLD_NOLOAD);
  return reinterpret_cast<uint32_t (*)()>(dlsym(library, "fi_version"))();
}

}  // namespace weft::test
