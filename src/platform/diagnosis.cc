#include "weft/platform/diagnosis.h"

#include <sys/resource.h>

#include <algorithm>

#include "weft/base/environment.h"
#include "weft/base/text.h"

namespace weft::platform {

std::string expected_fabric_name(const Machine& machine) {
  if (machine.has(PciKind::efa) || machine.instance().gpu_direct) return "EFA";
  return machine.has(PciKind::slingshot) ? "Slingshot" : "";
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
  std::string advice = format(
      "Check that `fi_info -p %s` lists the NICs, and that %s libfabric comes "
      "first on LD_LIBRARY_PATH",
      provider, efa ? "the EFA installer's" : "the site's");
  if (rlimit limit{}; getrlimit(RLIMIT_MEMLOCK, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY) {
    advice += ". Locked memory is limited to " + std::to_string(limit.rlim_cur >> 10) +
              " KiB: raise it with `ulimit -l unlimited`";
  }
  return advice;
}

}  // namespace weft::platform
