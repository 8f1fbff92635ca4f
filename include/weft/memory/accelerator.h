// The few things that the plugin asks of a GPU's driver. None is on the data path.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

namespace weft::memory {

// Any thread may call it.
class Accelerator {
 public:
  virtual ~Accelerator() = default;

  // The GPU that holds `address`, or -1 for host memory that the driver knows. Otherwise throws.
  virtual int device_of(const void* address) const = 0;

  // A number for each mapping that the range touches, sorted. Whatever is later mapped at the same
  // address has another. Empty if the driver cannot tell.
  virtual std::vector<uint64_t> mappings_of(uintptr_t begin, uintptr_t end) const = 0;

  virtual bool exports_dmabuf() const = 0;

  // Runs work in which libfabric may call the driver, without harming another thread's graph
  // capture.
  virtual void outside_capture(const std::function<void()>& work) const = 0;
};

// Null on a machine without the driver or without a GPU.
std::unique_ptr<Accelerator> open_cuda();

}  // namespace weft::memory
