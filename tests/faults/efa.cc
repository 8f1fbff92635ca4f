// Defects of libfabric's own EFA provider, which the plugin must steer around.
#include <unistd.h>

#include <atomic>
#include <future>

#include "tests/faults/time.h"
#include "tests/support/catch.h"
#include "tests/support/peer.h"

namespace weft::test {
namespace {

void send_too_much() {
  Context from, to;
  const Link other = open_link({from, 0}, {to, 0});
  const Message message{parent().read<size_t>(), parent().read<size_t>()};
  const bool send_first = parent().read<bool>();
  const Link link = open_link({from, 0}, {to, 0});
  driver::Buffer source(message.bytes, test_memory()), target(message.bytes, test_memory());
  span(source).write_payload(1);
  span(target).write_blank();
  const Registration out(link.send, source), in(link.receive, target);
  REQUIRE(works(other));  // the provider has now shaken hands, and picks its usual protocols

  Operation send(link.send, out), receive(link.receive, in.data(), message.room, in.handle());
  (send_first ? send : receive).poll();
  REQUIRE(works(other));
  until("an error", [&] {
    send.poll();
    return receive.poll();
  });
  REQUIRE(receive.status() != Status::ok);

  // Enough receives to reuse whatever the provider has freed.
  const Plan plan{{100}, {48 * kKiB}, {0}, {300 * kKiB}};
  CHECK(Stream(other, plan, {.rounds = 10}).run() == 40);
  CHECK(works(open_link({from, 0}, {to, 0})));
  CHECK(Span{target, message.room, message.bytes - message.room}.is_blank());
}

// For the device to finish what it has been given, while nobody reads a CQ.
void let_the_device_work() { usleep(150'000); }

// Late errors for a lost peer must not be charged to the operations of another comm.
void check_unharmed(const Link& bystander) {
  Stream stream(bystander, {{100}, {20 * kKiB}}, {.rounds = 8});
  poll_for(150, [&] { stream.receiver.step(); });
  CHECK(stream.run() == 16);
}

// The receiver reads a long message, and tells the sender so after it has reported success.
void lose_sender_after_read() {
  constexpr size_t kBytes = 2'000'000;
  const Link bystander = open_link(here(), here());
  Peer peer;
  const Comm comm = peer.open_for_receiving(here());
  peer.carry(kBytes, 1);
  drive({make_end(comm, Peer::plan(kBytes)).get()});
  REQUIRE(peer.outcome() == Status::ok);

  const StoppedClock no_housekeeping;
  driver::Buffer target(kBytes, test_memory());
  span(target).write_blank();
  const Registration memory(comm, target);
  Operation receive(comm, memory);
  peer.carry(kBytes, 1);
  until("the read", [&] {
    receive.poll();
    let_the_device_work();
    return !span(target).is_blank();
  });
  let_the_device_work();
  peer.process().kill();
  let_the_device_work();
  until("the receive", [&] { return receive.poll(); });
  if (parent().read<bool>()) check_unharmed(bystander);
  Attempt idle(here());
  poll_for(20, [&] { idle.poll(); });
}

// A sender that may post several messages, and has polled for the last time.
struct Primed {
  explicit Primed(size_t bytes) : source(bytes, test_memory()) {
    peer.carry(bytes, 8);
    drive({make_end(comm, Peer::plan(bytes)).get()});
    poll_for(100, [&] { idle.poll(); });
    peer.process().pause();
  }

  Operation post() const {
    Operation send(comm, memory);
    until("a send to be taken", [&] { return send.poll() || send.posted(); });
    return send;
  }

  Context context;
  Attempt idle{{context, 0}};
  const Link bystander = open_link({context, 0}, {context, 0});
  Peer peer;
  const Comm comm = peer.open_for_sending({context, 0});
  driver::Buffer source;
  Registration memory{comm, source};
  const StoppedClock no_housekeeping;
};

void send_packets_to_nobody() {
  Primed sender(48 * kKiB);
  sender.peer.process().kill();
  let_the_device_work();
  Operation send = sender.post();
  until("an error", [&] { return send.poll(); });
  CHECK(send.status() != Status::ok);
  check_unharmed(sender.bystander);
}

void abort_with_an_error_unread() {
  Primed sender(600 * kKiB);
  Operation delivered = sender.post();
  let_the_device_work();
  sender.peer.process().kill();
  let_the_device_work();
  sender.post();
  let_the_device_work();
  delivered.poll();
  CHECK(sender.memory.release() == Status::ok);
  CHECK(works(open_link({sender.context, 0}, {sender.context, 0})));
}

}  // namespace

TEST_CASE("A receive that has finished can still be given an error", "[efa][sendrecv]") {
  for (const bool operation_is_reused : {false, true}) {
    Child child(lose_sender_after_read);
    child.channel().write(operation_is_reused);
    CHECK_PASSES(child);
  }
}

TEST_CASE("A send can be given an error for each of its packets", "[efa][sendrecv]") {
  Child child(send_packets_to_nobody);
  CHECK_PASSES(child);
}

TEST_CASE("An abort can follow a poll that stopped short of an error", "[efa][rdma]") {
  Child child(abort_with_an_error_unread);
  CHECK_PASSES(child);
}

TEST_CASE("Other comms still receive after a send that was too large", "[efa][sendrecv]") {
  for (const Message message : {Message{200, 100}, {48 * kKiB, 100}, {2'000'000, 200 * kKiB}}) {
    for (const bool send_first : {false, true}) {
      INFO(message.bytes << " bytes into " << message.room << (send_first ? ", sent first" : ""));
      Child child(send_too_much);
      child.channel().write(message.bytes);
      child.channel().write(message.room);
      child.channel().write(send_first);
      CHECK_PASSES(child);
    }
  }
}

TEST_CASE("Closing towards an unreachable peer holds up no other communicator", "[unreachable]") {
  // For this long, the NIC keeps trying to reach a host that has vanished.
  const double retries_s = static_cast<double>(number("REAL_EFA_PATIENCE_MS", 0)) / 1000;
  REQUIRE(number("REAL_EFA_SILENT_EXIT", 0) == 1);
  REQUIRE(retries_s >= 8);

  Context neighbour;
  const Link other = open_link({neighbour, 0}, {neighbour, 0});
  auto closing = std::make_unique<Context>();
  Peer peer;
  Comm comm = peer.open_for_sending({*closing, 0});
  Sender sender(comm, Peer::plan(4096), {.rounds = 20, .window = 8});
  peer.carry(4096, 100);
  drive({&sender});
  // Whatever meets a process that is still dying gets an error, and not silence.
  peer.process().pause();
  usleep(200'000);
  peer.process().kill();
  usleep(200'000);
  sender.add_rounds(80);
  // Long enough for a probe, so that something is on its way whatever the protocol.
  poll_for(700, [&] { sender.step(); });
  INFO(whole_log());
  REQUIRE_FALSE(sender.failed());

  std::atomic<bool> closed = false;
  auto longest_round_s = std::async(std::launch::async, [&] {
    double longest_s = 0;
    for (int rounds_after = 0; rounds_after < 20; rounds_after += closed ? 1 : 0) {
      usleep(10'000);
      const Stopwatch watch;
      Stream(other, {{100}}).run();
      longest_s = std::max(longest_s, watch.seconds());
    }
    return longest_s;
  });
  CHECK(sender.release() == Status::ok);
  CHECK(comm.close() == Status::ok);
  closing.reset();
  closed = true;
  CHECK(longest_round_s.get() < retries_s / 2);
}

}  // namespace weft::test
