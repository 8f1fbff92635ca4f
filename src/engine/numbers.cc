#include "weft/engine/numbers.h"

#include <algorithm>

#include "weft/base/error.h"
#include "weft/base/limits.h"
#include "weft/base/random.h"
#include "weft/base/text.h"

namespace weft::engine {

ReceiverNumbers::ReceiverNumbers() : scramble_(random_bits() % kMaxReceivers) {}

ReceiverId ReceiverNumbers::take() {
  const std::lock_guard lock(mutex_);
  if (free_.empty() && made_ < kMaxReceivers) {
    for (auto* list : {&free_, &tainted_})  // so that give cannot fail
      if (list->capacity() <= made_) list->reserve(size_t{2} * made_ + 1);
    return ReceiverId(made_++ ^ scramble_);
  }
  if (free_.empty()) {
    free_.swap(tainted_);
    std::ranges::reverse(free_);  // the oldest first
  }
  if (free_.empty())
    throw Error(
        Status::invalid_usage,
        format("cannot accept: the limit is %d receive comms on one device.", kMaxReceivers));
  const ReceiverId number(free_.back());
  free_.pop_back();
  return number;
}

void ReceiverNumbers::give(ReceiverId number, bool tainted) noexcept {
  const std::lock_guard lock(mutex_);
  (tainted ? tainted_ : free_).push_back(number);
}

}  // namespace weft::engine
