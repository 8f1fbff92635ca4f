#include "weft/protocol/rdma/eager.h"

namespace weft::rdma {

void EagerSender::open(const ReceiversOffer& offer, int64_t own_max_bytes) {
  max_bytes_ = std::min<int64_t>(offer.eager_max_bytes, own_max_bytes);
  cell_bytes_ = cell_bytes(std::max(offer.eager_max_bytes, 0));
}

std::optional<EagerSender::Message> EagerSender::take(Request& request, uint32_t bytes, int tag,
                                                      ReceiverId receiver) {
  uint32_t number = 0;
  while (number != kNoNumber && (tags_[number].tag != tag || tags_[number].grants == 0)) ++number;
  const uint32_t width = cells_for(bytes, cell_bytes_);
  uint32_t free = static_cast<uint8_t>(~(cells_taken_ ^ cells_freed_));
  if (width != 1) free &= free >> 1 & 0b01010101;
  if (number == kNoNumber || free == 0 || ahead_[std::countr_zero(free)]) return {};

  const CellId cell(std::countr_zero(free));
  Ahead& ahead = ahead_in_tag_[number];
  const uint32_t index = (tags_[number].grants + ahead.count) % kTagIndexes;
  cells_taken_ ^= width << cell;
  ahead.cell_queue |= cell << (4 * ahead.count++);
  ahead_[cell] = &request;
  return Message{Immediate::eager_of(receiver, cell, TagId(number), index), ++messages_[cell],
                 uint64_t{cell} * cell_bytes_};
}

Request* EagerSender::count(const Grant& grant) {
  count_plainly(grant);
  Ahead& ahead = ahead_in_tag_[grant.number];
  if (ahead.count == 0) return nullptr;
  --ahead.count;
  return std::exchange(ahead_[std::exchange(ahead.cell_queue, ahead.cell_queue / 16) % 16],
                       nullptr);
}

bool EagerSender::awaits_grant(const Request& request) const {
  return std::ranges::find(ahead_, &request) != ahead_.end();
}

TagId TagCounts::number_for(int tag) {
  for (uint32_t number = 0; number < count_; ++number)
    if (tags_[number].tag == tag) return TagId(number);
  if (count_ == kNumberedTags) return kNoNumber;
  tags_[count_] = {tag, 0, kMaxSends};
  return TagId(count_++);
}

BounceBuffer::BounceBuffer(Shared& shared) : shared_(shared) {
  const int64_t max_bytes = shared.worker.settings().eager_max_size;
  if (max_bytes < 0 || shared.cells_left < kCells) return;
  memory_.emplace(shared.bounce_buffers);
  shared.cells_left -= kCells;
  max_bytes_ = static_cast<int32_t>(max_bytes);
  cell_bytes_ = cell_bytes(max_bytes_);
}

BounceBuffer::~BounceBuffer() {
  if (memory_) shared_.cells_left += kCells;
}

void BounceBuffer::describe(ReceiversOffer& offer) const {
  offer.eager_max_bytes = max_bytes_;
  if (memory_) offer.bounce = {region().remote_address(memory_->data), region().wire_keys};
}

void BounceBuffer::retire_afterwards() {
  if (memory_) memory_->retire_afterwards();
}

// The sender learnt that the cell was free from the last message's grant, or from a later one.
bool BounceBuffer::occupy(CellId id, TagId number, uint32_t index, uint32_t bytes) {
  const uint32_t cells = cells_for(bytes, cell_bytes_) << id;
  if (int64_t{bytes} > max_bytes_ || (cells & (occupied_ | 1 << kCells))) return false;
  occupied_ |= cells;
  Cell& cell = cells_[id];
  if (cell.filled) --cell.filled->holds;
  cell = {number, index, bytes, cell.messages + 1, nullptr};
  return true;
}

void BounceBuffer::free(CellId id) {
  const uint32_t cells = cells_for(cells_[id].bytes, cell_bytes_) << id;
  occupied_ &= ~cells;
  freed_ ^= cells;
}

std::optional<CellId> BounceBuffer::claim(TagId number, uint32_t index) {
  for (uint32_t cells = unclaimed_; cells != 0; cells &= cells - 1) {
    const CellId id(std::countr_zero(cells));
    if (cells_[id].number != number || cells_[id].index != index) continue;
    unclaimed_ ^= 1 << id;
    return id;
  }
  return {};
}

void BounceBuffer::keep(CellId id, Receive& filled) {
  cells_[id].filled = &filled;
  ++filled.holds;
}

void BounceBuffer::release_before(uint32_t sequence) {
  for (Cell& cell : cells_)
    if (cell.filled && wire::precedes(cell.filled->sequence, sequence))
      --std::exchange(cell.filled, nullptr)->holds;
}

}  // namespace weft::rdma
