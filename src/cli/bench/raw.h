// Bare libfabric behind the plugin interface, as the floor that plugins are measured against.
// "raw" posts one tagged message for each send. "raw-write" posts one RDMA write with CQ data and
// nothing else, which works only because the benchmark's two ends lay out their buffers alike,
// register one buffer on each comm, and never reuse a slot without signalling first.
#pragma once

#include <memory>
#include <string>

#include "driver/net.h"

namespace weft::bench {

inline bool is_raw(const std::string& plugin) { return plugin == "raw" || plugin == "raw-write"; }

std::unique_ptr<driver::Net> open_raw(const std::string& plugin);

}  // namespace weft::bench
