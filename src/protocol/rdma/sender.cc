#include "weft/protocol/rdma/sender.h"

#include <bit>
#include <bitset>

#include "weft/base/invariant.h"

namespace weft::rdma {
namespace {

constexpr uint32_t kLargestEagerBytes = 1 << 20;
// Behind other sends, going early saves no time, so it is worth only a short copy at the receiver.
constexpr uint32_t kLargestQueuedEagerBytes = 1024;
constexpr uint32_t kMostAsking = 2;               // what the worker reserves control buffers for
constexpr uint64_t kStamped = uint64_t{1} << 32;  // a stripe's cookie holds when it was posted

// The NIC may be writing the entry right now: that race is the design.
[[gnu::no_sanitize_thread]] inline bool read_entry(const char* entry, uint32_t sequence,
                                                   Grant::Words& copy) {
  const auto* words = reinterpret_cast<const volatile uint64_t*>(entry);
  copy[0] = words[0];
  if (static_cast<uint32_t>(copy[0]) != sequence) return false;
  copy = {copy[0], words[1], words[2], words[3], words[4], words[5]};
  return copy[5] == Grant::check_of(copy);
}

}  // namespace

Sender::Sender(engine::Worker& worker, engine::Session& session, uint32_t listener,
               engine::Habits habits)
    : engine::Sender(worker, session, listener, habits),
      limits_(worker.settings().min_stripe_size, worker.capabilities().max_transfer_bytes),
      wide_cq_data_(worker.capabilities().wide_cq_data),
      mailbox_(worker.arenas().mailbox) {
  std::memset(mailbox_.data, 0, kMailboxBytes);  // an earlier comm's grants would pass for ours
}

Sender::~Sender() {
  if (!peer_closed_) mailbox_.retire_afterwards();  // the peer may still write grants to it
}

wire::Target Sender::mailbox() const {
  return {mailbox_.region->remote_address(mailbox_.data), mailbox_.region->wire_keys};
}

// If we have fenced since the receiver accepted, its report is still to come.
bool Sender::on_accept(const wire::Accept& accept) {
  if (accept.early_bytes > kLargestEagerBytes) return false;
  paused_ = accept.generation != worker_.generation();
  if (accept.early_messages != 0)
    eager_max_bytes_ = std::min<int64_t>(accept.early_bytes, worker_.settings().eager_max_size);
  cell_bytes_ = cell_bytes(accept.early_bytes);
  bounce_ = accept.bounce;
  return true;
}

[[gnu::always_inline]] inline bool Sender::take_grant(const Grant::Words& words) {
  static_assert(offsetof(Grant, slot) == 4 * sizeof(uint64_t) + 4);
  Slot& slot = slots_[static_cast<uint8_t>(words[4] >> 32)];
  if (slot.state == Slot::State::offered || slot.state == Slot::State::asked) return false;
  std::memcpy(&slot.grant, words.data(), sizeof slot.grant);
  const Grant& grant = slot.grant;
  cells_freed_ = grant.cells_freed;
  if (grant.number != kNoNumber) {
    if (grant.number >= kNumberedTags) return false;
    NumberedTag& tag = tags_[grant.number];
    known_numbers_ |= 1 << grant.number;
    tag.tag = grant.tag;
    ++tag.grants;
    if (tag.ahead != 0) {
      Request& request = *cells_[tag.cell_queue % 16].request;
      tag.cell_queue /= 16;
      --tag.ahead;
      --watching_memory_;
      if (static_cast<uint32_t>(request.sizes[0]) > grant.room()) [[unlikely]] {
        if (!habits().reads_sizes) too_long(request.sizes[0], grant.room());
        request.sizes[0] = static_cast<int>(grant.room());
      }
      --request.pending;
      slot.state = Slot::State::idle;
      return true;
    }
  }
  slot.state = Slot::State::offered;
  slot.next_offered = nullptr;
  *std::exchange(end_of_offered_, &slot.next_offered) = &slot;
  return true;
}

void Sender::read_memory() {
  for (Grant::Words grant;
       read_entry(mailbox_.data + mailbox_position_ * sizeof grant, next_sequence_, grant);) {
    if (!take_grant(grant)) [[unlikely]]
      return violation("a grant is out of range, or repeats an open one");
    ++next_sequence_;
    if (++mailbox_position_ == kMailboxEntries) mailbox_position_ = 0;
  }
}

[[gnu::always_inline]] inline void Sender::write(Request& request, uint32_t rail, uint32_t offset,
                                                 uint32_t bytes, const wire::Target& target,
                                                 uint64_t target_offset, Immediate immediate,
                                                 uint64_t stamp) {
  engine::Link& link = session_.link(rail);
  fabric::Path& path = link.data;
  fabric::Operation& operation =
      path.endpoint->prepare(fabric::Verb::write, *this, &request, cookie(rail, stamp));
  operation.local = {request.data + offset, bytes};
  operation.descriptor = request.handles[0]->region->descriptors[rail];
  operation.remote = {target.address + target_offset, bytes, target.keys[rail]};
  operation.rma.data = immediate.bits | (wide_cq_data_ ? uint64_t{bytes} << 32 : 0);
  operation.flags = completion_level(link, operation) | FI_REMOTE_CQ_DATA;
  path.endpoint->submit(operation, path);
}

[[gnu::always_inline]] inline void Sender::write_granted(Request& request, const Slot& slot) {
  const uint32_t bytes = slot.bytes_written;
  if (bytes > limits_.whole_bytes && (session_.has_several_rails() || bytes > limits_.max_bytes))
    return write_stripes(request, slot);
  request.pending = 1;
  write(request, session_.quietest_rail(), 0, bytes, slot.grant.buffer, 0,
        Immediate::stripe_of(receiver_, slot.grant.slot, 0, 1));
}

[[gnu::noinline]] void Sender::write_stripes(Request& request, const Slot& slot) {
  RailLoad load{session_.up(), {}, session_.next_turn(), worker_.speedometer.speeds(session_.up())};
  for (uint32_t rail = 0; rail < kMaxRails; ++rail)
    if (load.usable >> rail & 1)
      load.backlog[rail] = session_.link(rail).data.endpoint->unfinished_bytes();
  const StripePlan plan = plan_stripes(slot.bytes_written, load, limits_);
  request.pending = plan.count;
  for (uint32_t i = 0; i < plan.count; ++i) {
    const auto [offset, bytes, rail] = plan.stripes[i];
    write(request, rail, offset, bytes, slot.grant.buffer, offset,
          Immediate::stripe_of(receiver_, slot.grant.slot, i, plan.count),
          kStamped | worker_.polls());
  }
}

void Sender::write_eager(Request& request) {
  const Cell& cell = cells_[request.position];
  write(request, session_.quietest_rail(), 0, cell.bytes, bounce_,
        uint64_t{request.position} * cell_bytes_, cell.immediate);
}

[[gnu::always_inline]] inline Request& Sender::use_grant(Slot** place, Buffer buffer) {
  Slot& slot = **place;
  *place = slot.next_offered;
  if (!*place) end_of_offered_ = place;
  slot.state = Slot::State::written;
  slot.bytes_written = buffer.bytes;

  Request& request = new_send(buffer, 1);
  request.data = buffer.data;
  request.sequence = slot.grant.sequence;
  request.position = slot.grant.slot;
  request.mode = Request::Mode::granted;
  return request;
}

// The grant is too small, or conditional.
[[gnu::cold, gnu::noinline]] Request* Sender::send_with_care(Slot** place, char* data,
                                                             uint32_t bytes,
                                                             const memory::Handle* handle) {
  Slot& slot = **place;
  const bool conditional = slot.grant.size & Grant::kConditional;
  if (bytes > slot.grant.room() && !habits().reads_sizes) too_long(bytes, slot.grant.room());
  if (fault_ || (conditional && asking_ == kMostAsking)) return nullptr;
  Request& request = use_grant(place, {data, std::min(bytes, slot.grant.room()), handle});
  if (conditional) {
    slot.state = Slot::State::asked;
    ++asking_;
    session_.send(wire::Leave{number(), slot.grant.slot});
  } else {
    write_granted(request, slot);
  }
  return &request;
}

// After a fence, the replay writes it.
void Sender::on_leave(Slot& slot) {
  if (fault_ || closed_) return;
  if (slot.state != Slot::State::asked) return violation("it gave leave that nobody asked for");
  slot.state = Slot::State::written;
  --asking_;
  if (paused_) return;
  Request* request = requests_;
  while (request &&
         (request->mode != Request::Mode::granted || request->sequence != slot.grant.sequence))
    request = request->next;
  invariant(request != nullptr, "a send waits for each leave");
  write_granted(*request, slot);
}

Request* Sender::try_send(Buffer buffer, int tag) {
  if (paused_ || session_.up() == 0 || open_ == kMaxSends) [[unlikely]]
    return nullptr;
  Slot** place = &first_offered_;
  const auto find_grant = [&] {
    while (*place && (*place)->grant.tag != tag) place = &(*place)->next_offered;
    return *place != nullptr;
  };
  if (!find_grant()) {
    Sender::read_memory();
    if (fault_) [[unlikely]]
      return nullptr;
    if (!find_grant()) return try_eager(buffer.data, buffer.bytes, buffer.handle, tag);
  }

  const Slot& slot = **place;
  // As signed, a conditional grant's size is less than any message's.
  if (static_cast<int32_t>(buffer.bytes) > static_cast<int32_t>(slot.grant.size)) [[unlikely]]
    return send_with_care(place, buffer.data, buffer.bytes, buffer.handle);
  Request& request = use_grant(place, buffer);
  write_granted(request, slot);
  return &request;
}

// It finishes only once its grant has come too, which says how much of it the receiver takes.
[[gnu::flatten, gnu::noinline]] Request* Sender::try_eager(char* data, uint32_t bytes,
                                                           const memory::Handle* handle, int tag) {
  const Buffer buffer{data, bytes, handle};
  if (bytes > eager_max_bytes_ || (bytes > kLargestQueuedEagerBytes && open_ != 0)) return nullptr;
  uint32_t numbers = known_numbers_;
  while (numbers != 0 && tags_[std::countr_zero(numbers)].tag != tag) numbers &= numbers - 1;
  const uint32_t width = cells_for(buffer.bytes, cell_bytes_);
  uint32_t free = static_cast<uint8_t>(~(cells_taken_ ^ cells_freed_));
  if (width != 1) free &= free >> 1 & 0b01010101;
  if (numbers == 0 || free == 0 || watching_memory_ == kCells) return nullptr;

  const uint32_t number = std::countr_zero(numbers);
  const uint32_t cell = std::countr_zero(free);
  NumberedTag& numbered = tags_[number];
  Request& request = new_send(buffer, 2);
  request.data = buffer.data;
  request.position = cell;
  request.mode = Request::Mode::eager;
  cells_[cell] = {&request,
                  Immediate::eager_of(receiver_, cell, number,
                                      (numbered.grants + numbered.ahead) % kTagIndexes),
                  buffer.bytes};
  cells_taken_ ^= width << cell;
  cells_sent_ ^= 1 << cell;
  numbered.cell_queue |= cell << (4 * numbered.ahead++);
  ++watching_memory_;
  write_eager(request);
  return &request;
}

void Sender::completed(const fabric::Operation& operation, size_t /*received_bytes*/) {
  Request& request = *static_cast<Request*>(operation.subject);
  count_sent(operation);
  if (request.mode == Request::Mode::eager) request.mode = Request::Mode::eager_delivered;
  --request.pending;
  if (const uint64_t stamp = rest_of(operation))
    worker_.speedometer.finished(rail_of(operation), operation.local.iov_len, stamp,
                                 worker_.polls());
}

stats::Missing Sender::missing(const engine::Wait& wait) const {
  if (!established_) return stats::Missing::accept;
  return !wait.request || wait.request->mode == Request::Mode::eager_delivered
             ? stats::Missing::grant
             : stats::Missing::completion;
}

// Recovery.

void Sender::fenced() {
  paused_ = true;
  report_.reset();
}

void Sender::on_message(const wire::Message& message) {
  if (message.kind == wire::Kind::leave) return on_leave(slots_[message.as<wire::Leave>().slot]);
  if (message.kind != wire::Kind::report) return engine::Sender::on_message(message);
  const auto report = message.as<wire::Report>();
  if (!paused_ || !established_ || report.generation != worker_.generation()) return;
  report_ = report;
  if (session_.up() != 0) resume();
}

void Sender::resume() {
  if (!report_ || fault_) return;
  replay(*report_);
  report_.reset();
  paused_ = false;
}

// Both ends have fenced, so the report is final. What the receiver lacks is written again, unless
// its delivery was confirmed: NCCL may have that buffer back, and the receiver needs only the news.
void Sender::replay(const wire::Report& report) {
  std::bitset<kSlots> lacks_slot;
  for (uint32_t i = 0; i < kSlots; ++i)
    lacks_slot[i] = slots_[i].state == Slot::State::written &&
                    (report.waiting[i / 8] >> i % 8 & 1) && report.uses[i] == slots_[i].grant.use;
  std::bitset<kCells> lacks_cell = cells_sent_ ^ report.cells_arrived;

  for (Request* request = requests_; request; request = request->next) {
    const uint32_t at = request->position;
    if (request->pending == 0 || request->mode == Request::Mode::eager_delivered) continue;
    if (request->mode == Request::Mode::granted) {
      const bool current = slots_[at].grant.sequence == request->sequence;
      if (current && slots_[at].state == Slot::State::asked) continue;
      request->pending = 0;
      if (!lacks_slot[at] || !current) continue;
      lacks_slot[at] = false;
      write_granted(*request, slots_[at]);
    } else if (lacks_cell[at] && cells_[at].request == request) {
      lacks_cell[at] = false;
      write_eager(*request);
    } else {
      request->mode = Request::Mode::eager_delivered;
      --request->pending;
    }
  }

  wire::Settled settled{number(), report.generation, 0, {}};
  const auto settle = [&](Immediate immediate, uint32_t bytes) {
    settled.writes[settled.count++] = {immediate.bits, bytes};
    if (settled.count < settled.writes.size()) return;
    session_.send(settled);
    settled.count = 0;
  };
  for (uint32_t i = 0; i < kSlots; ++i)
    if (lacks_slot[i]) settle(Immediate::stripe_of(receiver_, i, 0, 1), slots_[i].bytes_written);
  for (uint32_t i = 0; i < kCells; ++i)
    if (lacks_cell[i]) settle(cells_[i].immediate, cells_[i].bytes);
  if (settled.count != 0) session_.send(settled);
}

}  // namespace weft::rdma
