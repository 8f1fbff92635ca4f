#include "tests/support/stream.h"

#include <algorithm>
#include <cinttypes>
#include <climits>
#include <utility>

#include "tests/support/simulator.h"

namespace weft::test {
namespace {

constexpr size_t kGuardBytes = 64;
constexpr size_t kMaxSkew = 15;  // buffers start at every alignment
constexpr int kUnwritten = -77;

void forbid_access(const void* data, size_t size) {
  if (simulated() && size > 0) SIM(release)(data, size);
}

void allow_access(const void* data, size_t size) {
  if (simulated() && size > 0) SIM(reclaim)(data, size);
}

size_t buffer_bytes(const Comm& comm, const Message& message) {
  return comm.sends() ? message.bytes : message.room;
}

size_t slot_bytes(const Comm& comm, const Message& message) {
  return buffer_bytes(comm, message) + 2 * kGuardBytes + kMaxSkew;
}

// Room for a full window where that is cheap, and always for one group after a wasted tail.
size_t arena_bytes(const Comm& comm, const Plan& plan, const Style& style) {
  size_t all = 0;
  size_t group = 0;
  size_t largest_group = 0;
  for (const Message& message : plan) {
    all += slot_bytes(comm, message);
    group += slot_bytes(comm, message);
    largest_group = std::max(largest_group, group);
    if (message.ends_group) group = 0;
  }
  const size_t wanted = std::min(largest_group * (style.window + 1), style.arena_limit);
  const size_t enough = std::max(wanted, 2 * largest_group);
  return style.rounds == 1 && plan.size() == 1 ? all : std::min(enough, 2 * all * style.rounds);
}

Plan with_legal_rooms(Plan plan, const Comm& comm, const Style& style) {
  if (comm.net().version() < 9) return plan;
  const bool exact = style.memory == Memory::cuda && comm.has_staging();
  for (Message& message : plan) {
    if (exact || message.room < message.bytes) message.room = message.bytes;
  }
  return plan;
}

size_t random_size(std::mt19937_64& random, size_t max_bytes) {
  const uint64_t kind = random() % 8;
  if (kind == 0) return 0;
  if (kind == 1) return random() % (max_bytes + 1);
  const size_t power = size_t{1} << random() % 24;
  const size_t size = kind == 2 ? power + random() % 3 - 1 : random() % std::min(power, 16 * kKiB);
  return size % (max_bytes + 1);
}

}  // namespace

Plan random_plan(uint64_t seed, size_t messages, size_t max_bytes) {
  std::mt19937_64 random(seed);
  std::vector<int> tags(size_t{1} << random() % 7);
  for (size_t i = 0; i < tags.size(); ++i) tags[i] = static_cast<int>(i * (seed % 4099 + 1));
  if (seed % 3 == 0) tags.back() = INT_MAX;
  const size_t largest_group = std::min<size_t>(max_group(), tags.size());

  Plan plan;
  while (plan.size() < messages) {
    std::shuffle(tags.begin(), tags.end(), random);
    const size_t count = std::min(1 + random() % largest_group, messages - plan.size());
    for (size_t i = 0; i < count; ++i) {
      const size_t bytes = random_size(random, max_bytes);
      size_t room = random() % 2 == 0 ? bytes : random_size(random, max_bytes);
      if (!rdma_protocol() || random() % 4 != 0) room = std::max(room, bytes);
      plan.push_back({bytes, room, tags[i], i + 1 == count});
    }
  }
  return plan;
}

End::End(const Comm& comm, Plan plan, const Style& style)
    : comm_(comm),
      plan_(with_legal_rooms(std::move(plan), comm, style)),
      style_(style),
      random_(style.seed),
      arena_(arena_bytes(comm, plan_, style), style.memory),
      registration_(comm, arena_),
      total_(plan_.size() * style.rounds) {
  span(arena_).write_blank();
  forbid_access(arena_.data(), arena_.size());
}

End::~End() {
  must_succeed(registration_.release(), "deregMr");
  allow_access(arena_.data(), arena_.size());
}

void End::step() {
  post();
  poll();
}

std::string End::describe() const {
  return format("%s%s (seed %" PRIu64 ") with %" PRIu64 " posted and %" PRIu64 " of %" PRIu64
                " done",
                failed() ? "failed " : "", comm_.sends() ? "sender" : "receiver", style_.seed,
                posted_, completed_, total_);
}

Status End::release() {
  const Status status = registration_.release();
  forbid_access(arena_.data(), arena_.size());
  span(arena_).write_blank();
  return status;
}

bool End::memory_is_untouched() { return span(arena_).is_blank(); }

End::Slot* End::claim_slot() {
  if (claimed_ == total_) return nullptr;
  const Message& message = plan_[claimed_ % plan_.size()];
  const size_t size = slot_bytes(comm_, message);
  const size_t left_in_lap = arena_.size() - position_ % arena_.size();
  const uint64_t start = size > left_in_lap ? position_ + left_in_lap : position_;
  if (!slots_.empty() && start + size - slots_.front().position > arena_.size()) return nullptr;

  position_ = start + size;
  const size_t offset = start % arena_.size() + kGuardBytes + random_() % (kMaxSkew + 1);
  allow_access(arena_.data() + offset, buffer_bytes(comm_, message));
  return &slots_.emplace_back(Slot{message, claimed_++, start, offset});
}

// For no bytes, NCCL may pass anything.
End::Arguments End::arguments(const Slot& slot, size_t size) const {
  if (size == 0 && slot.index % 3 == 0) return {nullptr, nullptr};
  if (size == 0 && slot.index % 3 == 1) return {kStale, registration_.handle()};
  return {arena_.data() + slot.offset, registration_.handle()};
}

Span End::guarded(const Slot& slot, size_t size) {
  return {arena_, slot.offset - kGuardBytes, size + 2 * kGuardBytes};
}

bool End::succeeded(Status status) {
  if (status_ == Status::ok) status_ = status;
  return status == Status::ok;
}

bool End::took(Status status, void* request) {
  if (!succeeded(status)) return false;
  if (request == kStale) fail("the plugin left a request unwritten");
  return request != nullptr;
}

bool End::test(void* request, int* sizes) {
  int done = kUnwritten;
  if (!succeeded(comm_.net().test(request, &done, sizes))) return false;
  if (done == kUnwritten) fail("test left `done` unwritten");
  return done != 0;
}

void End::take_back(const Slot& slot) {
  forbid_access(arena_.data() + slot.offset, buffer_bytes(comm_, slot.message));
}

// Frees the slots that have finished in order, which may include this one.
void End::finish(Slot& slot) {
  slot.state = Slot::finished;
  ++completed_;
  while (!slots_.empty() && slots_.front().state == Slot::finished) slots_.pop_front();
  if (done()) forbid_access(arena_.data(), arena_.size());  // one range for the simulator to keep
}

void End::wrong(const Slot& slot, const std::string& what) const {
  fail(format("%s, message %" PRIu64 " (tag %d, %zu bytes into %zu): %s", describe().c_str(),
              slot.index, slot.message.tag, slot.message.bytes, slot.message.room, what.c_str()));
}

void Sender::post() {
  while (slots_.size() < style_.window * max_group()) {
    Slot* const slot = claim_slot();
    if (slot == nullptr) break;
    bytes(*slot, slot->message.bytes).write_payload(key(*slot));
  }
  for (bool taken = true; taken && !failed();) {
    // The oldest waiting message of each of a few tags. Without groups, NCCL keeps one order.
    candidates_.clear();
    for (Slot& slot : slots_) {
      if (slot.state != Slot::ready) continue;
      const auto same_tag = [&](Slot* other) { return other->message.tag == slot.message.tag; };
      if (std::none_of(candidates_.begin(), candidates_.end(), same_tag)) {
        candidates_.push_back(&slot);
      }
      if (!rdma_protocol() || candidates_.size() == 12) break;
    }
    std::shuffle(candidates_.begin(), candidates_.end(), random_);
    taken = false;
    for (Slot* slot : candidates_) taken |= !failed() && offer(*slot);
  }
}

bool Sender::offer(Slot& slot) {
  const auto [data, handle] = arguments(slot, slot.message.bytes);
  slot.request = kStale;
  const Status status = comm_.net().isend(comm_.raw(), data, slot.message.bytes, slot.message.tag,
                                          handle, &slot.request);
  if (!took(status, slot.request)) return false;
  slot.state = Slot::in_flight;
  ++posted_;
  return true;
}

void Sender::poll() {
  // One at random, as for another source on a shared comm; then the oldest ones.
  if (slots_.size() > 1) test_slot(slots_[random_() % slots_.size()]);
  for (uint64_t before = UINT64_MAX; before != completed() && !slots_.empty();) {
    before = completed();
    test_slot(slots_.front());
  }
}

void Sender::test_slot(Slot& slot) {
  if (slot.state != Slot::in_flight || failed()) return;
  int sizes[2] = {kUnwritten, kUnwritten};
  const bool wants_size = comm_.net().version() >= 8;
  if (!test(slot.request, wants_size ? sizes : nullptr)) return;
  if (wants_size && static_cast<size_t>(sizes[0]) != slot.message.delivered()) {
    wrong(slot, format("test reported %d bytes", sizes[0]));
  }
  if (sizes[1] != kUnwritten) wrong(slot, "test wrote more than one size");
  take_back(slot);
  bytes(slot, slot.message.bytes).write_blank();
  finish(slot);
}

// The count is 0 unless the whole group has its slots.
Receiver::Group Receiver::group_at(size_t first) const {
  Group group;
  for (size_t i = first; i < slots_.size(); ++i) {
    const Message& message = slots_[i].message;
    const auto [data, handle] = arguments(slots_[i], message.room);
    const size_t member = i - first;
    group.data[member] = data;
    group.handles[member] = handle;
    group.rooms[member] = message.room;
    group.sizes[member] = static_cast<int>(message.delivered());
    group.tags[member] = message.tag;
    if (!message.ends_group) continue;
    group.count = static_cast<int>(member + 1);
    break;
  }
  return group;
}

void Receiver::post() {
  while (groups_in_flight_ < style_.window && !failed()) {
    const size_t first = posted_ - completed();
    while (slots_.size() == first || !slots_.back().message.ends_group) {
      const Slot* const slot = claim_slot();
      if (slot == nullptr) return;
      if (!guarded(*slot, slot->message.room).is_blank()) {
        wrong(*slot, "its buffer was written to after an earlier request had completed");
      }
    }
    Group group = group_at(first);
    void* request = kStale;
    const Status status = comm_.net().irecv(comm_.raw(), group.count, group.data, group.rooms,
                                            group.tags, group.handles, &request);
    if (!took(status, request)) return;
    slots_[first].request = request;
    slots_[first].state = Slot::in_flight;
    posted_ += group.count;
    ++groups_in_flight_;
  }
}

void Receiver::poll() {
  while (groups_in_flight_ > 0 && !failed()) {
    Slot& lead = slots_.front();
    Group group = group_at(0);
    if (lead.state == Slot::in_flight) {
      int reported[driver::kMaxGroup + 1];
      std::fill_n(reported, group.count, 0);
      reported[group.count] = kUnwritten;
      if (!test(lead.request, reported)) return;
      check_sizes(group, reported);
      for (int i = 0; i < group.count; ++i) take_back(slots_[i]);

      lead.state = Slot::flushing;
      lead.request = nullptr;
      if (style_.memory == Memory::cuda &&
          *std::max_element(reported, reported + group.count) > 0) {
        lead.request = kStale;
        const Status status = comm_.net().iflush(comm_.raw(), group.count, group.data, group.sizes,
                                                 group.handles, &lead.request);
        if (!took(status, lead.request) && failed()) return;
      }
    }
    if (lead.request != nullptr && !test(lead.request, nullptr)) return;
    for (int i = 0; i < group.count; ++i) check_bytes(slots_.front());
    --groups_in_flight_;
  }
}

void Receiver::check_sizes(const Group& group, const int* reported) const {
  for (int i = 0; i < group.count; ++i) {
    if (reported[i] != group.sizes[i]) wrong(slots_[i], format("test reported %d", reported[i]));
  }
  if (reported[group.count] != kUnwritten) wrong(slots_[0], "test wrote too many sizes");
}

void Receiver::check_bytes(Slot& slot) {
  const Span payload = bytes(slot, slot.message.delivered());
  const size_t right = payload.match_payload(key(slot));
  if (right != payload.size) {
    const bool blank = Span{payload.buffer, payload.offset + right, 1}.is_blank();
    wrong(slot, format("byte %zu is %s", right, blank ? "missing" : "wrong"));
  }
  payload.write_blank();
  if (!guarded(slot, slot.message.room).is_blank()) wrong(slot, "bytes around it were written");
  finish(slot);
}

std::unique_ptr<End> make_end(const Comm& comm, const Plan& plan, const Style& style) {
  if (comm.sends()) return std::make_unique<Sender>(comm, plan, style);
  return std::make_unique<Receiver>(comm, plan, style);
}

void drive(const std::vector<End*>& ends, const std::function<bool()>& enough) {
  uint64_t moves = 0;
  const auto moved = [&] {
    const uint64_t before = std::exchange(moves, 0);
    for (End* end : ends) {
      end->step();
      check(end->status(), "a request");
      moves += end->posted() + end->completed();
    }
    return moves != before || enough();
  };
  try {
    while (!enough()) until("traffic", moved);
  } catch (const Error&) {
    throw;
  } catch (const std::runtime_error& error) {
    std::string report = error.what();
    for (const End* end : ends) report += end->done() ? "" : "\n  " + end->describe();
    throw std::runtime_error(report);
  }
}

void drive(const std::vector<End*>& ends) {
  drive(ends, [&] { return std::all_of(ends.begin(), ends.end(), std::mem_fn(&End::done)); });
  for (End* end : ends) {
    if (!end->memory_is_untouched()) fail(end->describe() + ": a finished buffer was written to");
  }
}

bool works(const Link& link) {
  const Plan plan{{100}, {0}, {20 * kKiB}, {600 * kKiB}, {1}};
  return Stream(link, plan).run() == plan.size();
}

}  // namespace weft::test
