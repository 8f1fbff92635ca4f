// What can go wrong around a fence.
#include <rdma/fi_errno.h>

#include <set>

#include "tests/faults/cluster.h"
#include "tests/support/catch.h"

namespace weft::test {
namespace {

// Sends one message, the first write of which stops at `stage`. Returns that write's rail.
int send_detained(Cluster& job, Flow& flow, WeftSimStage stage, bool early) {
  job.pause(early ? flow.to : flow.from);
  add_round(flow);
  if (!early) job.spin(100);  // for the grant
  job.pause(flow.from, false);

  std::vector<uint64_t> before;
  before.reserve(kRails);
  for (int rail = 0; rail < kRails; ++rail) before.push_back(job.activity(flow.from, rail).writes);
  SIM(detain_write)(stage);
  for (int steps = 0; steps < 100; ++steps) flow.stream.sender.step();
  job.pause(flow.to, false);
  for (int rail = 0; rail < kRails; ++rail) {
    if (job.activity(flow.from, rail).writes != before[rail]) return rail;
  }
  fail("nothing was written");
}

}  // namespace

TEST_CASE("A fence never reopens a queue pair that it closed", "[recovery][sim][failover]") {
  isolated(eight_devices({"WEFT_SIM_QKEY=ignored"}), [] {
    Cluster job(2);
    job.connect(0, 1);
    job.warm_up();
    const auto numbers = [&] {
      std::set<unsigned> found;
      for (const auto& endpoint : open_endpoints(job.nic(1, 0), 1)) found.insert(endpoint.number);
      return found;
    };
    std::set<unsigned> ever = numbers();
    const size_t closed_by_fence = ever.size() - 1;
    for (int fence = 0; fence < 3; ++fence) {
      const size_t before = ever.size();
      job.fail_nic(1, 0, WEFT_SIM_ERRORS);
      job.trickle(0.5);
      job.restore();
      REQUIRE(job.seconds_until_used(0, 0, 20) <= 20);
      ever.merge(numbers());
      CHECK(ever.size() == before + closed_by_fence);
    }
  });
}

TEST_CASE("Writes that outlast a fence reach no endpoint", "[recovery][sim][failover]") {
  isolated(eight_devices({"WEFT_SIM_QKEY=ignored"}), [] {
    uint64_t stopped = 0;
    for_each_seed(20, [&](uint64_t seed) {
      Cluster job(2);
      job.add(0, 1, {{32 * kKiB}}, {.rounds = 8});
      job.warm_up();
      for (int round = 0; round < 16; ++round) add_round(job.flows().front());
      job.spin(static_cast<int>(2 + seed % 4));
      job.fail_nic(1, 0, WEFT_SIM_SILENT);
      job.finish();
      job.trickle(0.3);
      job.finish();
      REQUIRE(job.memory_stays_untouched());
      REQUIRE(SIM(count)(WEFT_SIM_MISDELIVERED) == 0);
      stopped += SIM(count)(WEFT_SIM_STRAY_WRITES);
    });
    CHECK(stopped > 0);
  });
}

TEST_CASE("A write counts although a fence lost its completion", "[recovery][sim][failover]") {
  isolated(eight_devices(), [] {
    for_each_seed(16, [](uint64_t seed) {
      Cluster job(2);
      Flow& flow = job.connect(0, 1, 64);
      job.warm_up();
      const int rail = send_detained(job, flow, WEFT_SIM_REPORT, seed % 2 == 0);
      job.spin(100);
      REQUIRE(flow.stream.sender.done());
      REQUIRE_FALSE(flow.stream.receiver.done());

      if (seed / 2 % 2 == 0) close_end(flow.stream.sender, flow.link.send);
      job.fail_nic(1, rail, WEFT_SIM_ERRORS);
      job.finish();
      REQUIRE(job.fences(1) > 0);
      REQUIRE(job.memory_stays_untouched());
    });
  });
}

TEST_CASE("A fence fails no send whose receiver has it and has closed",
          "[recovery][sim][failover]") {
  isolated(eight_devices(), [] {
    for_each_seed(32, [](uint64_t seed) {
      Cluster job(3);
      Flow& last = job.connect(0, 1, 64);
      Flow& other = job.connect(2, 0);
      job.warm_up();
      const int rail = send_detained(job, last, WEFT_SIM_ACKNOWLEDGEMENT, seed % 2 == 0);
      job.run_until([&] { return last.stream.receiver.done(); });
      REQUIRE_FALSE(last.stream.sender.done());

      job.fail_path(0, rail, 2, WEFT_SIM_ERRORS);
      add_round(other);
      job.spin(static_cast<int>(seed / 4));
      close_end(last.stream.receiver, last.link.receive);
      if (seed / 2 % 2 == 0) job.abort(1);  // with nothing in flight, that is an orderly end
      job.settle();
      REQUIRE(job.fences(0) > 0);
      REQUIRE(last.stream.sender.done());
      REQUIRE(finished(other));
    });
  });
}

TEST_CASE("A receive may wait for ever while a rail flaps", "[recovery][sim][failover][long]") {
  isolated(eight_devices(), [] {
    Cluster job(2);
    Flow& flow = job.connect(0, 1);
    job.warm_up();
    flow.stream.receiver.add_rounds(1);
    for (int tenths = 0; tenths < 12'000; ++tenths) {
      if (tenths % 11 == 0) job.fail_nic(1, 2, WEFT_SIM_ERRORS);
      if (tenths % 11 == 5) job.restore();
      job.spin(10);
      advance_clock(100);
      if (flow.stream.receiver.failed()) FAIL("after " << tenths / 10 << " s\n" << whole_log());
    }
    CHECK(job.fences(1) > 16);
    flow.stream.sender.add_rounds(1);
    job.finish();
  });
}

TEST_CASE("A rail returns although its endpoints could not be opened at first",
          "[recovery][sim][failover]") {
  isolated(eight_devices(), [] {
    for (const int rank : {0, 1}) {
      for (const unsigned failures : {1, 2, 12}) {
        CAPTURE(rank, failures);
        Cluster job(2);
        job.connect(0, 1);
        job.warm_up();
        SIM(reseed)(failures);
        SIM(fail_endpoints)(job.nic(rank, 0), rank, failures, FI_EIO);
        job.fail_nic(rank, 0, WEFT_SIM_ERRORS);
        job.trickle(0.5);
        job.restore();
        CHECK(job.seconds_until_used(0, 0, 20) <= 20);
        CHECK(SIM(count)(WEFT_SIM_FAILED_CALLS) == failures);
        job.finish();
      }
    }
  });
}

TEST_CASE("Pings to silent rails do not pile up", "[recovery][sim][failover][long]") {
  isolated(eight_devices({"OFI_NCCL_CQ_SIZE=1024"}), [] {
    Cluster job(6);
    for (int peer = 1; peer < job.size(); ++peer) job.connect(0, peer);
    job.warm_up();
    for (int peer = 1; peer <= 4; ++peer) job.fail_nic(peer, 1, WEFT_SIM_SILENT);
    job.trickle(20, 250);
    const uint64_t fences = job.fences(0);
    REQUIRE(fences > 0);

    job.trickle(600, 1000);
    CHECK(job.fences(0) == fences);
    CHECK(job.fences(5) == 0);
    // The rail still has room for the one peer that it reaches.
    const uint64_t flushes = job.activity(5, 1).reads;
    CHECK(job.seconds_until_used(0, 1, 1) <= 1);
    CHECK((test_memory() == Memory::host || job.activity(5, 1).reads > flushes));

    job.restore();
    job.trickle(70, 1000);
    job.finish();
    for (Flow& flow : job.flows()) {  // one at a time, so that each message takes every rail
      CAPTURE(flow.to);
      const uint64_t before = job.activity(0, 1).writes_with_data;
      add_round(flow);
      job.finish();
      CHECK(job.activity(0, 1).writes_with_data > before);
    }
  });
}

TEST_CASE("A NIC whose loopback alone fails is failed over, and backs off",
          "[recovery][sim][failover][gpu]") {
  isolated(eight_devices(), [] {
    for (const WeftSimFault how : {WEFT_SIM_ERRORS, WEFT_SIM_SILENT}) {
      CAPTURE(how);
      Cluster job(3);
      job.connect(0, 1);
      job.connect(0, 1, 64);
      job.connect(1, 2);
      job.warm_up();
      SIM(reseed)(how);
      driver::clear_log();
      job.fail_path(1, 2, 1, how);
      CHECK(job.exchange() <= (how == WEFT_SIM_SILENT ? 4 : 0.5));
      CHECK(count_warnings({"Rail 2"}) > 0);

      job.trickle(20, 200);
      job.finish();
      CHECK(job.fences(1) <= 6);
      CHECK(job.fences(0) + job.fences(2) == 0);
      CHECK(job.memory_stays_untouched());
    }
  });
}

TEST_CASE("A copy to the GPU finds the one NIC that can make it",
          "[recovery][sim][failover][gpu]") {
  isolated(eight_devices({"OFI_NCCL_PEER_TIMEOUT=8"}), [] {
    for (int whole = 0; whole < kRails; ++whole) {
      CAPTURE(whole);
      Cluster job(2);
      Flow& flow = job.connect(0, 1, 64);
      job.warm_up();
      for (int rail = 0; rail < kRails; ++rail) {
        if (rail != whole) job.fail_path(1, rail, 1, WEFT_SIM_SILENT);
      }
      flow.stream.sender.add_rounds(1);  // it goes early
      job.spin(100);
      flow.stream.receiver.add_rounds(1);
      job.finish();
      CHECK(job.memory_stays_untouched());
    }
  });
}

TEST_CASE("A sender that outlasts its receiver's close hears of it promptly",
          "[recovery][sim][failover]") {
  isolated(eight_devices(), [] {
    Cluster job(2);
    Flow& flow = job.connect(0, 1);
    job.warm_up();
    // The receiver closes while a send that it has is still unconfirmed.
    send_detained(job, flow, WEFT_SIM_ACKNOWLEDGEMENT, false);
    job.run_until([&] { return flow.stream.receiver.done(); });
    close_end(flow.stream.receiver, flow.link.receive);
    job.spin(100);
    REQUIRE_FALSE(flow.stream.sender.done());
    SIM(let_go)();
    job.finish();

    flow.stream.sender.add_rounds(1);
    CHECK(seconds_to_fail(flow.stream.sender, 2, kInProcess) <= 2);
  });
}

TEST_CASE("A peer's end is blamed on no rail", "[recovery][sim][failover]") {
  isolated(eight_devices(), [] {
    for_each_seed(20, [](uint64_t seed) {
      Cluster job(4);
      for (int from = 0; from < job.size(); ++from) {
        for (int to = 0; to < job.size(); ++to) {
          if (from != to) job.add(from, to, {{kStriped}}, {.rounds = 24, .window = 4});
        }
      }
      const Stream& to_rank_1 = job.flows().front().stream;
      job.run_until([&] { return to_rank_1.receiver.completed() > seed % 8; });
      seed % 3 == 0 ? job.kill(1) : job.abort(1);
      job.spin(static_cast<int>(seed % 10));
      job.abort(3);  // as NCCL's ranks follow one another
      job.pace.polls = 20;
      job.settle();
      REQUIRE(to_rank_1.sender.failed());
      REQUIRE(count_rail_warnings() == 0);
      for (int rail = 0; rail < kRails; ++rail) CHECK(job.seconds_until_used(0, rail, 0.5) <= 0.5);
    });
  });
}

}  // namespace weft::test
