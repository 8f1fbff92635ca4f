// A device of one rail, and the other NIC under its GPU's switch. NICs 0 and 1 are such a pair.
#include "tests/faults/cluster.h"
#include "tests/support/catch.h"

namespace weft::test {
namespace {

constexpr int kOwn = 0, kSpare = 1;

uint64_t transfers_through(int nic) {
  const WeftSimActivity activity = SIM(activity)(nic, kAll);
  return activity.writes + activity.reads;
}

// Both ranks are on device 0, with mixed traffic both ways.
struct Neighbours : Cluster {
  explicit Neighbours(uint64_t seed) : Cluster({0, 0}) {
    for (const int from : {0, 1}) {
      add(from, 1 - from, random_plan(seed + from, 30, 40 * kKiB), {.seed = seed, .window = 4});
    }
    warm_up();
  }
};

}  // namespace

TEST_CASE("Without failover, the spare NIC is left alone", "[spare][p6][plain]") {
  SIM(reseed)(1);
  const Neighbours job(1);
  CHECK(transfers_through(kOwn) > 0);
  CHECK(SIM(activity)(kSpare, kAll).opened == 0);
}

TEST_CASE("The spare NIC carries nothing while the device's own works", "[spare][p6][failover]") {
  SIM(reseed)(1);
  Neighbours job(1);
  job.trickle(2);
  CHECK(transfers_through(kOwn) > 0);
  CHECK(transfers_through(kSpare) == 0);

  // Nor does its failure matter.
  SIM(kill_rail)(kSpare, kAll, kAll, WEFT_SIM_ERRORS);
  job.trickle(2);
  CHECK(job.exchange() == 0);
  CHECK(SIM(activity)(kOwn, kAll).closed == 0);
}

TEST_CASE("A stream survives the loss of its device's only NIC", "[spare][p6][failover]") {
  for_each_seed(16, [](uint64_t seed) {
    Neighbours job(seed);
    for (Flow& flow : job.flows()) add_round(flow);
    job.spin(static_cast<int>(seed % 5));
    const WeftSimFault how = seed % 4 < 2 ? WEFT_SIM_ERRORS : WEFT_SIM_SILENT;
    SIM(kill_rail)(kOwn, seed % 2 == 0 ? 0 : kAll, kAll, how);
    job.finish();
    job.exchange();
    REQUIRE(transfers_through(kSpare) > 0);
    REQUIRE(count_warnings({"Rail 0"}) > 0);

    // The spare is given back.
    job.restore();
    REQUIRE(job.seconds_until_used(0, kOwn, 10) <= 10);
    job.trickle(2, 500);
    job.finish();
    const uint64_t before = transfers_through(kSpare);
    job.exchange();
    REQUIRE(transfers_through(kSpare) == before);
    REQUIRE(job.memory_stays_untouched());
  });
}

TEST_CASE("With its spare gone too, a device's requests fail", "[spare][p6][failover]") {
  Neighbours job(1);
  SIM(kill_rail)(kAll, 1, kAll, WEFT_SIM_ERRORS);
  for (Flow& flow : job.flows()) add_round(flow);
  CHECK(job.settle() <= kPromptS);
  for (const Flow& flow : job.flows()) CHECK(flow.stream.receiver.failed());
  CHECK(job.memory_stays_untouched());
}

}  // namespace weft::test
