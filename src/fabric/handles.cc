#include "weft/fabric/handles.h"

#include <rdma/fi_errno.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstddef>
#include <string_view>

#include "weft/base/error.h"
#include "weft/base/log.h"
#include "weft/base/text.h"

namespace weft::fabric {
namespace {

#if FI_MAJOR_VERSION > 1 || FI_MINOR_VERSION >= 22
static_assert(option::kCudaApiPermitted == FI_OPT_CUDA_API_PERMITTED);
static_assert(option::kSharedMemoryPermitted == FI_OPT_SHARED_MEMORY_PERMITTED);
static_assert(option::kMaxRmaSize == FI_OPT_MAX_RMA_SIZE);
static_assert(kRegisterDmaBuf == FI_MR_DMABUF);
static_assert(sizeof(DmaBufRange) == sizeof(fi_mr_dmabuf));
static_assert(offsetof(DmaBufRange, address_of_byte_zero) == offsetof(fi_mr_dmabuf, base_addr));
#endif

std::string remedy_for(long error, std::string_view call) {
  if (error == FI_ENOSYS && call == "fi_domain")
    return " On Slingshot this means that the job has no VNI: for a single node, run with "
           "Slurm's --network=single_node_vni.";
  if (error == FI_EMFILE) return " Raise the limit on open files (ulimit -n).";
  rlimit limit{};
  if ((error == FI_ENOMEM || error == EPERM) && getrlimit(RLIMIT_MEMLOCK, &limit) == 0 &&
      limit.rlim_cur != RLIM_INFINITY)
    return format(
        " The locked-memory limit (ulimit -l) is %llu KiB: set it to unlimited, in a container "
        "with --ulimit memlock=-1.",
        static_cast<unsigned long long>(limit.rlim_cur / 1024));
  if (error == FI_ENOMEM) return " The host, its container or the NIC is out of memory.";
  return {};
}

}  // namespace

void Closer::close(fid* object) {
  if (const int result = fi_close(object))
    log::warn(format("fi_close failed: %s", fi_strerror(-result)));
}

// A connection takes more than one, and a provider gives back those it got when the next fails.
std::string local_obstacle() {
  std::array<int, 4> descriptors{};
  int error = 0;
  for (int& descriptor : descriptors)
    if ((descriptor = eventfd(0, EFD_CLOEXEC)) < 0) error = errno;
  for (const int descriptor : descriptors)
    if (descriptor >= 0) close(descriptor);
  if (error == ENFILE) return "This host is out of file descriptors: raise fs.file-max.";
  rlimit limit{};
  if (error != EMFILE || getrlimit(RLIMIT_NOFILE, &limit) != 0) return {};
  return format(
      "This process is out of file descriptors: raise the limit on open files (ulimit -n) from "
      "%llu.",
      static_cast<unsigned long long>(limit.rlim_cur));
}

void check(long result, const char* call, const std::string& nic) {
  if (result >= 0) return;
  throw Error(Status::system_error,
              format("%s failed on NIC %s: %s.%s", call, nic.c_str(),
                     fi_strerror(static_cast<int>(-result)), remedy_for(-result, call).c_str()));
}

}  // namespace weft::fabric
