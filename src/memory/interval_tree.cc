#include "weft/memory/interval_tree.h"

#include <algorithm>
#include <functional>

#include "weft/base/checksum.h"

namespace weft::memory {
namespace {

bool before(const Interval& a, const Interval& b) {
  return a.begin != b.begin ? a.begin < b.begin : std::less<>()(&a, &b);
}

uintptr_t furthest_end(const Interval* tree) { return tree ? tree->furthest_end : 0; }

Interval* refresh(Interval* node) {
  node->furthest_end = std::max({node->end, furthest_end(node->left), furthest_end(node->right)});
  return node;
}

// Divides `tree` into what comes before `pivot` and what comes after.
void divide(Interval* tree, const Interval& pivot, Interval*& low, Interval*& high) {
  if (!tree) {
    low = high = nullptr;
    return;
  }
  if (before(*tree, pivot)) {
    low = tree;
    divide(tree->right, pivot, tree->right, high);
  } else {
    high = tree;
    divide(tree->left, pivot, low, tree->left);
  }
  refresh(tree);
}

Interval* join(Interval* low, Interval* high) {
  if (!low || !high) return low ? low : high;
  if (low->priority > high->priority) {
    low->right = join(low->right, high);
    return refresh(low);
  }
  high->left = join(low, high->left);
  return refresh(high);
}

// Returns whether the subtree's furthest end changed, so that most ancestors need no update.
bool remove(Interval*& tree, const Interval& interval) {
  const uintptr_t old_end = tree->furthest_end;
  if (tree == &interval)
    tree = join(tree->left, tree->right);
  else if (remove(before(interval, *tree) ? tree->left : tree->right, interval))
    refresh(tree);
  return furthest_end(tree) != old_end;
}

}  // namespace

void IntervalTree::insert(Interval& interval) {
  interval.priority = mix(mix(kChecksumSeed, ++insertions_), 0);
  Interval** place = &root_;
  while (*place && (*place)->priority >= interval.priority) {
    (*place)->furthest_end = std::max((*place)->furthest_end, interval.end);
    place = before(interval, **place) ? &(*place)->left : &(*place)->right;
  }
  divide(*place, interval, interval.left, interval.right);
  *place = refresh(&interval);
}

void IntervalTree::erase(Interval& interval) { remove(root_, interval); }

// Left of a node that starts early enough, every interval does, so only the ends matter there.
Interval* IntervalTree::find_containing(uintptr_t begin, uintptr_t end) const {
  Interval* node = root_;
  while (node && node->furthest_end >= end) {
    if (node->begin <= begin && node->end >= end) return node;
    node = node->begin > begin || furthest_end(node->left) >= end ? node->left : node->right;
  }
  return nullptr;
}

}  // namespace weft::memory
