// One bad NIC disturbs only its own traffic, and less each time.
#include <cinttypes>
#include <cstdio>
#include <set>

#include "tests/faults/cluster.h"
#include "tests/support/catch.h"

namespace weft::test {
namespace {

constexpr int kBadRail = 1;

struct Cost {
  uint64_t reopened = 0;  // endpoints
  uint64_t messages = 0;
  std::set<int> fenced;  // ranks
  std::set<int> spoke;
};

// All jobs of a process share its NICs, whose retired queue pairs later endpoints pass over. So
// each size of job loses another rail.
struct Trial {
  int size, rail;
};
constexpr std::array<Trial, 3> kTrials{{{4, 1}, {16, 2}, {64, 3}}};

// What the job spends on getting one more message through every comm, and in the next 1.5 s. Ranks
// that share a NIC take that long to reopen.
Cost cost_of(Cluster& job, int rail, const char* what, const std::function<void()>& fault) {
  job.warm_up();
  SIM(reseed)(job.size());
  driver::clear_log();
  fault();
  job.exchange();
  for (int tick = 0; tick < 15; ++tick) {
    job.spin(10);
    advance_clock(100);
  }

  Cost cost;
  for (int rank = 0; rank < job.size(); ++rank) {
    const WeftSimActivity all = SIM(activity)(kAll, rank);
    const WeftSimActivity bad = job.activity(rank, rail);
    CAPTURE(what, rank);
    CHECK(all.closed == bad.closed);
    CHECK(all.opened == all.closed);
    CHECK(job.fences(rank) <= 1);
    cost.reopened += all.opened;
    cost.messages += all.sends;
    if (all.closed != 0) cost.fenced.insert(rank);
    if (all.sends != 0) cost.spoke.insert(rank);
  }
  std::printf("%s, %d ranks: %zu fence, %" PRIu64 " endpoints opened, %" PRIu64 " messages\n", what,
              job.size(), cost.fenced.size(), cost.reopened, cost.messages);
  return cost;
}

void connect_all(Cluster& job) {
  for (int from = 0; from < job.size(); ++from) {
    for (int to = 0; to < job.size(); ++to) {
      if (from != to) job.connect(from, to);
    }
  }
}

void flap(Cluster& job, int rank, int times) {
  for (; times > 0; --times) {
    job.fail_nic(rank, kBadRail, WEFT_SIM_ERRORS);
    job.trickle(0.5, 250);
    job.restore();
    job.trickle(0.5, 250);
  }
}

}  // namespace

TEST_CASE("In a ring, one NIC's failure costs the same at any size", "[scale][sim][failover]") {
  const auto check_rings = [](WeftSimFault how) {
    std::vector<Cost> costs;
    for (const Trial& trial : kTrials) {
      const int size = trial.size;
      CAPTURE(how, size);
      Cluster job(size);
      job.connect_ring();
      const Cost& cost = costs.emplace_back(
          cost_of(job, trial.rail, how == WEFT_SIM_SILENT ? "ring, silent NIC" : "ring, failed NIC",
                  [&] { job.fail_nic(0, trial.rail, how); }));
      // Its neighbours close, theirs are told, and nobody else hears of it.
      CHECK(cost.fenced.contains(0));
      CHECK(std::ranges::includes(std::set{0, 1, size - 1}, cost.fenced));
      CHECK(std::ranges::includes(std::set{0, 1, 2, size - 2, size - 1}, cost.spoke));
      CHECK(cost.reopened <= costs.front().reopened);
      CHECK(cost.messages <= 2 * costs.front().messages);
    }
  };
  isolated(eight_devices(), [&] { check_rings(WEFT_SIM_ERRORS); });
  isolated(eight_devices(), [&] { check_rings(WEFT_SIM_SILENT); });
}

TEST_CASE("In an all-to-all, only the ends of the failed paths reopen", "[scale][sim][failover]") {
  constexpr uint64_t kMessagesForEachSession = 40;  // each goes on four rails, and is acknowledged
  isolated(eight_devices(), [] {
    for (const Trial& trial : kTrials) {
      const int size = trial.size;
      CAPTURE(size);
      Cluster job(size);
      connect_all(job);
      const uint64_t sessions_of_rank = uint64_t{2} * (size - 1);

      const Cost path = cost_of(job, trial.rail, "all-to-all, failed path",
                                [&] { job.fail_path(0, trial.rail, 1, WEFT_SIM_ERRORS); });
      CHECK(path.fenced == std::set{0, 1});
      CHECK(path.messages <= 2 * sessions_of_rank * kMessagesForEachSession);

      // Here every rank talks to the NIC.
      job.restore();
      job.trickle(3, 1000);
      const Cost nic = cost_of(job, trial.rail, "all-to-all, failed NIC",
                               [&] { job.fail_nic(2, trial.rail, WEFT_SIM_ERRORS); });
      CHECK(nic.fenced.contains(2));
      CHECK(nic.messages <= size * sessions_of_rank * kMessagesForEachSession);
    }
  });
}

TEST_CASE("The far end of a chain of four never closes", "[recovery][sim][failover]") {
  isolated(eight_devices(), [] {
    for_each_seed(20, [](uint64_t seed) {
      Cluster job(4);
      for (int rank = 0; rank < 3; ++rank) {
        for (const auto& [from, to] : {std::pair{rank, rank + 1}, {rank + 1, rank}}) {
          job.add(from, to, random_plan(seed + from, 30, 30 * kKiB), {.seed = seed, .window = 4});
        }
      }
      job.warm_up();
      for (Flow& flow : job.flows()) add_round(flow);
      job.spin(static_cast<int>(seed % 4));
      job.fail_nic(0, kBadRail, WEFT_SIM_ERRORS);
      job.finish();
      job.exchange();
      REQUIRE(job.fences(0) > 0);
      REQUIRE(job.fences(2) + job.fences(3) == 0);
      REQUIRE(job.memory_stays_untouched());
    });
  });
}

TEST_CASE("Other rails keep moving while a recovery is held up", "[recovery][sim][failover]") {
  isolated(eight_devices(), [] {
    Cluster job(3);
    Flow& hit = job.connect(0, 1);
    Flow& sibling = job.connect(0, 1);
    Flow& bystander = job.connect(0, 2);
    job.warm_up();

    // Rank 1 hears no control message, and a write to it fails.
    for (int rail = 0; rail < kRails; ++rail) {
      const int nic = job.nic(1, rail);
      REQUIRE(SIM(kill_endpoint)(nic, 1, open_endpoints(nic, 1).size() - 1, WEFT_SIM_SILENT));
    }
    SIM(kill_endpoint)(job.nic(1, kBadRail), 1, 0, WEFT_SIM_ERRORS);
    add_round(hit);
    job.spin(200);

    for (Flow* flow : {&bystander, &sibling}) {
      for (int round = 0; round < 20; ++round) add_round(*flow);
    }
    job.spin(1000);
    CHECK(finished(bystander));
    CHECK(sibling.stream.sender.done());
    CHECK_FALSE(finished(hit));
    job.restore();
    job.finish();
  });
}

TEST_CASE("120 flaps cause at most 10 fences", "[recovery][sim][failover]") {
  isolated(eight_devices(), [] {
    Cluster job(5);
    job.connect_ring();
    job.warm_up();
    flap(job, 0, 120);
    job.finish();
    CHECK(job.fences(0) >= 5);  // it was tried again
    for (int rank = 0; rank < job.size(); ++rank) {
      CAPTURE(rank);
      CHECK(job.fences(rank) <= (rank == 2 || rank == 3 ? 0 : 10));
    }
    CHECK(job.seconds_until_used(0, kBadRail, 70) <= 70);
  });
}

TEST_CASE("A new communicator keeps off a NIC that has been flapping",
          "[recovery][sim][failover]") {
  isolated(eight_devices(), [] {
    Cluster job({0, 1, 0, 1});
    job.connect(0, 1);
    job.warm_up();
    for (int flaps = 0; flaps < 5; ++flaps) {
      REQUIRE(job.seconds_until_used(0, kBadRail, 30) <= 30);
      flap(job, 0, 1);
    }
    job.connect(2, 3);
    const double wait_s = job.seconds_until_used(2, kBadRail, 70);
    CHECK(wait_s > 8);
    CHECK(wait_s <= 70);
  });
}

}  // namespace weft::test
