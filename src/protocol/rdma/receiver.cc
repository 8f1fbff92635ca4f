#include "weft/protocol/rdma/receiver.h"

#include <bit>
#include <utility>

#include "weft/base/invariant.h"
#include "weft/base/mark.h"

namespace weft::rdma {
namespace {

// Under LL and LL128 the GPU is polling for flags in the buffer, each of which must appear whole
// and after its data. memcpy promises neither.
void copy_ascending(char* to, const char* from, uint32_t bytes) {
  uint32_t at = 0;
  if (reinterpret_cast<uintptr_t>(to) % sizeof(uint64_t) == 0) {
#pragma GCC unroll 8
    for (; at + sizeof(uint64_t) <= bytes; at += sizeof(uint64_t)) {
      uint64_t word = 0;
      std::memcpy(&word, from + at, sizeof word);
      __atomic_store_n(reinterpret_cast<uint64_t*>(to + at), word, __ATOMIC_RELEASE);
    }
  }
  if (at != bytes) std::memcpy(to + at, from + at, bytes - at);
}

}  // namespace

Receiver::Receiver(engine::Worker& worker, engine::Session& session, const wire::Connect& request,
                   engine::Habits habits)
    : engine::Receiver(worker, session, request, habits),
      mailbox_(request.mailbox),
      posts_are_costly_(worker.capabilities().posts_are_system_calls),
      grant_source_(worker.arenas().grant_source) {
  for (uint32_t i = 0; i < kSlots; ++i) slots_[i].next_free = i + 1;
  if (worker.settings().eager_max_size < 0 || worker.eager_left < kCells) return;
  bounce_.emplace(worker.arenas().bounce);
  worker.eager_left -= kCells;
  eager_max_bytes_ = worker.settings().eager_max_size;
  cell_bytes_ = cell_bytes(eager_max_bytes_);
}

// A peer that has not closed may still write. If the worker is closing, its keys go with it.
Receiver::~Receiver() {
  const bool exposed = !peer_closed_ && !worker_.is_shut_down();
  number_is_tainted_ = exposed || open_slots_ != 0;
  if (bounce_ && exposed) bounce_->retire_afterwards();
  if (bounce_) worker_.eager_left += kCells;
}

void Receiver::describe_early_sends(wire::Accept& accept) const {
  if (!bounce_) return;
  accept.early_bytes = eager_max_bytes_;
  accept.early_messages = kCells;
  accept.bounce = {bounce_->region->remote_address(bounce_->data), bounce_->region->wire_keys};
}

// Granting.

inline uint8_t Receiver::number_for(int tag) {
  for (uint32_t number = 0; number < numbered_tags_; ++number)
    if (tags_[number].tag == tag) return number;
  if (!bounce_ || numbered_tags_ == kNumberedTags) return kNoNumber;
  tags_[numbered_tags_].tag = tag;
  return numbered_tags_++;
}

inline Receiver::Slot* Receiver::waiting_slot(uint32_t number, uint32_t index) {
  Slot& slot = slots_[tags_[number].slot_by_index[index % kSlots]];
  const bool match = slot.index == index % kTagIndexes && slot.number == number &&
                     slot.state == Slot::State::waiting;
  return match ? &slot : nullptr;
}

[[gnu::always_inline]] inline void Receiver::grant(Request& request, uint32_t position,
                                                   Buffer buffer, int tag, uint8_t number,
                                                   bool counted) {
  const uint8_t slot_number = first_free_;
  Slot& slot = slots_[slot_number];
  first_free_ = slot.next_free;
  slot.data = buffer.data;
  slot.request = &request;
  slot.size = buffer.bytes;
  slot.number = number;
  slot.position = position;
  slot.stripes_seen = 0;
  slot.counted = counted;
  slot.state = Slot::State::waiting;
  ++slot.use;
  request.sizes[position] = 0;
  request.handles[position] = buffer.handle;
  if (number != kNoNumber) {
    slot.index = tags_[number].grants++ % kTagIndexes;
    tags_[number].slot_by_index[slot.index % kSlots] = slot_number;
    if (cells_unclaimed_ != 0) claim_early_message(slot);
  }

  const memory::Region& region = *buffer.handle->region;
  Grant& entry = reinterpret_cast<Grant*>(grant_source_.data)[next_entry_];
  entry.sequence = next_sequence_++;
  entry.tag = tag;
  entry.buffer = {region.remote_address(buffer.data), region.wire_keys};
  entry.size = buffer.bytes | (counted ? 0 : Grant::kConditional);
  entry.slot = slot_number;
  entry.use = slot.use;
  entry.number = number;
  entry.cells_freed = cells_freed_;
  entry.check = entry.expected_check();
  undelivered_[next_entry_] = &request;
  if (++next_entry_ == kMailboxEntries) next_entry_ = 0;
}

// Where each post is a system call, grants wait until the sender is down to as many as are waiting.
// With one tag it must use those first, so their arrivals are sure to release these.
inline bool Receiver::may_hold_grants() const {
  return posts_are_costly_ && numbered_tags_ == 1 && open_slots_ > 2 * unsent_;
}

// A receive finishes when each buffer is filled and each grant delivered: an eager send needs its
// grant, and NCCL may never call again.
Request* Receiver::try_receive(const Buffer* buffers, const int* tags, uint32_t count) {
  if (open_ == kMaxReceives) [[unlikely]]
    return nullptr;
  const bool sender_is_starved = open_slots_ <= unsent_;
  const auto has_room = [&](uint32_t position, uint8_t number) {
    const uint32_t entry = next_entry_ + position;
    if (undelivered_[entry < kMailboxEntries ? entry : entry - kMailboxEntries]) return false;
    // An index may be reused only once the buffer that last had it is filled.
    for (uint32_t i = 0; i <= position && number != kNoNumber; ++i)
      if (waiting_slot(number, tags_[number].grants + i - kSlots)) return false;
    return true;
  };
  const auto open = [&](auto buffer_count) -> Request* {
    std::array<uint8_t, kMaxGroup> numbers;
    for (uint32_t i = 0; i < buffer_count; ++i)
      if (!has_room(i, numbers[i] = number_for(tags[i]))) return nullptr;
    const bool counted = worker_.receives.has_spare(buffer_count);
    if (counted) [[likely]]
      worker_.receives.take(buffer_count);
    else
      worker_.note_receives_used_up();
    open_slots_ += buffer_count;
    unsent_ += buffer_count;
    Request& request = new_request(engine::Direction::receive, buffer_count, 2 * buffer_count);
    for (uint32_t i = 0; i < buffer_count; ++i)
      grant(request, i, buffers[i], tags[i], numbers[i], counted);
    return &request;
  };
  Request* request = count == 1 ? open(std::integral_constant<uint32_t, 1>()) : open(count);
  if (!request) return nullptr;

  // While the sender has other grants to work on, this one can wait to share a write.
  if (sender_is_starved)
    Receiver::send_deferred();
  else if (!may_hold_grants())
    worker_.defer(*this);
  return request;
}

[[gnu::always_inline]] inline void Receiver::write_grants(uint32_t first, uint32_t count) {
  const uint32_t rail = session_.quietest_rail();
  const size_t offset = first * sizeof(Grant), bytes = count * sizeof(Grant);
  fabric::Path& path = session_.link(rail).data;
  fabric::Operation& operation =
      path.endpoint->prepare(fabric::Verb::write, *this, nullptr, cookie(rail, first));
  operation.local = {grant_source_.data + offset, bytes};
  operation.descriptor = grant_source_.region->descriptors[rail];
  operation.remote = {mailbox_.address + offset, bytes, mailbox_.keys[rail]};
  operation.flags = completion_level_;
  path.endpoint->submit(operation, path);
}

[[gnu::noinline]] void Receiver::send_deferred() {
  while (unsent_ != 0 && session_.up() != 0 && !fault_) {
    const uint32_t count = std::min(unsent_, kMailboxEntries - first_unsent_);
    write_grants(first_unsent_, count);
    unsent_ -= count;
    first_unsent_ += count;
    if (first_unsent_ == kMailboxEntries) first_unsent_ = 0;
  }
}

inline void Receiver::grants_delivered(const fabric::Operation& operation) {
  Request** entry = &undelivered_[rest_of(operation)];
  for (size_t left = operation.local.iov_len; left != 0; left -= sizeof(Grant))
    --std::exchange(*entry++, nullptr)->pending;
}

void Receiver::completed(const fabric::Operation& operation, size_t /*received_bytes*/) {
  if (operation.verb == fabric::Verb::write) return grants_delivered(operation);
  own_read_ended(operation);
  const uint32_t cell = rest_of(operation);
  needs_flush(rail_of(operation));
  finish_copy(cell, *std::exchange(cells_[cell].copying_to, nullptr));
}

// A sender may read a grant, finish and exit before its NIC's acknowledgement is back. So a failed
// grant fails the receive only if the data does not come either.
void Receiver::failed(const fabric::Operation& operation, const fabric::Failure& failure) {
  if (operation.verb != fabric::Verb::write) {
    first_copy_rail_ = rail_of(operation) + 1;
    return own_read_failed(operation, failure);
  }
  if (session_.link_failed(rail_of(operation), failure)) grants_delivered(operation);
}

// Gives leave to use conditional grants.
void Receiver::retry() {
  for (uint32_t i = 0; i < kSlots && !fault_ && worker_.receives.has_any(); ++i) {
    if (!asked_[i]) continue;
    mark("leave-given");
    asked_[i] = false;
    slots_[i].counted = true;
    worker_.receives.take(1);
    session_.send(wire::Leave{number(), i});
  }
  if (asked_.any() && !fault_) worker_.retry_later(*this);
}

// Arrivals.

inline void Receiver::finish(Slot& slot) {
  if (users_handles_ != 0) [[unlikely]]
    check_filled(*slot.request->handles[slot.position], slot.request->sizes[slot.position],
                 slot.size);
  slot.state = Slot::State::free;
  slot.next_free = std::exchange(first_free_, &slot - slots_.data());
  --open_slots_;
  worker_.receives.give(slot.counted);
  ++session_.messages;
  --slot.request->pending;
  if (unsent_ != 0 && !may_hold_grants()) worker_.defer(*this);
}

// False if the write cannot be one that the sender was allowed.
[[gnu::always_inline]] inline bool Receiver::apply(Immediate immediate, uint32_t bytes) {
  if (immediate.is_eager()) return take_eager(immediate, bytes);
  Slot& slot = slots_[immediate.slot()];
  const uint32_t stripe = 1 << immediate.stripe(), all = (1 << immediate.stripes()) - 1;
  if (slot.state != Slot::State::waiting || !(stripe & all & ~slot.stripes_seen)) return false;
  int& received = slot.request->sizes[slot.position];
  if (bytes > slot.size - received) return false;
  received += static_cast<int>(bytes);
  slot.stripes_seen |= stripe;
  if (slot.stripes_seen == all) finish(slot);
  return true;
}

void Receiver::write_arrived(uint32_t immediate, uint32_t bytes, uint32_t rail) {
  count_received(rail, bytes);
  if (!Immediate{immediate}.is_eager() && bytes != 0) needs_flush(rail);
  if (!apply({immediate}, bytes)) [[unlikely]]
    violation("a write does not fit its grant");
}

[[gnu::noinline]] bool Receiver::take_eager(Immediate immediate, uint32_t bytes) {
  const uint32_t cell = immediate.cell();
  const uint32_t cells = cells_for(bytes, cell_bytes_) << cell;
  if (immediate.number() >= numbered_tags_ || bytes > eager_max_bytes_ ||
      (cells & (cells_occupied_ | 1 << kCells)))
    return false;
  cells_[cell] = {immediate, bytes, nullptr};
  cells_occupied_ |= cells;
  cells_arrived_ ^= 1 << cell;
  if (Slot* slot = waiting_slot(immediate.number(), immediate.index()))
    copy_out(cell, *slot);
  else
    cells_unclaimed_ |= 1 << cell;
  return true;
}

[[gnu::noinline]] void Receiver::claim_early_message(Slot& slot) {
  for (uint32_t cells = cells_unclaimed_; cells != 0; cells &= cells - 1) {
    const uint32_t cell = std::countr_zero(cells);
    const Immediate immediate = cells_[cell].immediate;
    if (immediate.number() != slot.number || immediate.index() != slot.index) continue;
    cells_unclaimed_ ^= 1 << cell;
    return copy_out(cell, slot);
  }
}

void Receiver::copy_out(uint32_t cell, Slot& slot) {
  invariant(slot.state == Slot::State::waiting, "an eager message goes to a waiting buffer");
  if (cells_[cell].bytes > slot.size && !habits().reads_sizes) [[unlikely]]
    return too_long(cells_[cell].bytes, slot.size);
  const uint32_t bytes = std::min(cells_[cell].bytes, slot.size);
  slot.request->sizes[slot.position] = static_cast<int>(bytes);
  if (bytes == 0 || !slot.request->handles[slot.position]->region->on_gpu) {
    copy_ascending(slot.data, bounce_->data + size_t{cell} * cell_bytes_, bytes);
    return finish_copy(cell, slot);
  }
  slot.state = Slot::State::copying;
  cells_[cell].copying_to = &slot;
  if (session_.up() != 0) return start_gpu_copy(cell, session_.quietest_rail());
  copies_waiting_ |= 1 << cell;
}

[[gnu::cold, gnu::noinline]] void Receiver::start_waiting_copies(uint32_t rail) {
  for (uint32_t cells = std::exchange(copies_waiting_, 0); cells != 0; cells &= cells - 1)
    start_gpu_copy(std::countr_zero(cells), rail);
}

// The NIC makes the copy, since a CUDA call here could deadlock with NCCL's kernel.
void Receiver::start_gpu_copy(uint32_t cell, uint32_t rail) {
  const Slot& slot = *cells_[cell].copying_to;
  const Buffer to{slot.data, static_cast<uint32_t>(slot.request->sizes[slot.position]),
                  slot.request->handles[slot.position]};
  read_own_memory(rail, *this, nullptr, cell, to, bounce_->data + size_t{cell} * cell_bytes_,
                  *bounce_->region);
}

inline void Receiver::finish_copy(uint32_t cell, Slot& slot) {
  const uint32_t cells = cells_for(cells_[cell].bytes, cell_bytes_) << cell;
  cells_occupied_ &= ~cells;
  cells_freed_ ^= cells;
  finish(slot);
}

stats::Missing Receiver::missing(const engine::Wait& wait) const {
  const auto unfilled = [&](const Slot& slot) {
    return slot.state == Slot::State::waiting && slot.request == wait.request;
  };
  return std::any_of(slots_.begin(), slots_.end(), unfilled) ? stats::Missing::data
                                                             : stats::Missing::completion;
}

uint64_t Receiver::bytes_awaited(const engine::Wait& wait) const {
  if (!wait.request) return Comm::bytes_awaited(wait);
  uint64_t bytes = 0;
  for (const Slot& slot : slots_)
    if (slot.state != Slot::State::free && slot.request == wait.request) bytes += slot.size;
  return bytes;
}

// Recovery.

// A message that is only partly here is sent again whole.
void Receiver::fenced() {
  engine::Receiver::fenced();
  owes_report_ = true;
  for (Slot& slot : slots_) {
    if (slot.state != Slot::State::waiting) continue;
    slot.stripes_seen = 0;
    slot.request->sizes[slot.position] = 0;
  }
  for (uint32_t cell = 0; cell < kCells; ++cell)
    if (cells_[cell].copying_to) copies_waiting_ |= 1 << cell;
}

// No rail will come up after this fence, but a receive that has its data can still finish: nobody
// needs its grant, and the copy to the GPU is local.
void Receiver::finish_without_peer() {
  if (!owes_report_) return;
  unsent_ = 0;
  first_unsent_ = next_entry_;
  for (Request*& request : undelivered_)
    if (request) --std::exchange(request, nullptr)->pending;
  for (const bool down : {false, true})
    for (uint32_t i = 0; i < worker_.rails(); ++i) {
      const uint32_t rail = (first_copy_rail_ + i) % worker_.rails();
      if (worker_.domains().is_down(rail) == down && worker_.endpoint({rail, false}).is_open())
        return start_waiting_copies(rail);
    }
}

void Receiver::resume() {
  if (fault_) return;
  if (std::exchange(owes_report_, false)) {
    wire::Report report{number(), worker_.generation(), cells_arrived_, {}, {}};
    for (uint32_t i = 0; i < kSlots; ++i) {
      report.waiting[i / 8] |= (slots_[i].state == Slot::State::waiting) << i % 8;
      report.uses[i] = slots_[i].use;
    }
    session_.send(report);
  }

  unsent_ = 0;
  first_unsent_ = next_entry_;
  for (uint32_t first = 0, end = 0; first < kMailboxEntries; first = end + 1) {
    for (end = first; end < kMailboxEntries && undelivered_[end];) ++end;
    if (end != first) write_grants(first, end - first);
  }
  start_waiting_copies(session_.quietest_rail());
}

void Receiver::on_message(const wire::Message& message) {
  if (message.kind == wire::Kind::leave && !closed_) {
    const uint32_t slot = message.as<wire::Leave>().slot;
    if (slots_[slot].state != Slot::State::waiting || slots_[slot].counted)
      return violation("it asked for leave to use a grant that needs none");
    asked_[slot] = true;
    return worker_.retry_later(*this);
  }
  if (message.kind != wire::Kind::settled) return;
  const auto settled = message.as<wire::Settled>();
  if (settled.generation != worker_.generation()) return;  // the next report asks again
  for (uint32_t i = 0; i < settled.count; ++i)
    if (!apply({settled.writes[i].immediate}, settled.writes[i].bytes))
      return violation("it settled a write that was not granted");
}

}  // namespace weft::rdma
