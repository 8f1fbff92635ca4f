// How long a silent rail is waited for, and what must not be taken for one.
#include <random>

#include "tests/faults/cluster.h"
#include "tests/support/catch.h"

namespace weft::test {
namespace {

const char* const kHalfSecond = "OFI_NCCL_RAIL_TIMEOUT=0.5";

void check_stalls(double least_s, double under_s) {
  for_each_seed(8, [&](uint64_t seed) {
    Cluster job(2);
    job.pace.tick_ms = 20;
    job.pace.polls = 20;
    job.connect(0, 1);
    if (seed % 3 == 0) job.connect(1, 0);
    job.warm_up();
    job.trickle(0.1 * static_cast<double>(seed % 5));
    job.fail_nic(static_cast<int>(seed % 2), static_cast<int>(seed / 2 % kRails), WEFT_SIM_SILENT);
    const double stall_s = job.exchange();
    CHECK(stall_s >= least_s);
    CHECK(stall_s < under_s);
  });
}

void require_no_failover(Cluster& job) {
  job.finish();
  INFO(whole_log());
  REQUIRE(count_rail_warnings() == 0);
  REQUIRE(SIM(activity)(kAll, kAll).closed == 0);
}

}  // namespace

TEST_CASE("The wait on a silent rail follows its setting", "[silence][sim][failover]") {
  isolated(eight_devices(), [] { check_stalls(2.5, 4); });
  isolated(eight_devices({kHalfSecond}), [] { check_stalls(0.3, 1); });
}

TEST_CASE("An error that the NIC reports is mended with no wait", "[silence][sim][failover]") {
  isolated(eight_devices(), [] {
    for_each_seed(8, [](uint64_t seed) {
      Cluster job(2);
      job.connect(0, 1);
      job.warm_up();
      job.fail_nic(static_cast<int>(seed % 2), static_cast<int>(seed / 2 % kRails),
                   WEFT_SIM_ERRORS);
      CHECK(job.exchange() == 0);
    });
  });
}

// A tick passes for each bulk message that arrives, so a probe waits 3 s behind the others. The
// rails run on the real clock, and a busy machine can only make that wait shorter. No tick is
// shorter than one stripe: a rail that ends no write for the whole timeout is a silent one.
TEST_CASE("A saturated rail is not taken for a silent one", "[silence][sim][failover]") {
  isolated(eight_devices({kHalfSecond}), [] {
    for (const char* speeds : {"0.05", "0,0.05,0"}) {
      CAPTURE(speeds);
      Cluster job(3);
      Flow& small = job.connect(0, 2);
      Flow& waiting = job.connect(1, 0);
      const Flow& bulk = job.add(0, 1, {{64 * kKiB}}, {.rounds = 100});
      SIM(reseed)(1);
      const SimSetting slow("GBPS", speeds);
      waiting.stream.receiver.add_rounds(1);
      for (uint64_t arrived = 0; arrived < 100; ++arrived) {
        if (finished(small)) add_round(small);
        poll_for(2, [&] { job.spin(2); });
        until("a message", [&] {
          job.step();
          check(bulk.stream.receiver.status(), "a receive");
          return bulk.stream.receiver.completed() > arrived;
        });
        advance_clock(100);
      }
      waiting.stream.sender.add_rounds(1);
      until("the rest", [&] { return job.step(), finished(small) && finished(waiting); });
      require_no_failover(job);
    }
  });
}

TEST_CASE("A rank that seldom runs causes no failover", "[silence][sim][failover]") {
  isolated(eight_devices({kHalfSecond}), [] {
    for_each_seed(12, [](uint64_t seed) {
      std::mt19937_64 random(seed);
      const auto pick = [&](int choices) { return static_cast<int>(random() % choices); };
      Cluster job(3);
      job.connect_ring();
      Flow& waiting = job.connect(0, 1);
      job.warm_up();
      SIM(reseed)(seed);
      waiting.stream.receiver.add_rounds(1);
      // Rank 1 always, and at times everyone, gets a few steps between pauses of up to 1.6 s.
      for (int slice = 0; slice < 30; ++slice) {
        for (int rank = 0; rank < job.size(); ++rank) job.pause(rank, rank == 1 || pick(3) == 0);
        for (int ticks = 1 << pick(5); ticks > 0; --ticks) {
          for (Flow& flow : job.flows()) {
            if (finished(flow)) add_round(flow);
          }
          job.spin(10);
          advance_clock(100);
        }
        for (int rank = 0; rank < job.size(); ++rank) job.pause(rank, false);
        job.spin(1 + pick(4));
      }
      waiting.stream.sender.add_rounds(1);
      require_no_failover(job);
    });
  });
}

TEST_CASE("A pause causes no failover", "[silence][sim][failover]") {
  isolated(eight_devices({kHalfSecond}), [] {
    for_each_seed(12, [](uint64_t seed) {
      Cluster job(2);
      job.connect_ring();
      job.warm_up();
      SIM(reseed)(seed);
      for (int pause = 0; pause < 6; ++pause) {
        for (Flow& flow : job.flows()) add_round(flow);
        job.spin(pause);
        if (seed % 2 == 0) {
          advance_clock(5000);  // of every rank, with their NICs
          job.trickle(0.3);
          continue;
        }
        SIM(freeze_peer)(1);
        job.trickle(0.4 * (pause + 1));
        SIM(thaw_peer)(1);
        job.trickle(0.3);
      }
      require_no_failover(job);
    });
  });
}

}  // namespace weft::test
