// A worker's life and its progress.
#include "weft/engine/worker.h"

#include <unistd.h>

#include <algorithm>
#include <bit>
#include <mutex>
#include <utility>

#include "weft/base/clock.h"
#include "weft/base/log.h"
#include "weft/base/mark.h"
#include "weft/base/random.h"
#include "weft/base/text.h"
#include "weft/engine/comm.h"
#include "weft/engine/housekeeper.h"
#include "weft/protocol/rdma/format.h"

namespace weft::engine {
namespace {

constexpr uint32_t kPollsPerLook = 64;  // at the clock, and at control-only endpoints
constexpr uint64_t kTickMs = 100;
constexpr uint64_t kIdleMs = 50;           // without a look, before the housekeeper steps in
constexpr uint64_t kLongestTickMs = 1000;  // a longer gap means that we were paused, not the peer
constexpr uint64_t kRecoveryMs = 1000;
constexpr int kDrainPolls = 512;  // enough to empty a completion queue

uint32_t receive_budget(const fabric::QueueBudget& budget, Protocol protocol) {
  return protocol == Protocol::rdma ? budget.granted_writes
                                    : budget.lanes[static_cast<size_t>(fabric::Lane::data_in)];
}

}  // namespace

Arenas::Arenas(memory::Registrar& registrar, const Settings& settings)
    : control_out(registrar, memory::Use::control_out, wire::Message::kMaxSize, 128),
      control_in(registrar, memory::Use::control_in, wire::Message::kMaxSize, 128),
      grant_source(registrar, memory::Use::grant_source, rdma::kMailboxBytes, 16),
      mailbox(registrar, memory::Use::mailbox, rdma::kMailboxBytes, 16),
      bounce(registrar, memory::Use::bounce,
             size_t{rdma::kCells} * rdma::cell_bytes(std::max<int64_t>(settings.eager_max_size, 0)),
             8) {}

Worker::Worker(Device& device, std::shared_ptr<Domains> domains)
    : receives(receive_budget(domains->budget(), device.configuration().capabilities().protocol)),
      eager_left(domains->budget().eager_writes),
      early_sends_left(domains->budget().early_sends),
      device_(device),
      domains_(std::move(domains)),
      id_(random_bits()),
      scramble_(device.numbers().scramble()),
      failover_(device.configuration().failover()),
      clock_at_tick_ms_(monotonic_ms()),
      clock_at_look_ms_(clock_at_tick_ms_) {}

void Worker::start() {
  for (uint32_t rail = 0; rail < domains_->rails().size(); ++rail) {
    data_ports_.push_back(std::make_unique<Port>(*this, PortId{rail, false}));
    if (failover_) control_ports_.push_back(std::make_unique<Port>(*this, PortId{rail, true}));
  }
  for (Ports* ports : {&data_ports_, &control_ports_})
    for (auto& port : *ports) port->endpoint().open();
  cache_ = domains_->cache_for(data_ports_[0]->endpoint().raw());
  arenas_.emplace(cache_->registrar(), settings());
  arenas_->control_out.reserve(1);  // so that registration fails here
  for (Ports* ports : {&data_ports_, &control_ports_})
    for (auto& port : *ports) port->post_receives();
  if (settings().stats) publisher_ = stats::Publisher::open(device_.plan().name);
  housekeeper::add(*this);
  started_ = true;
}

Worker::~Worker() {
  if (started_) housekeeper::remove(*this);
  if (started_ && !is_shut_down()) guarded([this] { say_goodbye(); });
  shut_down(nullptr);
  sessions_.clear();
}

void Worker::say_goodbye() {
  constexpr int kLingerPolls = 500;
  constexpr useconds_t kPauseUs = 400;
  progress_everything();
  if (is_shut_down()) return;
  for (auto& [key, session] : sessions_) session->end(true);
  const auto sending = [](const auto& entry) { return entry.second->is_still_leaving(); };
  for (int i = 0; i < kLingerPolls && !is_shut_down(); ++i) {
    progress_everything();
    if (std::none_of(sessions_.begin(), sessions_.end(), sending)) break;
    if (i >= kLingerPolls / 10) usleep(kPauseUs);
  }
}

void Worker::shut_down(const SharedFault& fault) noexcept {
  if (shut_down_.exchange(true)) return;
  fault_ = fault;
  deferred_ = nullptr;
  for (auto& port : data_ports_) port->endpoint().prepare_to_close();  // while its regions are open
  if (!capabilities().regions_bind_to_endpoint)
    retire_keys_in_use();
  else if (cache_)
    cache_->registrar().revoke_all();
  for (Ports* ports : {&data_ports_, &control_ports_})
    for (auto& port : *ports) port->endpoint().close();
  publisher_.reset();
  if (fault) for_each_comm([&](Comm& comm) { comm.fail(fault); });
}

// A peer that has not heard may go on to use them, when a new endpoint has this one's address.
void Worker::retire_keys_in_use() {
  for_each_comm([&](const Comm& comm) {
    comm.for_each_handle_in_use([&](const memory::Handle& handle) {
      for (uint32_t rail = 0; rail < rails(); ++rail)
        domains_->rails()[rail]->retire_key(fi_mr_key(handle.region->registrations[rail].get()),
                                            handle.begin, handle.end);
    });
  });
}

void Worker::ask_to_shut_down(SharedFault fault) {
  if (!fault_) fault_ = std::move(fault);
  chores_ |= kShutDown;
}

// After an exception nothing can be said of the state, so the worker stops.
template <class Work>
[[gnu::always_inline]] inline void Worker::guarded(Work work) noexcept {
  if (is_shut_down()) [[unlikely]]
    return;
  try {
    work();
  } catch (const std::exception& error) {
    shut_down_for(error);
  }
}

[[gnu::cold, gnu::noinline]] void Worker::shut_down_for(const std::exception& error) noexcept {
  shut_down(make_fault(Status::system_error, error.what()));
}

inline bool Worker::poll(const Ports& ports) {
  bool busy = false;
  for (const auto& port : ports)
    if (port->endpoint().is_open()) busy |= port->endpoint().poll();
  return busy;
}

void Worker::progress() noexcept {
  guarded([this] {
    poll(data_ports_);
    if (++polls_ % kPollsPerLook == 0 || chores_) [[unlikely]]
      do_chores();
  });
}

void Worker::progress_everything() noexcept {
  send_deferred();
  guarded([this] {
    poll(data_ports_);
    do_chores();
  });
}

[[gnu::noinline]] void Worker::do_chores() {
  if (chores_ & kFence) fence(generation_ + 1);
  poll(control_ports_);
  if (!(chores_ & kShutDown)) look_at_clock();
  if (chores_ & kShutDown) return shut_down(SharedFault(fault_));
  if (chores_ & kRetry) retry();
  if (chores_ & kCollect) collect();
}

void Worker::retry_later(Comm& comm) {
  if (!std::exchange(comm.awaits_retry, true)) to_retry_.push_back(&comm);
  chores_ |= kRetry;
}

void Worker::retry() {
  chores_ &= ~kRetry;
  retrying_.swap(to_retry_);
  for (Comm* comm : retrying_) {
    comm->awaits_retry = false;
    comm->retry();
  }
  retrying_.clear();
}

void Worker::cancel_retry(Comm& comm) {
  if (std::exchange(comm.awaits_retry, false)) std::erase(to_retry_, &comm);
}

[[gnu::cold]] void Worker::note_receives_used_up() {
  if (std::exchange(receives_were_used_up_, true)) return;
  mark("receive-budget-used-up");
  log::warn(format(
      "Waiting receives have used up the budget of %u that a communicator has on %s. Further ones "
      "work, but each takes one more round trip. Raise OFI_NCCL_CQ_SIZE%s.",
      receive_budget(domains_->budget(), capabilities().protocol), device_.plan().name.c_str(),
      capabilities().protocol == Protocol::rdma
          ? ""
          : ", and the provider's receive queue (FI_EFA_RX_SIZE or FI_CXI_DEFAULT_RX_SIZE)"));
}

void Worker::defer(Comm& comm) {
  if (std::exchange(comm.is_deferred, true)) return;
  comm.next_deferred = std::exchange(deferred_, &comm);
}

[[gnu::noinline]] void Worker::send_deferred() noexcept {
  guarded([this] {
    while (Comm* comm = deferred_) {
      deferred_ = comm->next_deferred;
      comm->is_deferred = false;
      comm->send_deferred();
    }
  });
}

void Worker::visit() noexcept {
  if (monotonic_ms() < clock_at_look_ms_.load(std::memory_order_relaxed) + kIdleMs) return;
  const std::unique_lock guard(lock, std::try_to_lock);
  if (!guard) return;
  send_deferred();
  guarded([this] {
    // A socket provider may need several polls before it has anything to show.
    constexpr int kQuietPolls = 4;
    for (int i = 0, quiet = 0; i < kDrainPolls && quiet < kQuietPolls && !(chores_ & kFence); ++i) {
      const bool data = poll(data_ports_);
      quiet = poll(control_ports_) || data ? 0 : quiet + 1;
    }
    do_chores();
  });
}

void Worker::look_at_clock() {
  const uint64_t clock_ms = monotonic_ms();
  clock_at_look_ms_.store(clock_ms, std::memory_order_relaxed);
  if (clock_ms < clock_at_tick_ms_ + kTickMs) return;
  now_ms_ += std::min(clock_ms - std::exchange(clock_at_tick_ms_, clock_ms), kLongestTickMs);
  tick();
}

void Worker::tick() {
  if (now_ms_ >= fenced_at_ms_ + kRecoveryMs) {
    chores_ &= ~kRecovering;
    const auto closed = [](const auto& port) { return !port->endpoint().is_open(); };
    if (std::any_of(data_ports_.begin(), data_ports_.end(), closed)) {
      reopen_data_ports();
      if (std::none_of(data_ports_.begin(), data_ports_.end(), closed))
        for (auto& [key, session] : sessions_) session->send_hello();
    }
  }
  for (Ports* ports : {&data_ports_, &control_ports_})
    for (auto& port : *ports) {
      port->endpoint().read_events();
      port->post_receives();
    }
  for (auto& [key, session] : sessions_) session->tick();
  ask_to_collect();
  if (publisher_) publish();
}

void Worker::ask_for_fence() { chores_ |= kFence; }

// A late write can be stopped only by closing the endpoint that it is addressed to. That loses
// every peer's writes in flight, so the fence spreads to them: a worker that hears of a higher
// generation adopts it. Generations rise only on a failure, so the spreading ends.
void Worker::fence(uint32_t generation) {
  for (int i = 0; i < kDrainPolls && poll(data_ports_); ++i) continue;  // less to send again
  for (auto& port : data_ports_) port->endpoint().close();
  generation_ = generation;
  chores_ = (chores_ & ~kFence) | kRecovering;
  for (auto& [key, session] : sessions_) session->forget_data_paths();
  reopen_data_ports();
  for (auto& [key, session] : sessions_) session->send_hello();
}

void Worker::reopen_data_ports() {
  fenced_at_ms_ = now_ms_;
  for (auto& port : data_ports_) {
    if (port->endpoint().is_open()) continue;
    try {
      port->endpoint().open();
    } catch (const Error&) {
      continue;  // its sessions report the rail as down, and a later tick tries again
    }
    port->post_receives();
  }
}

std::string Worker::failover_hint() const {
  if (failover_ || rails() == 1) return {};
  return "With OFI_NCCL_RAIL_FAILOVER=1 a job can outlive one rail.";
}

Session& Worker::session_to(const wire::Handle& handle) {
  if (const auto known = dialled_.find(handle.worker);
      known != dialled_.end() && known->second->takes_new_comms()) {
    if (known->second->comm_count() != 0) return *known->second;
    known->second->end(false);  // the peer may have given up on an empty session without a word
  }
  const uint64_t key = (id_ + ++sessions_made_) << 1;
  Session& session = *(sessions_[key] = std::make_unique<Session>(*this, key));
  ask_to_collect();  // in case no comm follows
  session.dial(handle);
  dialled_[handle.worker] = &session;
  return session;
}

void Worker::deliver(const wire::Message& message, PortId port) {
  // Such a message can start a fence, which must not close the endpoint that is being polled.
  if (failover_ && !port.control_only && wire::is_sequenced(message.kind)) return;
  auto known = sessions_.find(message.session);
  if (known == sessions_.end()) {
    if (message.kind == wire::Kind::probe) {
      const auto probe = message.as<wire::Probe>();
      if (probe.role == wire::Probe::ping && probe.to_worker != id_)
        meet_stranger(message, probe.reply_to, port);
    }
    if (message.kind != wire::Kind::hello || message.sequence != wire::kFirstSequence ||
        Session::is_dialler(message.session) || message.as<wire::Hello>().to_worker != id_)
      return;
    known =
        sessions_.emplace(message.session, std::make_unique<Session>(*this, message.session)).first;
  }
  known->second->receive(message, port);
}

// The caller wants a worker that had this address before, and no error will tell it otherwise.
void Worker::meet_stranger(const wire::Message& message, const fabric::Address& address,
                           PortId port) {
  mark("called-for-an-earlier-worker");
  auto& session = sessions_[message.session] = std::make_unique<Session>(*this, message.session);
  ask_to_collect();
  session->disown(address, port);
}

void Worker::collect() {
  chores_ &= ~kCollect;
  const size_t comms_before = comms_;
  for (auto entry = sessions_.begin(); entry != sessions_.end();) {
    Session& session = *entry->second;
    if (!session.collect()) {
      ++entry;
      continue;
    }
    for (uint32_t rail = 0; rail < rails(); ++rail)
      session.add_counters(rail, past_sessions_[rail]);
    if (const auto dialled = dialled_.find(session.peer_worker());
        dialled != dialled_.end() && dialled->second == &session)
      dialled_.erase(dialled);
    entry = sessions_.erase(entry);
  }
  if (comms_ < comms_before) may_trim_ = true;
  if (may_trim_) may_trim_ = arenas_->control_out.trim(message_buffers_for(comms_));
}

Listener& Worker::add_listener() {
  while (listeners_.contains(listeners_made_)) ++listeners_made_;
  Listener& listener = listeners_[listeners_made_];
  listener.id = listeners_made_++;
  return listener;
}

wire::Handle Worker::handle_for(const Listener& listener) {
  wire::Handle handle;
  handle.protocol = capabilities().protocol;
  handle.failover = failover_;
  handle.fabric = wire::fabric_code(configuration().fabric_name);
  handle.worker = id_;
  handle.listener = listener.id;
  handle.pid = getpid();
  handle.host = configuration().host;
  for (uint32_t rail = 0; rail < (failover_ ? rails() : 1); ++rail)
    handle.addresses.push_back(endpoint({rail, failover_}).address());
  return handle;
}

void Worker::set_receiver(uint32_t number, Receiver* receiver) {
  number ^= scramble_;
  if (number >= receivers_.size()) receivers_.resize(number + 1);
  receivers_[number] = receiver;
}

size_t Worker::message_buffers_for(size_t comms) const {
  constexpr size_t kForEach = 3, kForAll = 64;
  return kForAll + comms * kForEach * (failover_ ? rails() : 1);
}

// Enough for what NCCL keeps outstanding, so that its traffic never grows a pool or registers.
void Worker::reserve_for_comms(int change) {
  constexpr size_t kNcclSteps = 8;
  const size_t comms = comms_ + change;
  if (change > 0) {
    arenas_->control_out.reserve(message_buffers_for(comms));
    for (auto* list : {&to_retry_, &retrying_}) list->reserve(std::bit_ceil(comms));
    requests.reserve(kMaxSends + comms * kNcclSteps);
    for (auto& port : data_ports_) port->endpoint().reserve(kMaxSends + comms * kNcclSteps);
  }
  comms_ = comms;
}

void Worker::publish() {
  publisher_->begin(clock_at_tick_ms_, cache_->hits(), cache_->misses());
  for (uint32_t rail = 0; rail < rails(); ++rail) {
    const fabric::Endpoint& data = endpoint({rail, false});
    stats::RailRecord record{.counters = past_sessions_[rail],
                             .outstanding = data.posted(fabric::Lane::data_out),
                             .up = !domains_->is_down(rail)};
    nic(rail).copy(record.nic, sizeof record.nic - 1);
    for (const auto& [key, session] : sessions_) session->add_counters(rail, record.counters);
    record.counters.retries = data.retries();
    record.counters.errors = data.errors();
    publisher_->add(record);
  }
  for (const auto& [key, session] : sessions_)
    session->publish(*publisher_, clock_at_tick_ms_ - now_ms_);
  publisher_->commit();
}

}  // namespace weft::engine
