// A rank gives up on a straggler and joins a new communicator, whose endpoint gets the old address.
// The straggler then wakes. CXI and EFA reuse addresses by themselves; tcp is given only one port.
#include <arpa/inet.h>
#include <sys/socket.h>

#include <optional>

#include "tests/faults/time.h"
#include "tests/support/catch.h"
#include "tests/support/peer.h"
#include "tests/support/simulator.h"

namespace weft::test {
namespace {

constexpr uint64_t kDepth = 4;
constexpr uint64_t kLater = 40;  // messages with the new peer

// What the straggler has left to do.
enum class Late {
  awaited_send,  // its receives were posted
  early_send,    // they were not
  receive,
};

struct Scene {
  Late late;
  size_t bytes;
  bool rank_sends() const { return late == Late::receive; }
};

// Both lives go the same way, so that every number that is counted comes out the same.
struct Life {
  Scene scene;
  uint64_t number;  // 1 or 2

  std::unique_ptr<End> start(const Comm& comm) const {
    return make_end(comm, {{scene.bytes}}, {.seed = number, .rounds = kDepth, .window = kDepth});
  }
};

// Reports that it is ready, and keeps polling until it is told to go on.
void wait_for_parent(End& end) {
  poll_for(10, [&] { end.step(); });
  parent().write(true);
  while (!parent().readable()) poll_for(1, [&] { end.step(); });
  parent().read<bool>();
  check(end.status(), "a request");
}

void live(const Life& life) {
  Context context;
  const Site site(context, 0);
  const Comm comm = meet(site, parent(), life.scene.rank_sends());
  const Link other = open_link(site, site);
  const auto end = life.start(comm);
  drive({end.get()});
  Receiver unanswered(other.receive, {{100}}, {});  // makes the teardown an abort
  poll_for(2, [&] { unanswered.step(); });

  if (life.number == 2 || life.scene.late == Late::awaited_send) end->add_rounds(kLater);
  wait_for_parent(*end);
  if (life.number == 1) {
    check(unanswered.release(), "deregMr");
    return;
  }
  if (!comm.sends()) {
    if (end->completed() > kDepth) fail("a receive finished before its peer had sent anything");
    if (!end->memory_is_untouched()) fail("the straggler's bytes are in a new buffer");
  }
  parent().write(true);
  drive({end.get()});
  parent().write(true);
  parent().read<bool>();
}

void be_rank() {
  for (uint64_t number = 0; number != 2;) {
    const auto life = parent().read<Life>();
    live(life);
    number = life.number;
  }
}

// Below the range that the kernel hands out, so that it stays free between the two lives.
int free_port() {
  const int probe = socket(AF_INET, SOCK_STREAM, 0);
  int port = 20'000 + getpid() % 10'000;
  for (;; ++port) {
    const sockaddr_in address{AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {}};
    if (bind(probe, reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0) break;
    if (errno != EADDRINUSE) fail("cannot bind a socket on loopback");
  }
  close(probe);
  return port;
}

// The rank's peer in one of its lives.
struct Partner {
  Partner(const Child& rank, const Life& life)
      : comm((rank.channel().write(life),
              meet({context, 0}, rank.channel(), !life.scene.rank_sends()))),
        end(life.start(comm)) {
    drive({end.get()});
    await(rank);
  }

  void await(const Child& rank) {
    until("the rank", [&] { return idle.poll() || rank.channel().readable(); });
    rank.channel().read<bool>();
  }

  Context context;
  Attempt idle{{context, 0}};
  Comm comm;
  std::unique_ptr<End> end;
};

void play(const Scene& scene, bool new_process) {
  const int port = free_port();
  const Environment one_address{format("FI_TCP_PORT_LOW_RANGE=%d", port),
                                format("FI_TCP_PORT_HIGH_RANGE=%d", port)};
  here();
  const StoppedClock no_probes;
  std::optional<Child> rank(std::in_place, be_rank, one_address);
  Partner straggler(*rank, {scene, 1});
  if (new_process) {
    rank.emplace(be_rank, one_address);
  } else {
    rank->channel().write(true);
  }
  Partner successor(*rank, {scene, 2});

  poll_for(5, [&] { straggler.idle.poll(); });
  straggler.end->add_rounds(1'000'000);
  poll_for(60, [&] {
    straggler.end->step();
    successor.idle.poll();
  });
  rank->channel().write(true);
  successor.await(*rank);
  successor.end->add_rounds(kLater);
  drive({successor.end.get()});
  successor.await(*rank);

  // Nor does the new endpoint pass for the old one, and keep the straggler waiting.
  const Pace pace{250, 30'000};  // the rank answers from its housekeeper, in real time
  CHECK(seconds_to_fail(*straggler.end, timeout_bound_s(), pace) <= timeout_bound_s());
  if (scene.rank_sends()) CHECK(straggler.end->completed() == kDepth);
  rank->channel().write(true);
  CHECK_PASSES(*rank);
}

void play_all(Late late) {
  for (const bool new_process : {false, true}) {
    for (const size_t bytes : {size_t{100}, 100 * kKiB}) {
      INFO(bytes << " bytes, in " << (new_process ? "a new" : "the same") << " process");
      CHECK_NOTHROW(play({late, bytes}, new_process));
    }
  }
}

}  // namespace

TEST_CASE("A straggler's awaited send fills no receive of a new communicator", "[reuse]") {
  play_all(Late::awaited_send);
}

TEST_CASE("A straggler's early send fills no receive of a new communicator", "[reuse][long]") {
  play_all(Late::early_send);
}

TEST_CASE("A straggler's receive diverts no send of a new communicator", "[reuse][long]") {
  play_all(Late::receive);
}

}  // namespace weft::test
