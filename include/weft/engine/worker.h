// A worker is one communicator's share of a device: an endpoint on each rail, and everything that
// uses them. Workers follow communicators because closing endpoints is the only portable way to
// stop a NIC from touching a buffer, and an abort must not stop anyone else's traffic.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "weft/base/pool.h"
#include "weft/base/spin_lock.h"
#include "weft/engine/allowance.h"
#include "weft/engine/device.h"
#include "weft/engine/fault.h"
#include "weft/engine/port.h"
#include "weft/engine/request.h"
#include "weft/engine/session.h"
#include "weft/protocol/rdma/stripes.h"
#include "weft/stats/publisher.h"

namespace weft::engine {

class Receiver;
class Worker;

// It accepts one connection.
struct Listener {
  std::shared_ptr<Worker> worker;
  uint32_t id = 0;
  Session* caller = nullptr;  // whose request waits for accept
  wire::Connect request{};
  Receiver* accepted = nullptr;  // only if accept then failed
  bool used = false;
  std::optional<Error> failure;  // to answer its caller
};

struct Arenas {
  Arenas(memory::Registrar& registrar, const Settings& settings);
  memory::Arena control_out, control_in, grant_source, mailbox, bounce;
};

// The caller holds `lock`, except where a comment says otherwise.
class Worker {
 public:
  Worker(Device& device, std::shared_ptr<Domains> domains);
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker();     // without the lock; tells peers, and waits briefly for that to leave
  void start();  // without the lock; opens the endpoints

  SpinLock lock;

  // Progress.

  void progress() noexcept;
  void progress_everything() noexcept;  // also what progress() does only now and then
  // Polls unless another comm has since `seen`, so that a sweep over many comms shares one poll.
  void progress_once_per_sweep(uint32_t& seen) noexcept {
    if (deferred_) send_deferred();
    if (seen == polls_) progress();
    seen = polls_;
  }
  void defer(Comm& comm);  // calls its send_deferred() before the next poll
  void send_deferred() noexcept;
  void retry_later(Comm& comm);  // calls its retry() after the next poll
  void cancel_retry(Comm& comm);
  void visit() noexcept;  // by the housekeeper, without the lock

  // Closes the endpoints, so that nothing touches any buffer again, and fails every comm.
  void shut_down(const SharedFault& fault) noexcept;
  void shut_down_for(const std::exception& error) noexcept;
  void ask_to_shut_down(SharedFault fault);  // from within a poll
  bool is_shut_down() const { return shut_down_.load(std::memory_order_relaxed); }  // no lock
  const SharedFault& fault() const { return fault_; }

  // Failover: replaces the data endpoints, and has every session compare records with its peer.
  void fence(uint32_t generation);
  void ask_for_fence();  // from within a poll
  uint32_t generation() const { return generation_; }
  std::string failover_hint() const;

  // Sessions and listeners.

  Session& session_to(const wire::Handle& handle);
  void deliver(const wire::Message& message, PortId port);
  void ask_to_collect() { chores_ |= kCollect; }  // what has closed at both ends
  std::map<uint32_t, Listener>& listeners() { return listeners_; }
  Listener& add_listener();
  wire::Handle handle_for(const Listener& listener);

  // For comms.

  Receiver* receiver(uint32_t number) const {
    number ^= scramble_;
    return number < receivers_.size() ? receivers_[number] : nullptr;
  }
  void set_receiver(uint32_t number, Receiver* receiver);
  void reserve_for_comms(int change);
  template <class Visit>
  void for_each_comm(Visit visit) {
    for (auto& [key, session] : sessions_) session->for_each_comm(visit);
  }

  Pool<Request> requests;
  Allowance receives;
  void note_receives_used_up();
  uint32_t eager_left;  // of the completion queues' budget
  uint32_t early_sends_left;
  rdma::Speedometer speedometer;

  // Milliseconds for which the process has been running, as of the last tick.
  uint64_t now_ms() const { return now_ms_; }
  uint32_t polls() const { return polls_; }
  uint32_t rails() const { return data_ports_.size(); }
  bool failover() const { return failover_; }
  fabric::Endpoint& endpoint(PortId id) {
    return (id.control_only ? control_ports_ : data_ports_)[id.rail]->endpoint();
  }
  Arenas& arenas() { return *arenas_; }

  // These need no lock.
  uint64_t id() const { return id_; }
  Device& device() const { return device_; }
  const Configuration& configuration() const { return device_.configuration(); }
  const Settings& settings() const { return configuration().settings; }
  const fabric::Capabilities& capabilities() const { return configuration().capabilities(); }
  Domains& domains() const { return *domains_; }
  memory::Cache& cache() const { return *cache_; }
  const std::string& nic(uint32_t rail) const { return domains_->rails()[rail]->name(); }

 private:
  enum Chore : uint8_t { kShutDown = 1, kFence = 2, kCollect = 4, kRecovering = 8, kRetry = 16 };
  using Ports = std::vector<std::unique_ptr<Port>>;

  template <class Work>
  void guarded(Work work) noexcept;
  static bool poll(const Ports& ports);
  void do_chores();
  void look_at_clock();
  void tick();
  void collect();
  void retry();
  size_t message_buffers_for(size_t comms) const;
  void retire_keys_in_use();
  void meet_stranger(const wire::Message& message, const fabric::Address& address, PortId port);
  void reopen_data_ports();
  void say_goodbye();
  void publish();

  Device& device_;
  const std::shared_ptr<Domains> domains_;
  const uint64_t id_;
  const uint32_t scramble_;
  const bool failover_;
  std::shared_ptr<memory::Cache> cache_;
  std::optional<Arenas> arenas_;
  Ports data_ports_, control_ports_;

  std::vector<Receiver*> receivers_;
  size_t comms_ = 0;
  bool may_trim_ = false;
  std::map<uint64_t, std::unique_ptr<Session>> sessions_;
  std::map<uint64_t, Session*> dialled_;  // by the peer's worker
  uint64_t sessions_made_ = 0;
  std::map<uint32_t, Listener> listeners_;
  uint32_t listeners_made_ = wire::kFirstSequence;

  Comm* deferred_ = nullptr;
  std::vector<Comm*> to_retry_, retrying_;
  bool receives_were_used_up_ = false;
  uint32_t polls_ = 0;
  uint8_t chores_ = 0;
  uint32_t generation_ = 0;
  uint64_t fenced_at_ms_ = 0;
  SharedFault fault_;
  std::atomic<bool> shut_down_{false};
  bool started_ = false;

  uint64_t now_ms_ = 0;
  uint64_t clock_at_tick_ms_;
  std::atomic<uint64_t> clock_at_look_ms_;
  std::unique_ptr<stats::Publisher> publisher_;
  std::array<stats::Counters, kMaxRails> past_sessions_{};
};

}  // namespace weft::engine
