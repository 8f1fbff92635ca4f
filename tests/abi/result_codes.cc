// Status against the result codes in NCCL's own header. Exits with automake's code for a skipped
// test where that header is not installed.
#include <cstdio>

#include "weft/base/error.h"

#if __has_include(<nccl.h>) && __has_include(<cuda_runtime.h>) && __has_include(<crt/host_config.h>)
#include <nccl.h>

namespace {
constexpr bool same(weft::Status ours, ncclResult_t theirs) {
  return static_cast<int>(ours) == static_cast<int>(theirs);
}
}  // namespace

static_assert(sizeof(weft::Status) == sizeof(ncclResult_t));
static_assert(same(weft::Status::ok, ncclSuccess));
static_assert(same(weft::Status::cuda_error, ncclUnhandledCudaError));
static_assert(same(weft::Status::system_error, ncclSystemError));
static_assert(same(weft::Status::internal_error, ncclInternalError));
static_assert(same(weft::Status::invalid_argument, ncclInvalidArgument));
static_assert(same(weft::Status::invalid_usage, ncclInvalidUsage));
static_assert(same(weft::Status::remote_error, ncclRemoteError));

int main() { std::printf("Result codes match nccl.h %d.%d\n", NCCL_MAJOR, NCCL_MINOR); }
#else
int main() {
  std::puts("Skipped: nccl.h, or the CUDA runtime header that it needs, is not installed");
  return 77;
}
#endif
