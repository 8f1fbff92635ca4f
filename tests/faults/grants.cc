// The endpoints that keep grants from queuing behind bulk data on efa-direct.
#include <rdma/fabric.h>

#include "tests/faults/cluster.h"
#include "tests/support/catch.h"

namespace weft::test {
namespace {

constexpr int kSender = 0, kReceiver = 1;
constexpr uint32_t kNoClass = FI_TC_UNSPEC;

bool carries_grants_alone(const WeftSimEndpoint& endpoint) { return !endpoint.has_receives; }

// A receiver writes nothing but grants, and a sender nothing but data.
void check_grant_endpoints(uint32_t traffic_class) {
  Cluster job(2);
  job.add(kSender, kReceiver, {{64 * kKiB}, {64}}, {.rounds = 20});
  job.finish();
  uint64_t grants = 0;
  for (const int rank : {kSender, kReceiver}) {
    for (int rail = 0; rail < kRails; ++rail) {
      CAPTURE(rank, rail);
      const std::vector<WeftSimEndpoint> endpoints = open_endpoints(job.nic(rank, rail), rank);
      CHECK(endpoints.size() == (failover() ? 3 : 2));
      CHECK(std::ranges::count_if(endpoints, carries_grants_alone) == 1);
      for (const WeftSimEndpoint& endpoint : endpoints) {
        const bool for_grants = carries_grants_alone(endpoint);
        CHECK(endpoint.traffic_class == (for_grants ? traffic_class : kNoClass));
        if (for_grants != (rank == kReceiver)) CHECK(endpoint.activity.writes == 0);
        if (!for_grants) continue;
        CHECK(endpoint.activity.sends + endpoint.activity.reads == 0);
        grants += endpoint.activity.writes;
      }
    }
  }
  CHECK(grants > 0);
}

}  // namespace

TEST_CASE("Grants have endpoints of their own, in the low-latency class", "[grants][sim][rdma]") {
  isolated(eight_devices(), [] { check_grant_endpoints(FI_TC_LOW_LATENCY); });
  isolated(eight_devices({"OFI_NCCL_USE_LOW_LATENCY_TC=0"}),
           [] { check_grant_endpoints(kNoClass); });
}

TEST_CASE("On the efa fabric, grants take no further endpoint", "[grants][sim][rdma][plain]") {
  // A build on headers older than 1.18 has native writes only if it asks.
  isolated(eight_devices({"WEFT_SIM_RELEASE=2.0", "FI_EFA_USE_DEVICE_RDMA=1"}), [] {
    Cluster job(2);
    job.connect(kSender, kReceiver);
    job.finish();
    const std::vector<WeftSimEndpoint> endpoints = open_endpoints(kAll, kReceiver);
    CHECK(endpoints.size() == kRails);
    for (const WeftSimEndpoint& endpoint : endpoints) CHECK(endpoint.traffic_class == kNoClass);
  });
}

TEST_CASE("A grant endpoint that fails alone hangs nobody", "[grants][sim][rdma]") {
  isolated(eight_devices(), [] {
    for (const WeftSimFault how : {WEFT_SIM_SILENT, WEFT_SIM_ERRORS}) {
      for (const int rank : {kSender, kReceiver}) {
        CAPTURE(how, rank);
        Cluster job(2);
        Flow& flow = job.connect(kSender, kReceiver, 64 * kKiB);
        job.warm_up();
        driver::clear_log();
        int broken = 0;
        for (int rail = 0; rail < kRails; ++rail) {
          const int nic = job.nic(rank, rail);
          const std::vector<WeftSimEndpoint> endpoints = open_endpoints(nic, rank);
          const auto found = std::ranges::find_if(endpoints, carries_grants_alone);
          broken += SIM(kill_endpoint)(nic, rank, found - endpoints.begin(), how) ? 1 : 0;
        }
        REQUIRE(broken == kRails);

        add_round(flow);
        job.pace = {250, 0, 20};
        job.settle();
        INFO(whole_log());
        CHECK(finished(flow) == failover());
        CHECK(flow.stream.sender.failed() == !failover());
        CHECK_FALSE(warnings().empty());
        CHECK(job.memory_stays_untouched());
      }
    }
  });
}

TEST_CASE("A slot is not granted again while a failed write of its grant may land",
          "[grants][sim][rdma][plain]") {
  isolated(eight_devices(), [] {
    Cluster job(2);
    Flow& flow = job.connect(kSender, kReceiver, 64 * kKiB);
    job.warm_up();
    SIM(detain_write)(WEFT_SIM_ACKNOWLEDGEMENT);
    add_round(flow);
    job.spin(500);
    REQUIRE(flow.stream.sender.done());
    REQUIRE_FALSE(flow.stream.receiver.done());

    for (int rail = 0; rail < kRails; ++rail)
      job.fail_path(kReceiver, rail, kSender, WEFT_SIM_ERRORS);
    SIM(let_go)();
    job.pace = {250, 0, 20};
    job.settle();
    INFO(whole_log());
    REQUIRE(flow.stream.receiver.done());

    job.restore();
    const uint64_t grants = SIM(activity)(kAll, kReceiver).writes;
    add_round(flow);
    job.settle();
    CHECK(SIM(activity)(kAll, kReceiver).writes == grants);
    CHECK(flow.stream.receiver.failed());
  });
}

}  // namespace weft::test
