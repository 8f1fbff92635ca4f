// GPU memory, which the stand-in driver allocates and the provider's NICs reach.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>

#pragma GCC visibility push(default)
namespace weft::sim {

// The address range itself faults. The contents exist twice: as the NICs left them, and as the GPU
// sees them. A flush copies from the first to the second. A registration keeps them alive after the
// range is freed, as pinning does.
struct GpuMemory {
  // With an `address`, it takes over a range that is already reserved.
  GpuMemory(size_t size, int ordinal, uintptr_t address = 0);
  GpuMemory(const GpuMemory&) = delete;
  GpuMemory& operator=(const GpuMemory&) = delete;
  ~GpuMemory();

  bool holds(uintptr_t address, size_t length) const {
    return address >= start && length <= bytes && address - start <= bytes - length;
  }

  uintptr_t start = 0;  // 0 if there was no room
  size_t bytes;         // whole pages
  int device;
  std::mutex mutex;  // for the contents
  std::byte* placed = nullptr;
  std::byte* visible = nullptr;
  std::map<uintptr_t, uint64_t> segments;  // their starts and buffer ids, under the mutex
};

// What a DMA-BUF descriptor holds.
struct DmabufRecord {
  uintptr_t start;
  size_t bytes;
};

struct GpuSettings {
  int count;
  bool gdr;
  bool dmabuf;
};

// Any thread may call these.
GpuSettings gpu_settings();
// From then on, memory that the driver did not allocate is known not to be GPU memory.
void note_driver_in_use();
bool driver_in_use();
std::shared_ptr<GpuMemory> allocate_gpu_memory(size_t bytes, int device);
bool free_gpu_memory(uintptr_t start);
bool remap_gpu_memory(uintptr_t start, size_t bytes);  // see weft_sim_remap
std::shared_ptr<GpuMemory> find_gpu_memory(uintptr_t address);

}  // namespace weft::sim
#pragma GCC visibility pop
