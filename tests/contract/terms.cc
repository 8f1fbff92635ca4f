// Ranks whose NCCLs would cut messages differently are kept apart.
#include "tests/support/catch.h"
#include "tests/support/peer.h"

namespace weft::test {
namespace {

const Environment kOurs = {"NCCL_BUFFSIZE=8388608", "NCCL_P2P_NET_CHUNKSIZE=524288",
                           "NCCL_PROTO=simple", "OFI_NCCL_NET_LATENCY=75"};

// Both ends' warnings. No comm may come of it, or else none that carries a message.
std::string refusal_of(const Environment& theirs) {
  Peer peer(theirs);
  Attempt accepting(here());
  driver::clear_log();
  peer.connect(accepting.handle());
  until("the peer's connect to end", [&] {
    accepting.poll();
    return peer.finished();
  });
  CHECK(peer.outcome() != Status::ok);
  CHECK_THROWS(accepting.take());
  return whole_log();
}

void exchange_with(Peer& peer) {
  const Comm comm = peer.open_for_receiving(here());
  driver::Buffer buffer(64);
  const Registration memory(comm, buffer);
  Operation receive(comm, memory);
  peer.carry(64, 1);
  until("a message", [&] { return receive.poll() && peer.finished(); });
  CHECK(receive.status() == Status::ok);
  CHECK(peer.outcome() == Status::ok);
}

}  // namespace

TEST_CASE("A peer with other sizes or protocols is refused by name", "[connections]") {
  isolated(kOurs, [] {
    CHECK_THAT(refusal_of({"NCCL_BUFFSIZE=4194304"}),
               ContainsSubstring("NCCL_BUFFSIZE is 8388608 here and 4194304 on the peer"));
    CHECK_THAT(refusal_of({"NCCL_P2P_NET_CHUNKSIZE=0x20000", "NCCL_PROTO=^LL128"}),
               ContainsSubstring("NCCL_P2P_NET_CHUNKSIZE is 524288 here and 131072 on the peer") &&
                   ContainsSubstring("NCCL_PROTO is Simple here and LL,Simple on the peer"));
    Peer alike({"NCCL_BUFFSIZE=0x800000", "NCCL_PROTO=^LL,LL128"});
    exchange_with(alike);
  });
}

TEST_CASE("Peers with another latency connect, with one warning", "[connections]") {
  isolated(kOurs, [] {
    for (int i = 0; i < 2; ++i) {
      Peer peer({"OFI_NCCL_NET_LATENCY=35"});
      exchange_with(peer);
    }
    CHECK(count_warnings({"OFI_NCCL_NET_LATENCY", "75 us here and 35 us on the peer"}) == 1);
  });
}

}  // namespace weft::test
