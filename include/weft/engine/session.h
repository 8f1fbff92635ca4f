// A session joins one worker to another, for all the comms that go from the first to the second.
// It carries their control messages (session.cc), decides whether the peer is alive (liveness.cc),
// and which rails reach it (failover.cc). Once empty, it waits to learn that the peer has closed.
#pragma once

#include <array>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "weft/control/channel.h"
#include "weft/engine/fault.h"
#include "weft/engine/port.h"
#include "weft/engine/unconfirmed.h"
#include "weft/fabric/endpoint.h"
#include "weft/stats/publisher.h"

namespace weft::engine {

class Comm;
class Worker;

// One rail of a session.
struct Link {
  fabric::Path data;
  uint64_t bytes = 0;    // of finished stripes
  uint64_t stripes = 0;  // which also show that the peer is alive
  Unconfirmed unconfirmed;

  // Messages on the data endpoint, and on the control-only one.
  struct Messages {
    fabric::Path path;
    uint64_t accepting_at_ms = 0;  // when the provider was last not refusing them
  };
  std::array<Messages, 2> messages;
  uint32_t next_to_send = wire::kFirstSequence;

  uint64_t stripes_at_tick = 0;
  uint64_t heard_at_ms = 0;

  // Failover.
  bool pinged = false;  // and not heard since
  bool owes_pong = false;
  bool control_failed = false;
  bool declared_down = false;
  uint32_t missed_rounds = 0;
  uint32_t failovers = 0;
  uint64_t changed_at_ms = 0;  // when it was declared down, or came back
  uint64_t backoff_ms = 0;
  uint64_t retry_at_ms = 0;
};

// Used under its worker's lock.
class Session final : fabric::Client {
 public:
  // The two ends' keys differ in their lowest bit.
  static bool is_dialler(uint64_t key) { return key % 2 == 0; }

  Session(Worker& worker, uint64_t key);
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session();

  void dial(const wire::Handle& handle);
  void disown(const fabric::Address& caller, PortId port);  // all that this session will do
  void receive(const wire::Message& message, PortId port);
  void send(const wire::Message& message);
  template <class Body>
  void send(const Body& body) {
    send(wire::Message::of(body));
  }
  void send_hello();
  bool has_posted_everything() const;
  // For messages that follow the data, whose buffers were reserved with the comms.
  bool has_room_for_message() const;

  uint32_t next_comm_number() { return comms_made_++; }
  void adopt(std::unique_ptr<Comm> comm);
  void free_later(const Comm& comm);
  size_t comm_count() const { return comms_.size(); }
  template <class Visit>
  void for_each_comm(Visit visit) {
    for (auto& [number, comm] : comms_) visit(*comm);
  }
  int waiting_listeners = 0;  // that hold a request from this session

  void tick();
  void end(bool worker_is_closing);
  bool is_still_leaving() const { return !peer_left_ && outstanding() > 0; }
  bool collect();  // frees the finished comms; true if the session may go too

  // An operation on the data endpoint failed. Null means that failover will take care of it.
  SharedFault link_failed(uint32_t rail, const fabric::Failure& failure);
  void forget_data_paths();  // their endpoints have been closed

  // The data path.
  uint32_t up() const { return up_; }  // a bit for each rail that data may take
  Link& link(uint32_t rail) { return links_[rail]; }
  uint32_t next_turn() { return turn_++; }
  bool has_several_rails() const { return (up_ & (up_ - 1)) != 0; }
  uint32_t quietest_rail() {
    return has_several_rails() ? quietest_of_several() : __builtin_ctz(up_);
  }
  uint64_t messages = 0;

  bool greeted() const { return greeted_; }
  bool takes_new_comms() const { return !doom_ && !left_; }
  const SharedFault& doom() const { return doom_; }
  uint64_t peer_worker() const { return peer_worker_; }
  const std::string& peer_host() const { return peer_host_; }
  uint32_t peer_pid() const { return peer_pid_; }

  void add_counters(uint32_t rail, stats::Counters& counters) const;
  void publish(stats::Publisher& publisher, uint64_t clock_offset_ms) const;

