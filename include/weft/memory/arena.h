// Registered host memory for the plugin's own use.
#pragma once

#include <map>
#include <memory>
#include <vector>

#include "weft/memory/registrar.h"

namespace weft::memory {

size_t page_size();

// Whole pages of its own: a NIC's driver may withhold registered pages from a forked child, which
// must not cost the child any of its heap.
class Slab {
 public:
  Slab(Registrar& registrar, Use use, size_t size);

  char* data() const { return pages_.get(); }
  const Region& region() const { return *region_; }

 private:
  struct Unmap {
    size_t size;
    void operator()(char* pages) const;
  };

  std::unique_ptr<char, Unmap> pages_{nullptr, Unmap{0}};
  std::shared_ptr<const Region> region_;
};

struct Block {
  char* data = nullptr;
  const Region* region = nullptr;
};

// Equal blocks, many to a registration. Used under its worker's lock.
class Arena {
 public:
  Arena(Registrar& registrar, Use use, size_t block_size, size_t blocks_per_slab);

  void reserve(size_t blocks);  // so that this many can be out without a registration
  bool trim(size_t blocks);     // frees an idle slab if these still fit; false once none is spare
  Block take();
  void give(Block block) { free_.push_back(block); }  // never allocates

  // For a block that a peer may still write to: nobody gets it again.
  void retire(Block block);
  // Frees a slab that has retired blocks, if all its others are back.
  void drop_if_spent(const Region* region);

 private:
  struct Stock {
    Slab slab;
    size_t retired = 0;
  };

  void add_slab();
  bool drop_if_idle(const Region* region);

  Registrar& registrar_;
  const Use use_;
  const size_t block_size_;
  const size_t blocks_per_slab_;
  std::map<const Region*, Stock> slabs_;
  std::vector<Block> free_;
};

// A block that goes back when its owner is destroyed.
class Lease : public Block {
 public:
  explicit Lease(Arena& arena) : Block(arena.take()), arena_(arena) {}
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;
  ~Lease();

  void retire_afterwards() { retires_ = true; }

 private:
  Arena& arena_;
  bool retires_ = false;
};

}  // namespace weft::memory
