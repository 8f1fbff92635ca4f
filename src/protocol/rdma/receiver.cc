#include "weft/protocol/rdma/receiver.h"

#include "weft/base/mark.h"

namespace weft::rdma {
namespace {

using State = Receive::State;

constexpr TagId kFirstTag{0};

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

Receiver::Receiver(Shared& shared, engine::Peer& peer, const wire::Connect& call,
                   engine::Habits habits)
    : protocol::Receiver(peer, call.comm, habits, shared.receiving, shared.receives, kSlots - 1),
      shared_(shared),
      holds_grants_(worker_.capabilities().on_sockets()),
      grants_(shared, *this, call.offer.as<SendersOffer>()),
      bounce_(shared) {
  make_room();
  shared_.route(number_, this);
}

// A peer that has not closed may still write. If the worker is closing, its keys go with it.
Receiver::~Receiver() {
  const bool exposed = !peer_closed_ && !worker_.is_shut_down();
  number_is_tainted_ = exposed || unfilled_ != 0;
  if (exposed) bounce_.retire_afterwards();
  shared_.route(number_, nullptr);
}

wire::Offer Receiver::offer() const {
  ReceiversOffer offer{{}, number_, 0};
  bounce_.describe(offer);
  return wire::Offer::of(offer);
}

void Receiver::refresh() {
  grants_.choose_rail();
  update_plainness();
}

inline void Receiver::update_plainness() {
  allow_plain_calls(grants_.is_ready() && !bounce_.has_unclaimed());
}

// Granting.

[[gnu::always_inline]] inline Receive& Receiver::open(Request& following, Buffer buffer,
                                                      TagId number) {
  auto& receive = begin_request<Receive>(requests_, following, buffer.handle, 2);
  receive.size = 0;
  receive.state = State::granted;
  receive.stripes_seen = 0;
  receive.number = number;
  receive.room = buffer.bytes;
  receive.data = buffer.data;
  if (number != kNoNumber) receive.index = tags_[number].grants++;
  ++unfilled_;
  return receive;
}

inline Grant::Terms Receiver::terms_for(Buffer buffer, TagId number,
                                        const Request& following) const {
  const memory::Region& region = *buffer.handle->region;
  return {region.remote_address(buffer.data),
          region.wire_keys,
          buffer.bytes,
          bounce_.cells_freed(),
          number,
          following.place};
}

// While the sender has other grants to work on, these can wait for the next poll and share a write.
// On sockets they wait until it is down to as many as are waiting: with one tag it must use those
// first, so their arrivals are sure to release these.
inline void Receiver::post_or_hold(bool sender_is_starved) {
  if (sender_is_starved)
    grants_.post_staged();
  else if (!holds_grants_ || tags_.size() != 1 || unfilled_ <= 2 * grants_.staged())
    worker_.defer(*this);
}

// The plain path: one buffer, with the comm's first tag. The first grant after a poll goes at once.
Status Receiver::receive(void* data, size_t bytes, int tag, const memory::Handle* handle,
                         void** request) noexcept {
  if (!worker_.lock.try_lock()) return wait_then_receive(data, bytes, tag, handle, request);
  const TagCounts::Tag& first = tags_[kFirstTag];
  Request& following = requests_.following();
  if (!is_plain(data, bytes, handle) || tag != first.tag || first.grants == first.limit ||
      following.holds != 0 || open_ >= kMaxReceives || !allowance_.has_spare(1) ||
      !shared_.batches.has_spare()) [[unlikely]]
    return receive_generally(data, bytes, tag, handle, request);

  allowance_.take(1);
  const Buffer buffer{static_cast<char*>(data), static_cast<uint32_t>(bytes), handle};
  Receive& receive = open(following, buffer, kFirstTag);
  *request = static_cast<Request*>(&receive);
  if (std::exchange(granted_at_poll_, worker_.polls()) == worker_.polls() || holds_grants_ ||
      grants_.has_staged())
    return finish_staged_receive(receive, tag);
  receive.sequence = grants_.sequence();
  grants_.post_alone(receive, tag, terms_for(buffer, kFirstTag, following));
  return finish_plain_call();
}

[[gnu::noinline]] Status Receiver::finish_staged_receive(Receive& receive, int tag) noexcept {
  const bool sender_is_starved = unfilled_ - 1 <= grants_.staged();
  const Buffer buffer{receive.data, receive.room, receive.handle};
  receive.sequence = grants_.sequence();
  grants_.stage(receive, tag, terms_for(buffer, kFirstTag, requests_.next()));
  if (grants_.has_staged()) post_or_hold(sender_is_starved);
  return finish_plain_call();
}

Request* Receiver::try_receive(std::span<const Buffer> buffers, const int* tags) {
  if (grants_.has_strays()) return nullptr;  // the comm is doomed, so this refusal fails it
  std::array<TagId, kMaxGroup> numbers;
  for (uint32_t i = 0; i < buffers.size(); ++i)
    if (numbers[i] = tags_.number_for(tags[i]); !has_index(numbers[i], i + 1)) return nullptr;
  const bool is_counted = allowance_.has_spare(buffers.size());
  if (is_counted)
    allowance_.take(buffers.size());
  else
    receiving_.note_budget_used_up();

  const bool sender_is_starved = unfilled_ <= grants_.staged();
  Request* const first = &requests_.next();
  Request* last = nullptr;
  for (uint32_t i = 0; i < buffers.size(); ++i) {
    Request* following = requests_.plain_following();
    if (!following) following = &make_room();
    Receive& receive = open(*following, buffers[i], numbers[i]);
    if (last) {
      last->next_in_group = &receive;
      first->has_extras = receive.follows = true;
      --open_;
    }
    last = &receive;
    if (!is_counted) receive.state = State::conditional;
    if (bounce_.has_unclaimed())
      if (const auto cell = bounce_.claim(numbers[i], receive.index)) copy_out(*cell, receive);
    Grant::Terms terms = terms_for(buffers[i], numbers[i], *following);
    if (!is_counted) terms.size |= Grant::kConditional;
    receive.sequence = grants_.sequence();
    grants_.stage(receive, tags[i], terms);
  }
  if (grants_.has_staged()) post_or_hold(sender_is_starved);
  update_plainness();
  return first;
}

// An index may be used again only once the buffer that last had it is filled.
inline bool Receiver::has_index(TagId number, uint32_t wanted) {
  if (number == kNoNumber) return true;
  TagCounts::Tag& tag = tags_[number];
  if (tag.limit - tag.grants >= wanted) return true;
  uint32_t oldest = tag.grants;
  for (const Receive* receive : std::span(slots_.data(), slot_count_))
    if (receive->is_unfilled() && receive->number == number &&
        wire::precedes(receive->index, oldest))
      oldest = receive->index;
  tag.limit = oldest + kMaxSends;
  return tag.limit - tag.grants >= wanted;
}

// There are slots enough for all that can be held.
[[gnu::noinline]] Request& Receiver::make_room() {
  const Receive* newest = nullptr;
  for (const Receive* receive : std::span(slots_.data(), slot_count_))
    if (receive->state == State::written &&
        (!newest || wire::precedes(newest->sequence, receive->sequence)))
      newest = receive;
  if (newest) bounce_.release_before(newest->sequence);

  Request& following = *requests_.find_following();
  if (slot_count_ != requests_.size())
    requests_.for_each([&](Request& request) {
      if (request.place < slot_count_) return;
      slots_[slot_count_] = &static_cast<Receive&>(request);
      slots_[slot_count_++]->state = State::idle;
    });
  return following;
}

void Receiver::catch_up() {
  if (fault_) return;
  grants_.post_staged();
  if (asked_.any()) give_leave();
}

void Receiver::give_leave() {
  for (uint32_t slot = 0; slot < slot_count_ && allowance_.has_any(); ++slot) {
    if (!asked_[slot]) continue;
    asked_[slot] = false;
    if (slots_[slot]->state != State::conditional) continue;
    mark("leave-given");
    slots_[slot]->state = State::granted;
    allowance_.take(1);
    peer_.send(Leave{id(), SlotId(slot)});
  }
  if (asked_.any()) worker_.defer(*this);
}

// Arrivals.

inline void Receiver::finish(Receive& receive, State state) {
  receive.state = state;
  --unfilled_;
  ++peer_.messages;
  if (is_short(receive, receive.size, receive.room) || grants_.has_staged()) [[unlikely]]
    return finish_unusually(receive);
  if (--receive.pending != 0) grants_.await();
}

[[gnu::noinline]] void Receiver::finish_unusually(Receive& receive) {
  if (is_short(receive, receive.size, receive.room)) too_short(receive.size, receive.room);
  if (--receive.pending != 0) grants_.await();
  if (grants_.has_staged()) post_or_hold(false);
}

void Receiver::write_arrived(Immediate immediate, size_t bytes, RailId rail) {
  Link& link = peer_.links()[rail];
  link.bytes += bytes;
  ++link.stripes;
  if (immediate.is_eager()) return take_eager(immediate, bytes);
  loopback_.placed(rail);
  take_stripe(immediate, bytes);
}

[[gnu::always_inline]] inline void Receiver::take_stripe(Immediate immediate, size_t bytes) {
  if (immediate.slot() >= slot_count_) return misfit();
  Receive& receive = *slots_[immediate.slot()];
  const size_t size = receive.size + bytes;
  if (receive.state != State::granted) [[unlikely]] {
    if (receive.state != State::conditional) return misfit();
    receive.state = State::granted;
    allowance_.take(1);
  }
  if (size > receive.room) return misfit();
  if (immediate.is_whole_message()) {
    receive.size = static_cast<int>(bytes);
  } else {
    const uint32_t stripe = 1 << immediate.stripe(), all = (1 << immediate.stripes()) - 1;
    if (!(stripe & all & ~receive.stripes_seen)) return misfit();
    receive.size = static_cast<int>(size);
    if ((receive.stripes_seen |= stripe) != all) return;
  }
  allowance_.give(1);
  finish(receive, State::written);
}

[[gnu::noinline]] void Receiver::misfit() { violation("a write does not fit its grant"); }

[[gnu::noinline]] void Receiver::take_eager(Immediate immediate, size_t bytes) {
  const TagId number = immediate.number();
  const CellId cell = immediate.cell();
  if (closed_) return;
  if (number >= tags_.size() || bytes > INT32_MAX) return misfit();
  const uint32_t grants = tags_[number].grants;
  const uint32_t ahead = (immediate.index() - grants) % kTagIndexes;
  const uint32_t index = grants + ahead - (ahead < kCells ? 0 : kTagIndexes);
  if (!bounce_.occupy(cell, number, index, bytes)) return misfit();
  if (ahead < kCells) {
    bounce_.leave_unclaimed(cell);
    return update_plainness();
  }
  for (uint32_t left = slot_count_, slot = requests_.next().place; left != 0; --left) {
    Receive& receive = *slots_[slot = (slot == 0 ? slot_count_ : slot) - 1];  // the newest first
    if (receive.index == index && receive.number == number && receive.is_unfilled())
      return copy_out(cell, receive);
  }
  misfit();
}

void Receiver::copy_out(CellId cell, Receive& receive) {
  if (fault_) return;
  if (bounce_[cell].bytes > receive.room && !habits().reads_sizes) [[unlikely]]
    return too_long(bounce_[cell].bytes, receive.room);
  const Buffer to{receive.data, std::min(bounce_[cell].bytes, receive.room), receive.handle};
  if (receive.state == State::granted) allowance_.give(1);
  receive.state = State::copying;
  receive.size = static_cast<int>(to.bytes);
  receive.cell = cell;
  bounce_.keep(cell, receive);
  if (to.bytes != 0 && to.handle->region->on_gpu)
    return loopback_.copy(receive, to, bounce_.data(cell), bounce_.region());
  copy_ascending(to.data, bounce_.data(cell), to.bytes);
  Receiver::copied(receive);
}

void Receiver::copied(Request& request) {
  auto& receive = static_cast<Receive&>(request);
  bounce_.free(CellId(receive.cell));
  finish(receive, State::idle);
}

// Waits.

void Receiver::grants_lost(GrantBatch& batch, const fabric::Failure* failure) {
  grants_.lost(batch, failure);
  update_plainness();
}

void Receiver::abandon_grants() {
  grants_.abandon();
  update_plainness();
}

void Receiver::on_tick() {
  protocol::Receiver::on_tick();
  if (doom_ && (peer_closed_ || peer_.doom())) abandon_grants();
  catch_up();
}

// Once the sender has closed, a receive that has its data waits only for its grant's write to end.
bool Receiver::is_mending() const {
  return protocol::Receiver::is_mending() || (peer_closed_ && unfilled_ == 0);
}

void Receiver::describe(const Request* request, engine::Wait& wait) const {
  if (request) wait.bytes = 0;
  for (; request; request = request->next_in_group) {
    const auto& receive = static_cast<const Receive&>(*request);
    if (receive.is_unfilled()) wait.missing = stats::Missing::data;
    if (receive.is_unfilled() || receive.state == State::copying) wait.bytes += receive.room;
  }
}

// Messages.

void Receiver::on_message(const wire::Message& message) {
  if (closed_ || fault_) return;
  if (message.is<Doubts>()) return on_doubts(message.as<Doubts>());
  const SlotId slot = message.is<Leave>() ? message.as<Leave>().slot : SlotId(kSlots);
  if (slot >= slot_count_ || slots_[slot]->state != State::conditional)
    return violation("it asked for leave to use a grant that needs none");
  asked_[slot] = true;
  worker_.defer(*this);
}

void Receiver::on_doubts(const Doubts& doubts) {
  if (doubts.count > doubts.writes.size()) return violation("it doubts too much at once");
  Verdict verdict{id(), 0, 0};
  for (const Doubts::Write& write : std::span(doubts.writes.data(), doubts.count)) {
    if (!write.was_delivered) {
      verdict.lacking |= uint64_t{lacks(write)} << verdict.count++;
    } else if (lacks(write)) {
      mark("arrival-lost-in-fence");
      write.immediate.is_eager() ? take_eager(write.immediate, write.bytes)
                                 : take_stripe(write.immediate, write.bytes);
    }
  }
  if (verdict.count != 0) peer_.send(verdict);
}

bool Receiver::lacks(const Doubts::Write& write) const {
  const Immediate immediate = write.immediate;
  if (immediate.is_eager()) return bounce_[immediate.cell()].messages + 1 == write.identity;
  if (immediate.slot() >= slot_count_) return false;
  const Receive& receive = *slots_[immediate.slot()];
  return receive.is_unfilled() && receive.sequence == write.identity &&
         !(receive.stripes_seen >> immediate.stripe() & 1);
}

}  // namespace weft::rdma