 private:
  // session.cc
  fabric::Path& path(PortId port) { return links_[port.rail].messages[port.control_only].path; }
  PortId control_port(uint32_t rail) const { return {rail, failover_}; }
  uint32_t control_rails() const { return failover_ ? rails_ : 1; }
  template <class Self, class Visit>
  static void for_each_path(Self& self, Visit visit);
  uint32_t outstanding() const;
  void cancel_waiting();
  void connect(fabric::Path& path, PortId port, const fabric::Address& address, fabric::Lane lane);
  void transmit(wire::Message message, PortId port, uint64_t flags = 0);
  void probe(PortId port, wire::Probe::Role role, uint64_t flags = 0);
  void pump();
  void dispatch(const wire::Message& message, PortId port);
  void on_hello(const wire::Hello& hello);
  void compare_terms(const platform::Terms& theirs) const;
  void connect_rail(uint32_t rail, const wire::Hello& hello);
  void refuse_hello(const wire::Hello& hello, const Error& error);
  void on_connect(const wire::Connect& request);
  void on_gone(const wire::Gone& gone);
  uint32_t quietest_of_several();
  void completed(const fabric::Operation& operation, size_t received_bytes) override;
  void failed(const fabric::Operation& operation, const fabric::Failure& failure) override;
  void discarded(const fabric::Operation& operation) override;

  // liveness.cc
  void hear(PortId port);
  void condemn(SharedFault fault);
  void lose_peer(uint32_t rail, const std::string& cause);  // on the provider's word
  SharedFault network_fault(uint32_t rail, const std::string& cause) const;
  uint64_t round_ms() const;
  void ping_peer(uint32_t rail);
  void give_up_on_refusals();
  void check_silence();
  void watch_unused();

  // failover.cc
  void resynchronise(const wire::Hello& hello);
  void repeat_messages();
  void probe_rails(bool stalled);
  void judge_round();
  void ping_link(uint32_t rail);
  void message_failed(PortId port, const fabric::Failure& failure);
  void raise(uint32_t rail);
  void declare_down(uint32_t rail, const std::string& why);

  Worker& worker_;
  const uint64_t key_;
  const bool failover_;
  uint32_t rails_ = 0;  // that both ends have
  uint32_t up_ = 0;
  uint32_t turn_ = 0;
  std::array<Link, kMaxRails> links_;

  std::string peer_host_;
  uint32_t peer_pid_ = 0;
  uint64_t peer_worker_ = 0;
  uint32_t first_listener_ = 0;
  bool greeted_ = false;
  bool left_ = false;
  bool peer_left_ = false;
  bool endpoints_gone_ = false;  // the peer's: it said so, or the provider did

  Outbox outbox_;
  Inbox inbox_;
  std::map<uint32_t, std::unique_ptr<Comm>> comms_;
  std::vector<uint32_t> finished_;
  uint32_t comms_made_ = wire::kFirstSequence;

  SharedFault doom_;  // the peer is lost; comms fail once what is in flight has had time to land
  uint64_t doomed_at_ms_ = 0;
  uint64_t heard_at_ms_;    // on any rail; or when we began to listen for it
  uint64_t message_at_ms_;  // when the last one came
  uint64_t in_use_at_ms_;   // when NCCL last held one of its comms
  uint64_t round_at_ms_ = 0;
  uint64_t errors_ = 0;
  bool answered_ = false;  // since the last round of probes
  bool active_ = false;    // data has moved since then

  // Failover.
  bool synchronised_ = false;  // the peer is at our generation
  bool owes_acknowledgement_ = false;
  uint8_t cause_ = wire::Hello::kOtherCause;  // for the next hello
  uint8_t suspect_ = wire::Hello::kOtherCause;
  uint8_t peers_suspect_ = wire::Hello::kOtherCause;
  std::string last_error_;
  uint32_t barren_rounds_ = 0;     // in which the peer answered and no rail was up
  uint32_t fruitless_fences_ = 0;  // since data last moved
  uint64_t outbox_moved_at_ms_ = 0;
  uint64_t repeated_at_ms_ = 0;
};

}  // namespace weft::engine
