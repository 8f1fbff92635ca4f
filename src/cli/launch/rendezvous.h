// How ranks that a launcher started find each other: rank 0 listens until all have called it.
#pragma once

#include <string>

#include "cli/launch/environment.h"
#include "cli/launch/group.h"

namespace weft::launch {

// `address` is HOST, HOST:PORT, [IPV6]:PORT, :PORT or empty; the launcher supplies the rest.
// Throws Error, naming the ranks that have not come within the time-out.
Group meet(const Placement& placement, const std::string& address, double timeout_s);

}  // namespace weft::launch
