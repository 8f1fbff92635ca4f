// What a kernel's sockets do behind the provider's back: they buffer, and children inherit them.
#include <poll.h>
#include <spawn.h>

#include "tests/faults/time.h"
#include "tests/support/catch.h"
#include "tests/support/peer.h"

namespace weft::test {
namespace {

struct Burst {
  size_t bytes;
  uint64_t count;
  bool tears_down;  // many programs exit without destroying their communicators

  std::unique_ptr<End> end(const Comm& comm) const {
    return make_end(comm, {{bytes}}, {.rounds = count});
  }
};

void send_burst_and_exit() {
  const auto burst = parent().read<Burst>();
  Context context;
  const Comm comm = meet({context, 0}, parent(), true);
  const auto sender = burst.end(comm);
  parent().read<bool>();
  while (!sender->done()) {
    poll_for(1, [&] { sender->step(); });
    check(sender->status(), "a send");
  }
  if (!burst.tears_down) _exit(0);
}

void receive_burst() {
  const auto burst = parent().read<Burst>();
  Context context;
  const Comm comm = meet({context, 0}, parent(), false);
  const auto receiver = burst.end(comm);
  poll_for(30, [&] { receiver->step(); });
  parent().write(true);
  drive({receiver.get()});
}

void pause_receiver_during_burst() {
  const auto burst = parent().read<Burst>();
  Child sender(send_burst_and_exit), receiver(receive_burst);
  for (const Child* rank : {&sender, &receiver}) rank->channel().write(burst);
  sender.channel().write(receiver.channel().read<Handle>());
  receiver.channel().read<bool>();
  receiver.pause();
  sender.channel().write(true);
  sleep(1);
  receiver.resume();
  CHECK_PASSES(receiver);
  CHECK_PASSES(sender);
}

// A network of its own, whose loopback runs at 1 Gb/s.
std::vector<std::string> on_slow_network() {
  const char* const script =
      "PATH=$PATH:/usr/sbin:/sbin && ip link set lo up && "
      "tc qdisc add dev lo root tbf rate 1gbit burst 128k latency 50ms && exec \"$@\"";
  return {"unshare", "--map-root-user", "--net", "sh", "-c", script, "sh"};
}

enum class Exit { aborts, closes, dies };

void fork_and_leave() {
  const auto how = parent().read<Exit>();
  const bool sends = parent().read<bool>();
  const bool spawns = parent().read<bool>();
  {
    Context context;
    const Comm comm = meet({context, 0}, parent(), sends);
    const auto end = make_end(comm, {{100 * kKiB}});
    drive({end.get()});
    if (spawns) {
      // As system(), which runs no fork handlers.
      std::string name = "sleep", seconds = "5";
      char* arguments[] = {name.data(), seconds.data(), nullptr};
      REQUIRE(posix_spawnp(nullptr, "sleep", nullptr, nullptr, arguments, environ) == 0);
    } else if (fork() == 0) {
      // As a data loader: it neither execs nor uses the plugin. It ends with the test's channel.
      pollfd hangup{parent().fd(), 0, 0};
      poll(&hangup, 1, static_cast<int>(patience_s() * 2000));
      _exit(0);
    }
    const Link other = open_link({context, 0}, {context, 0});
    Receiver unanswered(other.receive, {{100}}, {});
    if (how == Exit::aborts) poll_for(2, [&] { unanswered.step(); });
    parent().write(true);
    parent().read<bool>();
  }
  parent().write(true);
  parent().read<bool>();
}

double seconds_to_notice(Exit how, bool we_send, bool spawns = false) {
  Context context;
  Child rank(fork_and_leave);
  rank.channel().write(how);
  rank.channel().write(!we_send);
  rank.channel().write(spawns);
  const Comm comm = meet({context, 0}, rank.channel(), we_send);
  const auto end = make_end(comm, {{100 * kKiB}});
  drive({end.get()});
  end->add_rounds(1);
  until("the fork", [&] {
    end->step();
    return rank.channel().readable();
  });
  rank.channel().read<bool>();
  check(end->status(), "a request");

  const StoppedClock stopped;
  if (how == Exit::dies) {
    rank.kill();
  } else {
    rank.channel().write(true);
    rank.channel().read<bool>();
  }
  return seconds_to_fail(*end, timeout_bound_s());
}

}  // namespace

TEST_CASE("Sends that were reported done outlive their process", "[sockets][software][long]") {
  if (const std::string trouble = Child([] {}, {}, on_slow_network()).trouble(); !trouble.empty()) {
    WARN("skipped: this needs a network namespace, ip, and tc with tbf; it " << trouble);
    REQUIRE(variable("CI") != "true");
    return;
  }
  for (const Burst burst : {Burst{64 * kKiB, 32, true},
                            {64 * kKiB, 32, false},

                            {12 * kKiB, 32, false}}) {
    INFO(burst.count << " of " << burst.bytes << (burst.tears_down ? "" : ", without teardown"));
    Child network(pause_receiver_during_burst, {}, on_slow_network());
    network.channel().write(burst);
    CHECK_PASSES(network);
  }
}

TEST_CASE("A forked child does not hide its parent's abort or close", "[sockets]") {
  for (const Exit how : {Exit::aborts, Exit::closes}) {
    for (const bool we_send : {false, true}) {
      INFO((how == Exit::aborts ? "aborts" : "closes") << (we_send ? ", we send" : ", we receive"));
      CHECK(seconds_to_notice(how, we_send) <= kPromptS);
    }
  }
}

TEST_CASE("A spawned child does not hide its parent's abort", "[sockets]") {
  for (const bool we_send : {false, true}) {
    INFO((we_send ? "we send" : "we receive"));
    CHECK(seconds_to_notice(Exit::aborts, we_send, true) <= kPromptS);
  }
}

TEST_CASE("A forked child does not hide its parent's death", "[sockets]") {
  for (const bool we_send : {false, true}) {
    INFO((we_send ? "we send" : "we receive"));
    CHECK(seconds_to_notice(Exit::dies, we_send) <= kPromptS);
  }
}

}  // namespace weft::test
