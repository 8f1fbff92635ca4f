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
#include "weft/base/locked_memory.h"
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

// About what a call pins: the rings of a queue, or else a chunk of the provider's packet buffers.
constexpr uint64_t kRingBytes = 2 << 20;
constexpr uint64_t kPacketPoolBytes = 64 << 20;

std::string explain_no_memory(std::string_view call) {
  const bool on_nic = call == "fi_endpoint" || call == "fi_enable" || call == "fi_cq_open";
  const bool moves_data = call.starts_with("fi_cq_read") || call.ends_with("msg") ||
                          call.ends_with("recv") || call.ends_with("send");
  if (on_nic || moves_data || call == "fi_domain")
    if (auto why = pinning_obstacle(moves_data ? kPacketPoolBytes : kRingBytes); !why.empty())
      return why;
  return on_nic
             ? "The NIC is out of queues, or the host or its container is out of memory. A lower "
               "OFI_NCCL_MAX_WORKERS needs less of both."
             : "The host or its container is out of memory.";
}

std::string remedy_for(int error, std::string_view call) {
  if (error == FI_ENOSYS && call == "fi_domain")
    return "On Slingshot this means that the job has no VNI: for a single node, run with "
           "Slurm's --network=single_node_vni.";
  // Providers give all sorts of codes for this.
  if (auto why = local_obstacle(); !why.empty()) return why;
  if (error == FI_EMFILE) return "Raise the limit on open files (ulimit -n).";
  if (call.starts_with("fi_mr_")) return {};
  if (error == FI_ENOMEM) return explain_no_memory(call);
  if (error != EPERM && error != FI_EACCES) return {};
  if (call == "fi_fabric" || call == "fi_domain" || call == "fi_getinfo")
    return "Check that this process may open the NIC's device file, in /dev/infiniband or "
           "/dev/cxi*.";
  return pinning_obstacle(kRingBytes);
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

std::string pinning_obstacle(uint64_t bytes) {
  const auto locked = locked_memory();
  if (!locked || locked->has_room_for(bytes)) return {};
  return format(
      "The locked-memory limit (ulimit -l) is %ju KiB, of which %ju are in use: set it to "
      "unlimited, "
      "in a container with --ulimit memlock=-1.",
      uintmax_t{locked->limit >> 10}, uintmax_t{locked->pinned >> 10});
}

void check(long result, const char* call, const std::string& nic) {
  if (result >= 0) return;
  const int error = static_cast<int>(-result);
  const std::string remedy = remedy_for(error, call);
  throw CallError(error, format("%s failed on NIC %s: %s.%s%s", call, nic.c_str(),
                                fi_strerror(error), remedy.empty() ? "" : " ", remedy.c_str()));
}

}  // namespace weft::fabric
