#include "driver/buffer.h"

#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <map>
#include <mutex>
#include <utility>

#include "weft/base/text.h"

namespace weft::driver {
namespace {

using GpuAddress = unsigned long long;
constexpr int kDmaBufHandle = 1;

void* cuda_library() {
  static void* const library = [] {
    void* opened = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!opened) throw Error(Status::cuda_error, format("no CUDA driver: %s", dlerror()));
    return opened;
  }();
  return library;
}

// The arguments must have exactly the types that the driver declares.
template <class... Arguments>
void call_cuda(const char* name, Arguments... arguments) {
  const auto function = reinterpret_cast<int (*)(Arguments...)>(dlsym(cuda_library(), name));
  if (!function) throw Error(Status::cuda_error, format("the CUDA driver lacks %s", name));
  if (const int result = function(arguments...)) {
    throw Error(Status::cuda_error, format("%s failed with CUDA error %d", name, result));
  }
}

void* primary_context(int gpu) {
  static std::mutex mutex;
  static std::map<int, void*> contexts;
  const std::lock_guard lock(mutex);
  void*& context = contexts[gpu];
  if (!context) {
    int device = 0;
    call_cuda("cuInit", 0U);
    call_cuda("cuDeviceGet", &device, gpu);
    call_cuda("cuDevicePrimaryCtxRetain", &context, device);
  }
  return context;
}

GpuAddress address_of(const std::byte* data) { return reinterpret_cast<GpuAddress>(data); }

}  // namespace

void use_gpu(int gpu) { call_cuda("cuCtxSetCurrent", primary_context(gpu)); }

int gpu_count() {
  int count = 0;
  try {
    call_cuda("cuInit", 0U);
    call_cuda("cuDeviceGetCount", &count);
  } catch (const Error&) {
    return 0;
  }
  return count;
}

std::string pci_path_of_gpu(int gpu) try {
  constexpr int kBus = 33, kSlot = 34, kDomain = 50;
  int device = 0, bus = 0, slot = 0, domain = 0;
  call_cuda("cuDeviceGet", &device, gpu);
  call_cuda("cuDeviceGetAttribute", &bus, kBus, device);
  call_cuda("cuDeviceGetAttribute", &slot, kSlot, device);
  call_cuda("cuDeviceGetAttribute", &domain, kDomain, device);
  return std::filesystem::canonical(
      format("/sys/bus/pci/devices/%04x:%02x:%02x.0", domain, bus, slot));
} catch (const std::exception&) {
  return {};
}

Buffer::Buffer(size_t size, Memory memory, int gpu) : size_(size), memory_(memory), gpu_(gpu) {
  if (memory == Memory::cuda) {
    use_gpu(gpu);
    GpuAddress address = 0;
    call_cuda("cuMemAlloc_v2", &address, mapped_size());
    data_ = reinterpret_cast<std::byte*>(address);
    return;
  }
  void* pages =
      mmap(nullptr, mapped_size(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) {
    throw Error(Status::system_error,
                format("cannot allocate %zu bytes of host memory: %s", size, strerror(errno)));
  }
  data_ = static_cast<std::byte*>(pages);
}

Buffer::Buffer(Buffer&& other) noexcept
    : data_(std::exchange(other.data_, nullptr)),
      size_(other.size_),
      memory_(other.memory_),
      gpu_(other.gpu_) {}

Buffer::~Buffer() {
  if (!data_) return;
  if (memory_ == Memory::host) {
    munmap(data_, mapped_size());
    return;
  }
  try {
    use_gpu(gpu_);
    call_cuda("cuMemFree_v2", address_of(data_));
  } catch (const Error&) {
    // A driver that cannot free has failed in some earlier call, which was reported.
  }
}

void Buffer::write(size_t offset, const void* from, size_t size) {
  check_range(offset, size);
  if (size == 0) return;
  if (memory_ == Memory::host) {
    std::memcpy(data_ + offset, from, size);
    return;
  }
  use_gpu(gpu_);
  call_cuda("cuMemcpyHtoD_v2", address_of(data_ + offset), from, size);
  // A copy from pageable memory can return while its DMA is still under way.
  if (dlsym(cuda_library(), "cuCtxSynchronize")) call_cuda("cuCtxSynchronize");
}

void Buffer::read(size_t offset, void* to, size_t size) const {
  check_range(offset, size);
  if (size == 0) return;
  if (memory_ == Memory::host) {
    std::memcpy(to, data_ + offset, size);
    return;
  }
  use_gpu(gpu_);
  call_cuda("cuMemcpyDtoH_v2", to, address_of(data_ + offset), size);
}

int Buffer::export_dmabuf() const {
  if (memory_ != Memory::cuda) return -1;
  int fd = -1;
  use_gpu(gpu_);
  try {
    call_cuda("cuMemGetHandleForAddressRange", static_cast<void*>(&fd), address_of(data_),
              mapped_size(), kDmaBufHandle, 0ULL);
  } catch (const Error&) {
    return -1;
  }
  return fd;
}

size_t Buffer::mapped_size() const {
  const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  return (std::max<size_t>(size_, 1) + page - 1) / page * page;
}

void Buffer::check_range(size_t offset, size_t size) const {
  if (offset > size_ || size > size_ - offset) {
    throw Error(
        Status::invalid_argument,
        format("%zu bytes at offset %zu pass the end of a buffer of %zu", size, offset, size_));
  }
}

}  // namespace weft::driver
