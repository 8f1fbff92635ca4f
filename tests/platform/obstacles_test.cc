// What the host can put in libfabric's way.
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <filesystem>
#include <fstream>

#include "tests/platform/harness.h"
#include "tests/support/catch.h"
#include "weft/platform/diagnosis.h"
#include "weft/platform/memory_monitor.h"

namespace weft::platform::testing {
namespace {

namespace fs = std::filesystem;
using environment::get;

// A fixture machine whose /dev is an empty folder of the test's own.
Machine with_own_devices(const std::string& name) {
  Machine machine = fixture(name);
  machine.root += "/scratch";
  fs::remove_all(machine.root);
  fs::create_directories(machine.root + "/dev/infiniband");
  return machine;
}

// As Docker does.
void block_userfaultfd() {
  sock_filter steps[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                         BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_userfaultfd, 0, 1),
                         BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
                         BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
  const sock_fprog program{std::size(steps), steps};
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 ||
      prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) != 0)
    throw std::runtime_error("seccomp refused the filter");
}

TEST_CASE("cxi gets a memory monitor that can start") {
  const Machine machine = with_own_devices("slingshot");
  const auto chosen = [&](uint32_t libfabric_major) {
    const Sandbox sandbox;
    return run_in_child([&] {
             block_userfaultfd();
             Machine tried = machine;
             tried.monitors = probe_memory_monitors(machine, libfabric_major);
             prepare_fabric(tried);
             std::fputs(get("FI_MR_CACHE_MONITOR").c_str(), stderr);
             for (const std::string& line : sandbox.warnings)
               std::fputs(("; " + line).c_str(), stderr);
           })
        .output;
  };
  CHECK(chosen(2).starts_with("disabled; NET/OFI userfaultfd is unavailable"));
  std::ofstream(machine.root + "/dev/kdreg2").flush();
  CHECK(chosen(2) == "kdreg2");
  CHECK(chosen(1).starts_with("disabled;"));

  const Sandbox sandbox({{"FI_PROVIDER", "cxi"}});
  CHECK(run_in_child([] {
          block_userfaultfd();
          prepare_fabric(read_settings());
          std::fputs(get("FI_MR_CACHE_MONITOR").c_str(), stderr);
        }).output == "disabled");
}

TEST_CASE("a memory monitor of the user's that cannot start is kept, with a warning") {
  const Sandbox sandbox({{"FI_MR_CACHE_MONITOR", "userfaultfd"}});
  Machine machine = fixture("slingshot");
  machine.monitors = {.userfaultfd = false, .kdreg2 = true};
  prepare_fabric(machine);
  CHECK(get("FI_MR_CACHE_MONITOR") == "userfaultfd");
  CHECK_THAT(sandbox.warnings.at(0), ContainsSubstring("=userfaultfd cannot start"));
}

TEST_CASE("a device file that cannot be opened is named") {
  for (const char* name : {"p4d", "slingshot"}) {
    const Sandbox sandbox;
    CHECK(diagnose_device_files(fixture(name)).empty());
    const Machine machine = with_own_devices(name);
    std::string last;
    for (const PciDevice& device : machine.devices)
      if (device.handed_out) std::ofstream(machine.root + (last = device.device_file)).flush();
    fs::remove(machine.root + last);
    fs::create_directory(machine.root + last);  // which even root cannot open for writing
    const auto names_it = ContainsSubstring(last + ", the device file of NIC");

    report_no_fabric({}, machine, "nothing matched");
    CHECK_THAT(sandbox.warnings.at(0), names_it);
    FabricSummary others = healthy_fabric(machine);
    others.nics.pop_back();
    plan_devices({}, machine, others);
    CHECK_THAT(sandbox.infos, names_it);
  }
}

TEST_CASE("FI_EFA_USE_DEVICE_RDMA=1 reaches libfabric only where EFA is known to have RDMA") {
  const char* name = "FI_EFA_USE_DEVICE_RDMA";
  Machine machine = fixture("g5");
  for (const char* type : {"g4dn.12xlarge", "c5n.18xlarge", "p3dn.24xlarge", ""}) {
    machine.product_name = type;
    for (const std::string value : {"1", "Yes", "0"}) {
      CAPTURE(type, value);
      const Sandbox sandbox({{name, value}});
      prepare_fabric(machine);
      CHECK(get(name) == (value == "0" ? "0" : ""));
      CHECK((sandbox.infos.find(name) != std::string::npos) == (value != "0"));
    }
  }
  const Sandbox sandbox({{name, "1"}});
  prepare_fabric(fixture("p4d"));
  CHECK(get(name) == "1");
}

}  // namespace
}  // namespace weft::platform::testing
