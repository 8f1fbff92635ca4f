#include "cuda/dmabuf.h"

#include <cuda.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>

#include "cuda/devices.h"
#include "cuda/entry_points.h"
#include "cuda/memory.h"

namespace standin {
namespace {

std::atomic<bool> has_exported;

}  // namespace

bool has_exported_dmabuf() { return has_exported; }

}  // namespace standin

using namespace standin;

extern "C" CUresult cuMemGetHandleForAddressRange(void* out, CUdeviceptr address, size_t size,
                                                  CUmemRangeHandleType, unsigned long long) {
  if (!devices().dmabuf) return CUDA_ERROR_NOT_SUPPORTED;
  const auto memory = allocation_at(reinterpret_cast<void*>(address));
  if (!memory || memory->kind != Memory::Device || (address | size) % getpagesize())
    return CUDA_ERROR_INVALID_VALUE;

  const int file = memfd_create("dma-buf", MFD_CLOEXEC);
  const uint64_t extent[] = {address, size};
  if (write(file, extent, sizeof extent) != sizeof extent) {
    close(file);
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
  *static_cast<int*>(out) = file;
  if (called_from("libnccl.so", __builtin_return_address(0))) has_exported = true;
  return CUDA_SUCCESS;
}
