// Which NICs make a device, in which order, and what NCCL is told of it.
#pragma once

#include <vector>

#include "weft/platform/machine.h"
#include "weft/platform/platform.h"

namespace weft::platform {

// Throws if the settings leave no device.
std::vector<DevicePlan> group_nics(const Settings& settings, const Machine& machine,
                                   const FabricSummary& fabric);

// The EFA or Slingshot fabric that discovery should find, judged from sysfs alone.
FabricSummary expected_fabric(const Settings& settings, const Machine& machine);

}  // namespace weft::platform
