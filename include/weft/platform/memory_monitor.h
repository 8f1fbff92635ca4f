// Which of libfabric's memory monitors can start here. cxi's cache of pinned pages needs one.
#pragma once

#include <cstdint>

#include "weft/platform/machine.h"

namespace weft::platform {

// Tries them as that release of libfabric would.
MemoryMonitors probe_memory_monitors(const Machine& machine, uint32_t libfabric_major);

}  // namespace weft::platform
