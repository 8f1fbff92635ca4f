// A session's control messages, from hello to gone.
#include "weft/engine/session.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>

#include "weft/base/log.h"
#include "weft/base/mark.h"
#include "weft/base/text.h"
#include "weft/engine/comm.h"
#include "weft/engine/worker.h"

namespace weft::engine {
namespace {

using fabric::Lane;
using wire::Kind;

constexpr uint32_t kMessagesInFlight = 64;  // on one path, which bounds what a dead rail can hold

PortId port_of(const fabric::Operation& operation) {
  return {static_cast<uint32_t>(operation.cookie / 2), operation.cookie % 2 == 1};
}

}  // namespace

Session::Session(Worker& worker, uint64_t key)
    : worker_(worker),
      key_(key),
      failover_(worker.failover()),
      heard_at_ms_(worker.now_ms()),
      message_at_ms_(worker.now_ms()),
      in_use_at_ms_(worker.now_ms()) {
  for (Link& link : links_) link.heard_at_ms = heard_at_ms_;
}

template <class Self, class Visit>
void Session::for_each_path(Self& self, Visit visit) {
  for (auto& link : self.links_)
    for (auto* path : {&link.data, &link.messages[0].path, &link.messages[1].path})
      if (path->endpoint) visit(*path);
}

// Providers keep state for each address: EFA a count of messages, tcp a socket. Dropping it at one
// end only would break a later session, so an address stays unless its endpoint is known to be
// gone.
Session::~Session() {
  for (uint32_t rail = 0; rail < rails_; ++rail)
    if (links_[rail].declared_down) worker_.domains().forget_lost(rail);
  for_each_path(*this,
                [this](fabric::Path& path) { path.endpoint->disconnect(path, endpoints_gone_); });
}

uint32_t Session::outstanding() const {
  uint32_t total = 0;
  for_each_path(*this, [&](const fabric::Path& path) { total += path.outstanding; });
  return total;
}

void Session::cancel_waiting() {
  for_each_path(*this, [](fabric::Path& path) { path.endpoint->cancel_waiting(path); });
}

void Session::connect(fabric::Path& path, PortId port, const fabric::Address& address, Lane lane) {
  fabric::Endpoint& endpoint = worker_.endpoint(port);
  if (!path.endpoint && address.size != 0 && endpoint.is_open())
    endpoint.connect(path, address, lane);
}

void Session::dial(const wire::Handle& handle) {
  peer_host_ = handle.host;
  peer_pid_ = handle.pid;
  peer_worker_ = handle.worker;
  first_listener_ = handle.listener;
  rails_ = std::min<uint32_t>(worker_.rails(), handle.addresses.size());
  for (uint32_t rail = 0; rail < control_rails(); ++rail)
    connect(path(control_port(rail)), control_port(rail), handle.addresses[rail],
            Lane::control_out);
  send_hello();
}

void Session::disown(const fabric::Address& caller, PortId port) {
  try {
    connect(path(port), port, caller, Lane::control_out);
    probe(port, wire::Probe::stranger);
  } catch (const Error&) {
    // The caller's timeout will tell it.
  }
  left_ = true;
}

void Session::send_hello() {
  if (doom_ || rails_ == 0) return;
  wire::Hello hello{};
  hello.from_worker = worker_.id();
  hello.to_worker = peer_worker_;
  hello.terms = worker_.device().terms();
  hello.generation = worker_.generation();
  hello.pid = getpid();
  hello.listener = first_listener_;
  hello.rails = worker_.rails();
  hello.cause = std::exchange(cause_, wire::Hello::kOtherCause);
  worker_.configuration().host.copy(hello.host.data(), hello.host.size());
  for (uint32_t rail = 0; rail < hello.rails; ++rail) {
    hello.control[rail] = worker_.endpoint(control_port(rail)).address();
    hello.data[rail] = worker_.endpoint({rail, false}).address();
  }
  send(hello);
}

[[gnu::noinline]] void Session::send(const wire::Message& message) {
  if (left_ || peer_left_ || worker_.is_shut_down()) return;
  if (!wire::is_sequenced(message.kind)) return transmit(message, control_port(0));
  if (outbox_.empty()) outbox_moved_at_ms_ = worker_.now_ms();
  outbox_.push(message);
  pump();
}

void Session::pump() {
  if (peer_left_) return;
  for (uint32_t rail = 0; rail < control_rails(); ++rail) {
    const fabric::Path& way = path(control_port(rail));
    while (way.endpoint && way.outstanding < kMessagesInFlight) {
      const wire::Message* message = outbox_.next(links_[rail].next_to_send);
      if (!message) break;
      transmit(*message, control_port(rail));
    }
  }
  if (!failover_) outbox_.forget_before(links_[0].next_to_send);  // the fabric is reliable
}

bool Session::has_posted_everything() const {
  for (uint32_t rail = 0; rail < control_rails(); ++rail) {
    const fabric::Path& way = links_[rail].messages[failover_].path;
    if (way.endpoint && !way.first_waiting && links_[rail].next_to_send == outbox_.end())
      return true;
  }
  return failover_ && outbox_.empty();
}

bool Session::has_room_for_message() const {
  return links_[0].messages[failover_].path.outstanding <
         std::min<size_t>(kMessagesInFlight, 2 * comms_.size());
}

void Session::transmit(wire::Message message, PortId port, uint64_t flags) {
  message.session = key_ ^ 1;
  message.acknowledged = inbox_.expected();
  const memory::Block block = worker_.arenas().control_out.take();
  message.encode(block.data);
  fabric::Path& way = path(port);
  fabric::Operation& operation =
      way.endpoint->prepare(fabric::Verb::send, *this, const_cast<memory::Region*>(block.region),
                            port.rail * 2 + port.control_only);
  operation.local = {block.data, message.size};
  operation.descriptor = block.region->descriptors[port.rail];
  operation.flags |= flags;
  way.endpoint->submit(operation, way);
}

void Session::probe(PortId port, wire::Probe::Role role, uint64_t flags) {
  const fabric::Path& way = path(port);
  if (way.endpoint && way.outstanding < kMessagesInFlight && !peer_left_ && !left_)
    transmit(wire::Message::of(wire::Probe{role, peer_worker_, way.endpoint->address()}), port,
             flags);
}

void Session::discarded(const fabric::Operation& operation) {
  worker_.arenas().control_out.give({static_cast<char*>(operation.local.iov_base),
                                     static_cast<const memory::Region*>(operation.subject)});
}

void Session::completed(const fabric::Operation& operation, size_t /*received_bytes*/) {
  discarded(operation);
  const PortId port = port_of(operation);
  if (port.control_only) links_[port.rail].control_failed = false;
  if (!outbox_.empty()) pump();
  if (!takes_new_comms()) worker_.ask_to_collect();
}

void Session::failed(const fabric::Operation& operation, const fabric::Failure& failure) {
  discarded(operation);
  message_failed(port_of(operation), failure);
  if (!takes_new_comms()) worker_.ask_to_collect();
}

void Session::receive(const wire::Message& message, PortId port) {
  hear(port);
  message_at_ms_ = worker_.now_ms();
  if (failover_ && wire::precedes(outbox_.first(), message.acknowledged)) {
    outbox_.forget_before(message.acknowledged);
    outbox_moved_at_ms_ = worker_.now_ms();
  }
  if (!wire::is_sequenced(message.kind)) return dispatch(message, port);
  owes_acknowledgement_ = failover_;
  inbox_.receive(message, [&](const wire::Message& next) { dispatch(next, port); });
}

// A doomed session stops answering, so that a peer that is alive after all does not wait for ever.
void Session::dispatch(const wire::Message& message, PortId port) {
  switch (message.kind) {
    case Kind::hello:
      if (takes_new_comms()) on_hello(message.as<wire::Hello>());
      return;
    case Kind::connect: return on_connect(message.as<wire::Connect>());
    case Kind::gone: return on_gone(message.as<wire::Gone>());
    case Kind::probe:
      if (doom_) return;
      if (message.as<wire::Probe>().role == wire::Probe::stranger) {
        // A fence, too, gives up the address of a data endpoint.
        if (port.control_only == failover_)
          condemn(network_fault(port.rail, "its endpoint has closed, and another has the address"));
      } else if (message.as<wire::Probe>().role == wire::Probe::ping) {
        if (!path(port).endpoint && !port.control_only) links_[port.rail].owes_pong = true;
        probe(port, wire::Probe::pong);
      } else if (failover_ && !port.control_only) {
        raise(port.rail);
      }
      return;
    default:
      if (const auto comm = comms_.find(message.as<wire::Reject>().comm); comm != comms_.end())
        comm->second->receive(message);
  }
}

// EFA lets a peer write only once its address is in our vector. Every rail is inserted here, before
// any comm gives out a key.
void Session::on_hello(const wire::Hello& hello) {
  const bool first = !std::exchange(greeted_, true);
  if (first) {
    peer_host_ = wire::printable(hello.host.data(), hello.host.size());
    peer_pid_ = hello.pid;
    if (!is_dialler(key_)) peer_worker_ = hello.from_worker;
    rails_ = std::min<uint32_t>(worker_.rails(), hello.rails);
  }
  if (failover_ && hello.generation > worker_.generation()) {
    cause_ = wire::Hello::kFollowingYou;
    worker_.fence(hello.generation);
  }
  for (uint32_t rail = 0; rail < rails_; ++rail) {
    if (first) links_[rail].heard_at_ms = worker_.now_ms();
    try {
      connect_rail(rail, hello);
    } catch (const Error& error) {
      if (first) return refuse_hello(hello, error);
      // After a fence, the rail merely stays down.
    }
  }
  if (first) {
    if (worker_.capabilities().posts_are_system_calls) fabric::KeptFromChildren::close_on_exec();
    if (!is_dialler(key_)) send_hello();  // even if the terms differ, so that both can say how
    try {
      compare_terms(hello.terms);
    } catch (const Error& error) {
      return refuse_hello(hello, error);
    }
  }
  if (!failover_)
    up_ = (1 << rails_) - 1;
  else if (hello.generation == worker_.generation())
    resynchronise(hello);
  if (first) for_each_comm([](Comm& comm) { comm.greeted(); });
}

// NCCL itself never compares these.
void Session::compare_terms(const platform::Terms& theirs) const {
  const platform::Terms& ours = worker_.device().terms();
  if (const std::string conflict = platform::conflict(ours, theirs); !conflict.empty()) {
    mark("terms-conflict");
    throw Error(
        Status::invalid_usage,
        "the ranks disagree, which would give wrong data or a hang: " + conflict +
            ". Weft's defaults follow the instance type, so set these alike on every rank.");
  }
  static std::atomic<bool> warned{false};
  const std::string difference = platform::latency_difference(ours, theirs);
  if (!difference.empty() && !warned.exchange(true))
    log::warn(format(
        "This process and %s (pid %u) disagree: %s. Their NCCLs may choose different algorithms, "
        "and hang. Give every rank the same OFI_NCCL_NET_LATENCY.",
        peer_host_.c_str(), peer_pid_, difference.c_str()));
}

void Session::connect_rail(uint32_t rail, const wire::Hello& hello) {
  connect(path(control_port(rail)), control_port(rail), hello.control[rail], Lane::control_out);
  if (failover_ && hello.generation != worker_.generation()) return;
  connect(path({rail, false}), {rail, false}, hello.data[rail], Lane::control_out);
  connect(links_[rail].data, {rail, false}, hello.data[rail], Lane::data_out);
  if (!failover_ && !links_[rail].data.endpoint)
    throw Error(Status::remote_error, "the peer sent no address for one of its rails.");
}

void Session::refuse_hello(const wire::Hello& hello, const Error& error) {
  const auto listener = worker_.listeners().find(hello.listener);
  if (!is_dialler(key_) && listener != worker_.listeners().end())
    listener->second.failure.emplace(
        error.status(),
        format("cannot accept from %s (pid %u): %s", peer_host_.c_str(), peer_pid_, error.what()));
  send(wire::Gone{});
  condemn(make_fault(error.status(), error.what()));
}

// The answer waits for accept. Before NCCL 2.27 several listeners race for one shared comm, and
// both ends must agree on the winner.
void Session::on_connect(const wire::Connect& request) {
  const auto found = worker_.listeners().find(request.listener);
  if (doom_ || !greeted_ || is_dialler(key_) || found == worker_.listeners().end() ||
      found->second.used)
    return send(wire::Reject{request.comm});
  Listener& listener = found->second;
  listener.used = true;
  listener.caller = this;
  listener.request = request;
  ++waiting_listeners;
}

void Session::on_gone(const wire::Gone& gone) {
  peer_left_ = true;
  endpoints_gone_ |= gone.closing != 0;
  for_each_comm([](Comm& comm) { comm.peer_closed(); });
  condemn(make_fault(Status::remote_error, "the peer has closed its endpoint",
                     "Look in its log for the reason."));
}

void Session::adopt(std::unique_ptr<Comm> comm) {
  const uint32_t number = comm->number();
  if (comms_.contains(number))
    throw Error(Status::remote_error, "cannot accept: the peer used one comm's number twice.");
  comms_[number] = std::move(comm);
}

// Closing a socket can discard what it still holds, so each rail ends with a message that the
// peer's provider acknowledges.
void Session::end(bool worker_is_closing) {
  if (left_) return;
  if (doom_ || !greeted_) {
    cancel_waiting();
    left_ = peer_left_ = true;
    return;
  }
  if (worker_is_closing && worker_.capabilities().completes_before_delivery && !failover_)
    for (uint32_t rail = 0; rail < rails_; ++rail)
      if (links_[rail].data.has_posted)
        probe({rail, false}, wire::Probe::pong, FI_TRANSMIT_COMPLETE);
  send(wire::Gone{.closing = worker_is_closing});
  left_ = true;
}

void Session::free_later(const Comm& comm) {
  finished_.push_back(comm.number());
  worker_.ask_to_collect();
}

bool Session::collect() {
  for (const uint32_t number : finished_) comms_.erase(number);
  if (!finished_.empty()) message_at_ms_ = worker_.now_ms();  // the next probe can wait
  finished_.clear();
  if (!comms_.empty() || waiting_listeners > 0 || takes_new_comms()) return false;
  if (doom_) cancel_waiting();
  return outstanding() == 0;
}

[[gnu::noinline]] uint32_t Session::quietest_of_several() {
  uint32_t best = 0;
  uint64_t least = UINT64_MAX;
  for (uint32_t i = 0, turn = next_turn(); i < kMaxRails; ++i) {
    const uint32_t rail = (turn + i) % kMaxRails;
    if (!(up_ >> rail & 1)) continue;
    const uint64_t backlog = links_[rail].data.endpoint->unfinished_bytes();
    if (backlog < least) {
      least = backlog;
      best = rail;
    }
  }
  return best;
}

void Session::add_counters(uint32_t rail, stats::Counters& counters) const {
  const Link& link = links_[rail];
  (is_dialler(key_) ? counters.bytes_sent : counters.bytes_received) += link.bytes;
  (is_dialler(key_) ? counters.messages_sent : counters.messages_received) += link.stripes;
  counters.failovers += link.failovers;
}

void Session::publish(stats::Publisher& publisher, uint64_t clock_offset_ms) const {
  stats::PeerRecord peer{.pid = peer_pid_, .counters = {}};
  peer_host_.copy(peer.host, sizeof peer.host - 1);
  for (uint32_t rail = 0; rail < rails_; ++rail) add_counters(rail, peer.counters);
  (is_dialler(key_) ? peer.counters.messages_sent : peer.counters.messages_received) = messages;
  peer.counters.errors = errors_;
  for_each_path(*this, [&](const fabric::Path& path) { peer.counters.retries += path.retries; });

  for (const auto& [number, comm] : comms_) {
    const auto wait = comm->longest_wait();
    if (!wait) continue;
    stats::WaitRecord record{.pid = peer_pid_,
                             .direction = wait->direction,
                             .missing = comm->missing(*wait),
                             .bytes = comm->bytes_awaited(*wait),
                             .since_ms = wait->since_ms + clock_offset_ms};
    std::copy_n(peer.host, sizeof peer.host, record.host);
    publisher.add(record);
    peer.outstanding += wait->requests;
    if (peer.oldest_since_ms == 0 || record.since_ms < peer.oldest_since_ms)
      peer.oldest_since_ms = record.since_ms;
  }
  publisher.add(peer);
}

}  // namespace weft::engine
