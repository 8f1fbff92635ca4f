// The XML that NCCL reads through NCCL_TOPO_FILE.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "weft/platform/machine.h"
#include "weft/platform/platform.h"

namespace weft::platform {

struct TopologyFile {
  std::string xml;
  bool needed = false;  // NCCL would misjudge the machine from sysfs alone
};

// The instance's file from topology/, or else one generated from the machine. Its cpu tags
// describe the processors that this runs on.
TopologyFile make_topology_file(const Machine& machine, const FabricSummary& fabric,
                                const std::vector<DevicePlan>& devices);

// Unsets NCCL_TOPO_FILE if it names the file that another process published.
void forget_inherited_topology_file();

// Points NCCL_TOPO_FILE at a needed file, unless the user has named one. The file is in memory,
// lasts as long as this process, and can be read by the user's other processes.
void publish_topology_file(const TopologyFile& file);

// The text of a file in topology/, which the build compiles in; empty if there is no such file.
std::string_view embedded_topology(std::string_view name);

}  // namespace weft::platform
