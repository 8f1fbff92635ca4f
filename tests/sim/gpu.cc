#include "tests/sim/gpu.h"

#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <map>

#include "tests/sim/world.h"

namespace weft::sim {
namespace {

size_t page_bytes() { return sysconf(_SC_PAGESIZE); }

// The page after the range keeps two allocations from touching.
size_t reserved_bytes(const GpuMemory& memory) { return memory.bytes + page_bytes(); }

uint64_t new_buffer_id() {
  static std::atomic<uint64_t> last;
  return ++last;
}

}  // namespace

GpuMemory::GpuMemory(size_t size, int ordinal, uintptr_t address)
    : bytes((size + page_bytes() - 1) / page_bytes() * page_bytes()), device(ordinal) {
  constexpr int kFlags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  if (size > size_t{80} << 30) return;
  void* contents = mmap(nullptr, 2 * bytes, PROT_READ | PROT_WRITE, kFlags, -1, 0);
  if (contents == MAP_FAILED) return;
  placed = static_cast<std::byte*>(contents);
  visible = placed + bytes;
  void* range = address ? reinterpret_cast<void*>(address)
                        : mmap(nullptr, reserved_bytes(*this), PROT_NONE, kFlags, -1, 0);
  if (range != MAP_FAILED) start = reinterpret_cast<uintptr_t>(range);
  segments[start] = new_buffer_id();
}

GpuMemory::~GpuMemory() {
  if (placed) munmap(placed, 2 * bytes);
}

GpuSettings gpu_settings() {
  const Locked lock;
  const Settings& settings = world().settings;
  return {settings.gpus, settings.gdr, settings.dmabuf != Settings::Dmabuf::off};
}

void note_driver_in_use() { world().driver_in_use = true; }

bool driver_in_use() { return world().driver_in_use; }

std::shared_ptr<GpuMemory> allocate_gpu_memory(size_t bytes, int device) {
  auto memory = std::make_shared<GpuMemory>(bytes, device);
  if (memory->start == 0) return nullptr;
  const Locked lock;
  world().gpu_memory[memory->start] = memory;
  return memory;
}

bool free_gpu_memory(uintptr_t start) {
  const Locked lock;
  const auto entry = world().gpu_memory.extract(start);
  if (entry) munmap(reinterpret_cast<void*>(start), reserved_bytes(*entry.mapped()));
  return !entry.empty();
}

bool remap_gpu_memory(uintptr_t start, size_t bytes) {
  const auto old = find_gpu_memory(start);
  if (!old || bytes == 0 || (start | bytes) % page_bytes() || !old->holds(start, bytes))
    return false;
  if (bytes == old->bytes) {
    const auto fresh = std::make_shared<GpuMemory>(bytes, old->device, start);
    const Locked lock;
    world().gpu_memory[start] = fresh;
    return true;
  }
  const std::lock_guard lock(old->mutex);
  auto& segments = old->segments;
  if (old->holds(start + bytes, 1)) segments.try_emplace(start + bytes, new_buffer_id());
  segments.erase(segments.lower_bound(start), segments.lower_bound(start + bytes));
  segments[start] = new_buffer_id();
  return true;
}

std::shared_ptr<GpuMemory> find_gpu_memory(uintptr_t address) {
  const Locked lock;
  return world().gpu_memory_at(address);
}

}  // namespace weft::sim
