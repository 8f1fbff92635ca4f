#include "weft/platform/platform.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "weft/base/environment.h"
#include "weft/base/error.h"
#include "weft/base/log.h"
#include "weft/base/text.h"

namespace weft::platform {

void prepare_fabric(const Settings& /*settings*/) {
  for (const char* name : {"FI_EFA_MTU_SIZE", "FI_EFA_TX_IOV_LIMIT", "FI_EFA_RX_IOV_LIMIT"}) {
    if (!environment::find(name)) continue;
    throw Error(Status::invalid_usage, format("libfabric aborts when %s is set; unset it", name));
  }
}

void report_no_fabric(const Settings& settings, const std::string& reason) {
  log::info("No usable fabric: " + reason);
  if (!settings.strict) return;
  std::fprintf(stderr, "NET/OFI Stopping, as OFI_NCCL_STRICT is set: %s\n", reason.c_str());
  std::_Exit(EXIT_FAILURE);
}

std::vector<DevicePlan> plan_devices(const Settings& settings, const FabricSummary& fabric) {
  const bool striped = fabric.protocol != Protocol::sendrecv;
  const size_t width = striped ? std::max<int64_t>(settings.force_num_rails, 1) : 1;
  if (settings.only_rail >= static_cast<int64_t>(width)) {
    throw Error(Status::invalid_usage, "OFI_NCCL_ONLY_RAIL names a rail that no device has");
  }
  std::vector<DevicePlan> devices;
  for (size_t first = 0; first < fabric.nics.size(); first += width) {
    const size_t count = std::min(width, fabric.nics.size() - first);
    DevicePlan device;
    for (size_t rail = 0; rail < width; ++rail) device.rails.push_back(first + rail % count);
    if (settings.only_rail >= 0) device.rails = {device.rails[settings.only_rail]};
    device.name = fabric.nics[device.rails[0]].name;
    device.guid = devices.size();
    std::string names;
    for (size_t rail = 0; rail < device.rails.size(); ++rail) {
      const Nic& nic = fabric.nics[device.rails[rail]];
      names += " " + nic.name;
      if (rail < count) device.speed_mbps += nic.speed_mbps ? nic.speed_mbps : 10000;
    }
    log::info(format("Device %zu (%s): %zu rail%s:%s", devices.size(), device.name.c_str(),
                     device.rails.size(), device.rails.size() == 1 ? "" : "s", names.c_str()));
    devices.push_back(device);
  }
  if (!fabric.ordered_placement && environment::set_defaults({{"NCCL_PROTO", "simple"}}).empty() &&
      !equal_ignoring_case(environment::get("NCCL_PROTO"), "simple")) {
    log::warn("NCCL_PROTO permits LL or LL128, which can corrupt data on this fabric");
  }
  return devices;
}

}  // namespace weft::platform
