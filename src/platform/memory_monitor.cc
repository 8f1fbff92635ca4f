#include "weft/platform/memory_monitor.h"

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "platform/files.h"

namespace weft::platform {
namespace {

constexpr int kUserModeOnly = 1;  // needs no privilege; missing from headers before Linux 5.11

bool userfaultfd_starts(int flags) {
  const int descriptor = static_cast<int>(syscall(SYS_userfaultfd, O_CLOEXEC | flags));
  if (descriptor < 0) return false;
  uffdio_api wanted{};
  wanted.api = UFFD_API;
  wanted.features = UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMOVE | UFFD_FEATURE_EVENT_REMAP;
  const bool granted = ioctl(descriptor, UFFDIO_API, &wanted) == 0;
  close(descriptor);
  return granted;
}

}  // namespace

// From 2.0, libfabric asks for user mode if it was built with headers that have it. Earlier
// releases take the name kdreg2 to mean their default monitor.
MemoryMonitors probe_memory_monitors(const Machine& machine, uint32_t libfabric_major) {
  const bool recent = libfabric_major >= 2;
  return {.userfaultfd = userfaultfd_starts(0) || (recent && userfaultfd_starts(kUserModeOnly)),
          .kdreg2 = recent && error_of_opening(machine.root + "/dev/kdreg2") == 0};
}

}  // namespace weft::platform
