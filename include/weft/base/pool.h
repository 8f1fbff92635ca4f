#pragma once

#include <array>
#include <functional>
#include <memory>
#include <vector>

namespace weft {

// Objects with stable addresses, linked through their `next` member while free. It allocates only
// when more are out than ever before.
template <class T>
class Pool {
 public:
  // `made` sees each object once, with the number by which find() gives it.
  explicit Pool(std::function<void(T&, size_t)> made = {}) : made_(std::move(made)) { grow(); }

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
    while (size() < count) grow();
  }

  size_t size() const { return chunks_.size() * kChunk; }
  T* find(size_t number) {
    return number / kChunk < chunks_.size() ? &(*chunks_[number / kChunk])[number % kChunk]
                                            : nullptr;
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
    for (size_t number = size() - kChunk; number < size(); ++number) {
      if (made_) made_(*find(number), number);
      give(find(number));
    }
  }

  const std::function<void(T&, size_t)> made_;
  T* free_ = nullptr;
  std::vector<std::unique_ptr<std::array<T, kChunk>>> chunks_;
};

}  // namespace weft
