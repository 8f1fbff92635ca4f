#include "tests/gpu/provider_spy.h"

#include <sys/vfs.h>

#include "driver/buffer.h"
#include "tests/gpu/cuda.h"
#include "weft/fabric/handles.h"

namespace weft::test {

ProviderSpy spy;

int allocate_and_free() {
  driver::use_gpu(0);
  GpuAddress scratch = 0;
  const int error = try_cuda("cuMemAlloc_v2", &scratch, size_t{8192});
  return error != 0 ? error : try_cuda("cuMemFree_v2", scratch);
}

namespace {

constexpr long kDmaBufFileSystem = 0x444d4142;  // missing from headers before Linux 5.3

// The simulator has one table of each kind.
fi_ops_fabric* real_fabric_ops;
fi_ops_mr* real_memory_ops;

int register_memory(fid* domain, const fi_mr_attr* attributes, uint64_t flags, fid_mr** region) {
  const bool by_descriptor = (flags & fabric::kRegisterDmaBuf) != 0;
  struct statfs file_system {};
  if (by_descriptor)
    fstatfs(reinterpret_cast<const fabric::DmaBufRange*>(attributes->mr_iov)->fd, &file_system);
  spy.latest_was_dmabuf = file_system.f_type == kDmaBufFileSystem;
  spy.latest_gpu = attributes->iface == FI_HMEM_CUDA ? attributes->device.cuda : -1;
  ++spy.registrations;
  if (attributes->iface == FI_HMEM_CUDA) spy.driver_errors += allocate_and_free() != 0;
  return real_memory_ops->regattr(domain, attributes, flags, region);
}

int open_domain(fid_fabric* fabric, fi_info* info, fid_domain** domain, void* context) {
  ++spy.domains;
  spy.driver_errors += allocate_and_free() != 0;
  if (const int error = real_fabric_ops->domain(fabric, info, domain, context)) return error;
  static fi_ops_mr ops = *(real_memory_ops = (*domain)->mr);
  ops.regattr = register_memory;
  (*domain)->mr = &ops;
  return 0;
}

}  // namespace
}  // namespace weft::test

extern "C" [[gnu::visibility("default")]] int fi_fabric(fi_fabric_attr* attributes,
                                                        fid_fabric** fabric, void* context) {
  static const auto real = reinterpret_cast<decltype(&fi_fabric)>(
      dlsym(dlopen("libfabric.so.1", RTLD_NOW), "fi_fabric"));
  if (const int error = real(attributes, fabric, context)) return error;
  static fi_ops_fabric ops = *(weft::test::real_fabric_ops = (*fabric)->ops);
  ops.domain = weft::test::open_domain;
  (*fabric)->ops = &ops;
  return 0;
}
