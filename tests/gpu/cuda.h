// Calls into the real CUDA driver by name, so that the tests build without its headers.
#pragma once

#include <dlfcn.h>

#include <cstdint>

#include "tests/support/check.h"

namespace weft::test {

using GpuAddress = unsigned long long;

// The arguments must have exactly the types that the driver declares.
template <class... Arguments>
int try_cuda(const char* name, Arguments... arguments) {
  static void* const library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  void* const function = library != nullptr ? dlsym(library, name) : nullptr;
  if (function == nullptr) fail(format("there is no CUDA driver with %s", name));
  return reinterpret_cast<int (*)(Arguments...)>(function)(arguments...);
}

template <class... Arguments>
void cuda(const char* name, Arguments... arguments) {
  if (const int error = try_cuda(name, arguments...)) fail(format("%s gave error %d", name, error));
}

}  // namespace weft::test
