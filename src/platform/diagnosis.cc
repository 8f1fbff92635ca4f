#include "weft/platform/diagnosis.h"

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "platform/files.h"
#include "weft/base/environment.h"
#include "weft/base/locked_memory.h"
#include "weft/base/text.h"

namespace weft::platform {

std::string expected_fabric_name(const Machine& machine) {
  if (machine.has(PciKind::efa) || machine.instance().gpu_direct) return "EFA";
  return machine.has(PciKind::slingshot) ? "Slingshot" : "";
}

std::string diagnose_device_files(const Machine& machine) {
  for (const PciDevice& nic : machine.devices) {
    if (!nic.handed_out || (nic.kind != PciKind::efa && nic.kind != PciKind::slingshot)) continue;
    const int error = error_of_opening(machine.root + nic.device_file);
    if (error == 0) continue;
    const char* remedy = error == EMFILE ? "raise the limit on open files (ulimit -n)"
                         : error == EACCES
                             ? "give this user read and write access to it"
                             : "pass it to the container as a device (--device), not as a volume";
    return format("%s, the device file of NIC %s, cannot be opened (%s): %s",
                  nic.device_file.c_str(), nic.name.c_str(), std::strerror(error), remedy);
  }
  return {};
}

std::string diagnose_missing_fabric(const Machine& machine) {
  const bool efa = expected_fabric_name(machine) == "EFA";
  const char* provider = efa ? "efa" : "cxi";
  const auto nics = machine.all(efa ? PciKind::efa : PciKind::slingshot);
  if (nics.empty()) {
    return format("This %s has no EFA device: launch it with network interfaces of type efa",
                  machine.product_name.c_str());
  }
  if (std::all_of(nics.begin(), nics.end(), [](auto* nic) { return nic->device_file.empty(); })) {
    return format(
        "No driver has claimed NIC %s: load the %s on the host", nics[0]->address.c_str(),
        efa ? "efa and ib_uverbs modules, which the EFA installer provides," : "cxi driver");
  }
  if (std::none_of(nics.begin(), nics.end(), [](auto* nic) { return nic->handed_out; })) {
    return efa ? "/dev/infiniband has no EFA device: start the container with --device "
                 "/dev/infiniband, or request vpc.amazonaws.com/efa in Kubernetes"
               : "There is no /dev/cxi*: pass those devices to the container";
  }
  const std::string filter = environment::get("FI_PROVIDER");
  if (!filter.empty() && (filter.find(provider) != std::string::npos) == filter.starts_with('^')) {
    return format("FI_PROVIDER=%s rules out %s: unset it", filter.c_str(), provider);
  }
  if (std::string why = diagnose_device_files(machine); !why.empty()) return why;
  std::string advice = format(
      "Check that `fi_info -p %s` lists the NICs, and that %s libfabric comes "
      "first on LD_LIBRARY_PATH",
      provider, efa ? "the EFA installer's" : "the site's");
  if (const auto locked = locked_memory(); locked && !locked->exempt) {
    advice += ". Locked memory is limited to " + std::to_string(locked->limit >> 10) +
              " KiB: raise it with `ulimit -l unlimited`";
  }
  return advice;
}

}  // namespace weft::platform
