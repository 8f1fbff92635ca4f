#include "weft/base/locked_memory.h"

#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <fstream>
#include <string>

namespace weft {
namespace {

bool may_lock_any_amount() {
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  __user_cap_data_struct data[2] = {};
  if (syscall(SYS_capget, &header, data) != 0) return false;
  // Only the first user namespace's capabilities count, and it alone maps every id.
  uint64_t inside = 0;
  uint64_t outside = 0;
  uint64_t count = UINT32_MAX;
  std::ifstream("/proc/self/uid_map") >> inside >> outside >> count;
  return count == UINT32_MAX && (data[0].effective & (1U << CAP_IPC_LOCK)) != 0;
}

uint64_t pinned_bytes() {
  std::ifstream status("/proc/self/status");
  uint64_t kibibytes = 0;
  for (std::string word; status >> word;)
    if (word == "VmPin:") status >> kibibytes;
  return kibibytes << 10;
}

}  // namespace

std::optional<LockedMemory> locked_memory() {
  rlimit limit{};
  if (getrlimit(RLIMIT_MEMLOCK, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) return {};
  return LockedMemory{limit.rlim_cur, pinned_bytes(), may_lock_any_amount()};
}

}  // namespace weft
