// Traffic while one NIC of the last host is cut, returns, is silenced, and returns again. They need
// the real-efa rig, and a plugin that fails over and logs a rail's failure and return as Weft does.
#pragma once

#include "rig/scenarios.h"

namespace rig {

const std::vector<Scenario>& fault_scenarios();

}  // namespace rig
