#include "weft/engine/courier.h"

#include "weft/engine/worker.h"

namespace weft::engine {
namespace {

using fabric::Lane;

// A send completes only once the peer has it, so silent peers must not fill the queue that all
// share. Each path can always have a few in flight, and more only while half of it is free.
constexpr uint32_t kFewInFlight = 2;
constexpr uint32_t kMostInFlight = 64;

constexpr size_t kForEachComm = 2;

}  // namespace

Mailroom::Mailroom(Worker& worker, memory::Registrar& registrar)
    : incoming(registrar, memory::Use::control_in, wire::Message::kMaxSize, 128),
      outgoing(registrar, memory::Use::control_out, wire::Message::kMaxSize, 128),
      letters(worker),
      copies_(worker.failover() ? worker.rails() : 1) {
  outgoing.reserve(1);  // so that registration fails here
}

size_t Mailroom::buffers_wanted() const { return kMostInFlight + comms_ * kForEachComm * copies_; }

void Mailroom::add_comm() {
  outgoing.reserve(buffers_wanted() + kForEachComm * copies_);
  letters.reserve(buffers_wanted() + kForEachComm * copies_);
  ++comms_;
}

void Mailroom::remove_comm() {
  --comms_;
  may_trim_ = true;
}

void Mailroom::trim() { may_trim_ = may_trim_ && outgoing.trim(buffers_wanted()); }

Letter::Letter(Worker& worker) : Send(worker.roster()), mailroom(worker.mailroom()) {}

void Letter::discarded() {
  mailroom.outgoing.give(buffer);
  mailroom.letters.give(*this);
  courier->peer_.collect_if_over();
}

void Letter::completed(const fabric::Completion& /*completion*/) {
  Courier& sender = *courier;
  if (port.role == Role::control) sender.failed_.set(port.rail, false);
  discarded();
  if (sender.role_ == Role::control || sender.channel_.has_next(RailId(0))) sender.pump();
}

void Letter::failed(const fabric::Failure& failure) {
  Courier& sender = *courier;
  const PortId where = port;
  const bool is_current = serial >= sender.way(port).connected_at;
  if (port.role == Role::control) sender.failed_.set(port.rail);
  discarded();
  if (is_current) sender.peer_.message_failed(where, failure);
}

bool Courier::Way::has_room() const {
  return is_connected() &&
         (in_flight() < kFewInFlight ||
          (in_flight() < kMostInFlight &&
           2 * endpoint->room(Lane::control_out) > endpoint->budget().of(Lane::control_out)));
}

Courier::Courier(Peer& peer)
    : peer_(peer),
      mailroom_(peer.worker().mailroom()),
      role_(peer.worker().failover() ? Role::control : Role::data),
      channel_(role_ == Role::data) {}

void Courier::connect(PortId port, const fabric::Address& address) {
  Way& to = way(port);
  if (to.is_connected() || address.size == 0) return;
  peer_.worker().rail(port.rail).endpoint(port.role).connect(to, address, Lane::control_out);
  to.connected_at = to.submitted;
  if (port.role == role_ && (role_ == Role::control || port.rail == 0)) carriers_.set(port.rail);
}

void Courier::disconnect(PortId port, bool may_remove_address) {
  Way& to = way(port);
  if (to.is_connected()) to.endpoint->disconnect(to, may_remove_address);
  to.connected_at = to.submitted;
}

void Courier::disconnect_all(bool may_remove_addresses) {
  for (Way& to : ways_)
    if (to.is_connected()) to.endpoint->disconnect(to, may_remove_addresses);
}

void Courier::send(const wire::Message& message) {
  if (!wire::is_sequenced(message.kind))
    return transmit(message, {role_ == Role::data ? RailId(0) : working_carrier({}), role_});
  channel_.push(message, peer_.worker().now_ms());
  pump();
}

// To send again behind copies that are still in flight would only add to them. So a carrier owes
// its repeat until it is clear, which at the moment of a tick, with its pings, it may never be.
void Courier::pump() {
  if (peer_.is_over()) return;
  RailSet clear;
  for (const RailId rail : owe_repeat_) {
    clear.set(rail, way({rail, role_}).in_flight() < kFewInFlight);
    owe_repeat_.set(rail, !clear.has(rail));
  }
  if (!clear.empty()) channel_.repeat(clear, peer_.worker().now_ms());
  for (const RailId rail : carriers_)
    while (way({rail, role_}).has_room()) {
      const wire::Message* message = channel_.next(rail);
      if (!message) break;
      transmit(*message, {rail, role_});
    }
}

bool Courier::has_room_for_message(size_t comms) const {
  const Way& to = way({RailId(0), role_});
  return to.in_flight() < kForEachComm * comms && to.has_room();
}

bool Courier::has_posted_everything() const {
  for (const RailId rail : carriers_)
    if (!way({rail, role_}).is_blocked() && !channel_.has_next(rail)) return true;
  return false;
}

void Courier::transmit(const wire::Message& message, PortId port, uint64_t flags) {
  const memory::Block buffer = mailroom_.outgoing.take();
  auto& copy = *static_cast<wire::Message*>(std::memcpy(buffer.data, &message, message.size));
  copy.session = wire::SessionId(peer_.id() ^ 1);
  copy.acknowledged = channel_.expected();
  copy.check = copy.expected_check();

  Way& to = way(port);
  Letter& letter = mailroom_.letters.take();
  letter.courier = this;
  letter.buffer = buffer;
  letter.port = port;
  letter.serial = to.submitted;
  letter.local = {buffer.data, message.size};
  letter.descriptor = buffer.region->descriptors[port.rail];
  letter.flags = FI_COMPLETION | flags;
  fabric::Endpoint::submit(letter, to);
}

void Courier::ping(PortId port, const wire::Subject& subject, bool is_stranded) {
  if (way(port).in_flight() < kFewInFlight)
    answer(port, {wire::Probe::ping, is_stranded, subject, peer_.worker().now_ms()});
}

void Courier::ping_carriers() {
  for (const RailId rail : carriers_) ping({rail, role_}, {}, false);
}

void Courier::answer(PortId port, wire::Probe probe, uint64_t flags) {
  const Way& to = way(port);
  if (!peer_.may_speak() || !(flags ? to.is_connected() : to.has_room())) return;
  probe.to = peer_.worker_id();
  probe.reply_to = to.endpoint->address();
  transmit(wire::Message::of(probe), port, flags);
}

// Where every carrier has a queue, the peer would blame the rail if its answer took the longest.
void Courier::answer_by_carrier(const wire::Subject& subject) {
  const RailId best = working_carrier(subject.rail);
  const bool is_clear = way({best, role_}).in_flight() < kFewInFlight;
  for (const RailId rail : carriers_)
    if (rail == best || !is_clear)
      answer({rail, role_}, {.role = wire::Probe::pong, .subject = subject});
}

RailId Courier::working_carrier(RailId preferred) const {
  RailId rail = carriers_.has(preferred) ? preferred : *carriers_;
  for (int tries = 0; tries < kMaxRails; ++tries, rail = carriers_.after(rail))
    if (!failed_.has(rail) && way({rail, role_}).in_flight() < kFewInFlight) return rail;
  return carriers_.has(preferred) ? preferred : *carriers_;
}

bool Courier::lacks_room(PortId port) const {
  return way(port).is_blocked() && *way(port).room == 0;
}

void Courier::acknowledge(const wire::Message& message, PortId port, uint64_t now_ms) {
  if (port.role == Role::control) failed_.set(port.rail, false);
  channel_.acknowledge(message.acknowledged, now_ms);
}

void Courier::tick() {
  const uint64_t now_ms = peer_.worker().now_ms();
  if (channel_.take_debt_of_acknowledgement())
    for (const RailId rail : carriers_)
      if (way({rail, role_}).in_flight() < kFewInFlight) answer({rail, role_}, {wire::Probe::pong});
  if (channel_.phase(now_ms, peer_.worker().timing().round_ms) == control::Channel::Phase::overdue)
    owe_repeat_ = carriers_;
  pump();
}

uint64_t Courier::outstanding() const {
  uint64_t total = 0;
  for (const Way& to : ways_) total += to.outstanding();
  return total;
}

uint64_t Courier::retries() const {
  uint64_t total = 0;
  for (const Way& to : ways_) total += to.retries;
  return total;
}

void Courier::cancel_waiting() {
  for (Way& to : ways_)
    if (to.is_blocked()) to.endpoint->cancel_waiting(to);
}

}  // namespace weft::engine
