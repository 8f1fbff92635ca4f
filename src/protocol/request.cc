#include "weft/protocol/request.h"

#include <algorithm>

namespace weft::protocol {
RequestRing::RequestRing(End& comm, RequestSource& source, Direction direction, uint32_t most_held)
    : comm_(comm), source_(source), direction_(direction), limit_(most_held + 1) {
  source_.count_rings(1, limit_);
  grow(kFirstRing);
  next_ = last_->successor;
}

RequestRing::~RequestRing() {
  Request* request = last_->successor;
  for (uint32_t left = size(); left != 0; --left)
    source_.take_back(*std::exchange(request, request->successor));
  source_.count_rings(-1, limit_);
}

void RequestRing::grow(uint32_t wanted) {
  for (uint32_t place = last_ ? size() : 0; place < wanted; ++place) {
    Request& added = source_.lend();
    added = {.comm = &comm_,
             .successor = &added,
             .place = static_cast<uint16_t>(place),
             .direction = direction_};
    if (last_) std::swap(added.successor, last_->successor);
    last_ = &added;
  }
}

[[gnu::noinline]] Request* RequestRing::make_room() {
  uint32_t held = 0;
  for_each([&](const Request& request) { held += request.holds != 0; });
  if (2 * held >= size()) grow(std::min(kRingGrowth * size(), limit_));
  for (Request* request = next_->successor; request != next_; request = request->successor)
    if (request->holds == 0) return request;
  return nullptr;
}

}  // namespace weft::protocol
