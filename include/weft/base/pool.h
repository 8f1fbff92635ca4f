#pragma once

#include <array>
#include <memory>
#include <vector>

namespace weft {

// Objects with stable addresses, linked through their `next` member while free. It allocates only
// when more are out than ever before.
template <class T>
class Pool {
 public:
  Pool() { grow(); }

  T* take() {
    if (!free_) [[unlikely]]
      grow();
    T* item = free_;
    free_ = item->next;
    return item;
  }

  void give(T* item) {
    item->next = free_;
    free_ = item;
  }

  void reserve(size_t count) {
    while (chunks_.size() * kChunk < count) grow();
  }

  // Visits taken and free objects alike.
  template <class Visit>
  void for_each(Visit visit) {
    for (auto& chunk : chunks_)
      for (T& item : *chunk) visit(item);
  }

 private:
  static constexpr size_t kChunk = 256;

  [[gnu::noinline]] void grow() {
    chunks_.push_back(std::make_unique<std::array<T, kChunk>>());
    for (T& item : *chunks_.back()) give(&item);
  }

  T* free_ = nullptr;
  std::vector<std::unique_ptr<std::array<T, kChunk>>> chunks_;
};

}  // namespace weft
