#include "weft/memory/arena.h"

#include <sys/mman.h>
#include <unistd.h>

#include <new>

namespace weft::memory {

size_t page_size() {
  static const auto size = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  return size;
}

Slab::Slab(Registrar& registrar, Use use, size_t size) {
  size = (size + page_size() - 1) / page_size() * page_size();
  void* pages = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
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

Block Arena::take() {
  if (free_.empty()) {
    free_.reserve((slabs_.size() + 1) * blocks_per_slab_);
    const Slab& slab = slabs_.emplace_back(registrar_, use_, block_size_ * blocks_per_slab_);
    for (size_t i = blocks_per_slab_; i-- > 0;)
      give({slab.data() + i * block_size_, &slab.region()});
  }
  const Block block = free_.back();
  free_.pop_back();
  return block;
}

}  // namespace weft::memory
