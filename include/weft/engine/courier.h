// Carries a session's control messages. Used under its worker's lock.
#pragma once

#include "weft/base/pool.h"
#include "weft/control/channel.h"
#include "weft/engine/messages.h"
#include "weft/engine/port.h"

namespace weft::engine {

class Courier;
class Peer;
struct Mailroom;

struct Letter final : fabric::Send {
  explicit Letter(Worker& worker);
  void completed(const fabric::Completion& completion) override;
  void failed(const fabric::Failure& failure) override;
  void discarded() override;

  Mailroom& mailroom;
  Courier* courier = nullptr;
  memory::Block buffer;
  PortId port{};
  uint64_t serial = 0;  // on its path
};

// What a worker's couriers share. It keeps enough that steady traffic never allocates or registers.
struct Mailroom {
  Mailroom(Worker& worker, memory::Registrar& registrar);
  void add_comm();
  void remove_comm();
  void trim();

  memory::Arena incoming, outgoing;
  Pool<Letter> letters;

 private:
  size_t buffers_wanted() const;

  const size_t copies_;  // of each message
  size_t comms_ = 0;
  bool may_trim_ = false;
};

class Courier {
 public:
  explicit Courier(Peer& peer);

  void connect(PortId port, const fabric::Address& address);  // unless it is already
  void disconnect(PortId port, bool may_remove_address);
  void disconnect_all(bool may_remove_addresses);
  Role carrier_role() const { return role_; }

  void send(const wire::Message& message);
  bool has_room_for_message(size_t comms) const;  // one that follows the data
  bool has_posted_everything() const;

  void ping(PortId port, const wire::Subject& subject, bool is_stranded);
  void ping_carriers();
  void answer(PortId port, wire::Probe probe, uint64_t flags = 0);  // if there is room
  void answer_by_carrier(const wire::Subject& subject);
  bool lacks_room(PortId port) const;  // our own queue keeps a message back

  template <class Deliver>
  void receive(const wire::Message& message, PortId port, uint64_t now_ms, Deliver deliver) {
    if (role_ == Role::control) acknowledge(message, port, now_ms);
    if (wire::is_sequenced(message.kind))
      channel_.receive(message, deliver);
    else
      deliver(message);
  }

  void tick();
  uint64_t waiting_since_ms(uint64_t now_ms) const { return channel_.waiting_since_ms(now_ms); }
  RailSet carriers() const { return carriers_; }
  RailSet failed_carriers() const { return failed_; }
  uint64_t outstanding() const;
  uint64_t retries() const;
  void cancel_waiting();

 private:
  friend struct Letter;

  struct Way : fabric::Path {
    uint64_t in_flight() const { return std::min(outstanding(), submitted - connected_at); }
    bool has_room() const;
    uint64_t connected_at = 0;  // what was submitted before went to an earlier epoch
  };

  Way& way(PortId port) { return ways_[2 * port.rail + (port.role == Role::control)]; }
  const Way& way(PortId port) const { return ways_[2 * port.rail + (port.role == Role::control)]; }
  void acknowledge(const wire::Message& message, PortId port, uint64_t now_ms);
  RailId working_carrier(RailId preferred) const;
  void pump();
  void transmit(const wire::Message& message, PortId port, uint64_t flags = 0);

  Peer& peer_;
  Mailroom& mailroom_;
  const Role role_;   // of the endpoints that carry numbered messages
  RailSet carriers_;  // their rails
  RailSet failed_;    // by the latest news of each
  RailSet owe_repeat_;
  control::Channel channel_;
  std::array<Way, size_t{2} * kMaxRails> ways_;
};

}  // namespace weft::engine
