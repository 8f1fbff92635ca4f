#pragma once

#include <cstdint>

namespace weft::memory {

// A range of addresses, and its place in a tree.
struct Interval {
  uintptr_t begin = 0;
  uintptr_t end = 0;

  Interval* left = nullptr;
  Interval* right = nullptr;
  uintptr_t furthest_end = 0;  // in this subtree
  uint64_t priority = 0;
};

// Ranges that may overlap or repeat, as a treap ordered by `begin`. It owns none of them. Every
// operation takes logarithmic time.
class IntervalTree {
 public:
  void insert(Interval& interval);
  void erase(Interval& interval);

  // Some interval that holds all of [begin, end), or null.
  Interval* find_containing(uintptr_t begin, uintptr_t end) const;

 private:
  Interval* root_ = nullptr;
  uint64_t insertions_ = 0;
};

}  // namespace weft::memory
