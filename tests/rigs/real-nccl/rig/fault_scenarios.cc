#include "rig/fault_scenarios.h"

#include <cstdlib>
#include <fstream>

#include "rig/failure.h"
#include "rig/steps.h"
#include "rig/transport_check.h"

namespace rig {
namespace {

// Each round is large enough to use every rail.
constexpr int kRounds = 4, kOperationsBeforeFault = 20;
constexpr size_t kBytes = 1'500'000;

// Every rank calls it.
void change_link(World& world, const char* change, int after_operations) {
  const char* home = std::getenv("REAL_EFA_HOME");
  if (!home) throw Failure("this needs to run under the real-efa rig");
  world.barrier();
  if (world.rank == 0) {
    std::ofstream pipe(std::string(home) + "/faults");
    pipe << change << ':' << host_of(world.ranks - 1) << '/' << std::getenv("RIG_NIC") << '@'
         << after_operations << "ops\n";
    if (!pipe.flush()) throw Failure("cannot reach the stand-in EFA device");
  }
  world.barrier();
}

void through_faults(World& world, const std::function<void()>& round) {
  const auto rounds = [&] {
    for (int i = 0; i < kRounds; ++i) round();
  };
  const auto returns = [&] { return world.sum(count_in_log(world, "is back in use")); };
  rounds();
  for (const char* fault : {"cut", "silence"}) {
    change_link(world, fault, kOperationsBeforeFault);
    rounds();
    if (world.sum(count_in_log(world, " failed: ")) == 0)
      throw Failure("the plugin has logged no failure: does NCCL use this --nic?");
    const size_t before = returns();
    change_link(world, "restore", 0);
    while (returns() == before) round();
    rounds();
  }
  change_link(world, "restore", 0);  // so that the device tells what the NIC has carried since
}

void all_reduce_through_faults(World& world) {
  auto comm = Communicator::create(world);
  Buffers buffers(kBytes);
  through_faults(world, [&] {
    for (size_t count : {size_t{3}, kBytes / 4}) all_reduce(comm, buffers, count);
  });
  comm.destroy();
}

void stream_through_faults(World& world) {
  auto comm = Communicator::create(world);
  Buffers buffers(world.ranks * 2 * kBytes);
  const auto first_to_last = [&](int from, int to) { return from == 0 && to == world.ranks - 1; };
  through_faults(world, [&] {
    for (size_t bytes : {size_t{3}, 2 * kBytes}) some_to_some(comm, buffers, bytes, first_to_last);
  });
  comm.destroy();
}

void pxn_through_faults(World& world) {
  const auto between_hosts = pairs_for_pxn(world);
  auto comm = Communicator::create(world);
  Buffers buffers(world.ranks * kBytes);
  through_faults(world, [&] {
    for (size_t bytes : {size_t{3}, kBytes}) some_to_some(comm, buffers, bytes, between_hosts);
  });
  check_pxn(world);
  world.barrier();
  comm.destroy();
}

}  // namespace

const std::vector<Scenario>& fault_scenarios() {
  static const std::vector<Scenario> all = {
      {"faults-allreduce", all_reduce_through_faults},
      {"faults-stream", stream_through_faults},
      with_nvlink("faults-pxn", pxn_through_faults),
  };
  return all;
}

}  // namespace rig
