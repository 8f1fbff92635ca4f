// A queue that stops allocating once it has been as long as it gets.
#pragma once

#include <cstddef>
#include <utility>
#include <vector>

namespace weft::sim {

template <typename Item>
class Queue {
 public:
  bool empty() const { return first_ == end_; }
  size_t size() const { return end_ - first_; }
  Item& front() { return items_[first_ & mask_]; }
  void pop() { ++first_; }

  void push(const Item& item) { append() = item; }

  // A new last item, which still holds what an earlier one left.
  Item& append() {
    if (size() > mask_) grow();
    return items_[end_++ & mask_];
  }

  // Keeps the items for which `keep`, which may change them, returns true.
  template <typename Keep>
  void filter(Keep keep) {
    for (size_t left = size(); left != 0; --left) {
      Item item = front();
      pop();
      if (keep(item)) push(item);
    }
  }

 private:
  [[gnu::noinline]] void grow() {
    std::vector<Item> larger(2 * items_.size());
    const size_t mask = larger.size() - 1;
    for (size_t at = first_; at != end_; ++at) larger[at & mask] = items_[at & mask_];
    items_ = std::move(larger);
    mask_ = mask;
  }

  std::vector<Item> items_ = std::vector<Item>(64);
  size_t mask_ = 63;
  size_t first_ = 0;
  size_t end_ = 0;
};

}  // namespace weft::sim
