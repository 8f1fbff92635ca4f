#include "weft/memory/arena.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <new>

#include "weft/base/mark.h"
#include "weft/base/random.h"

namespace weft::memory {
namespace {

// EFA gives out keys again, and the kernel addresses. With both the same, a write that was meant
// for an earlier slab would land in this one. The kernel takes this as a hint.
void* unlikely_address() {
  constexpr uintptr_t kSpread = uintptr_t{1} << 36;
  const auto library = reinterpret_cast<uintptr_t>(&page_size);
  return reinterpret_cast<void*>((library - kSpread - random_bits() % kSpread) & -page_size());
}

}  // namespace

size_t page_size() {
  static const auto size = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  return size;
}

Slab::Slab(Registrar& registrar, Use use, size_t size) {
  size = (size + page_size() - 1) / page_size() * page_size();
  void* pages =
      mmap(unlikely_address(), size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) throw std::bad_alloc();
  pages_ = {static_cast<char*>(pages), Unmap{size}};
  region_ = registrar.add({.address = reinterpret_cast<uintptr_t>(pages), .size = size}, use);
}

void Slab::Unmap::operator()(char* pages) const { munmap(pages, size); }

Arena::Arena(Registrar& registrar, Use use, size_t block_size, size_t blocks_per_slab)
    : registrar_(registrar),
      use_(use),
      block_size_(block_size),
      blocks_per_slab_(blocks_per_slab) {}

void Arena::add_slab() {
  free_.reserve((slabs_.size() + 1) * blocks_per_slab_);
  Slab made(registrar_, use_, block_size_ * blocks_per_slab_);
  const Region* region = &made.region();
  char* const data = made.data();
  slabs_.emplace(region, Stock{std::move(made)});
  for (size_t i = blocks_per_slab_; i-- > 0;) give({data + i * block_size_, region});
}

void Arena::reserve(size_t blocks) {
  while (slabs_.size() * blocks_per_slab_ < blocks) add_slab();
}

Block Arena::take() {
  if (free_.empty()) add_slab();
  const Block block = free_.back();
  free_.pop_back();
  return block;
}

void Arena::retire(Block block) { ++slabs_.find(block.region)->second.retired; }

bool Arena::drop_if_idle(const Region* region) {
  const size_t retired = slabs_.find(region)->second.retired;
  const auto within = [&](Block block) { return block.region == region; };
  if (retired + std::ranges::count_if(free_, within) != blocks_per_slab_) return false;
  std::erase_if(free_, within);
  slabs_.erase(region);
  return true;
}

void Arena::drop_if_spent(const Region* region) {
  if (slabs_.find(region)->second.retired != 0 && drop_if_idle(region)) mark("spent-slab-dropped");
}

bool Arena::trim(size_t blocks) {
  if (slabs_.size() * blocks_per_slab_ < blocks + blocks_per_slab_) return false;
  for (const auto& [region, stock] : slabs_)
    if (drop_if_idle(region)) break;
  return true;
}

Lease::~Lease() {
  if (retires_)
    arena_.retire({data, region});
  else
    arena_.give({data, region});
  arena_.drop_if_spent(region);
}

}  // namespace weft::memory
