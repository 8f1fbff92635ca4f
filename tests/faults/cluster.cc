#include "tests/faults/cluster.h"

#include <cmath>
#include <numeric>

namespace weft::test {
namespace {

constexpr int kLeastStepsInTick = 10;  // for a probe and its answer
constexpr int kMostStepsInTick = 80;

std::vector<int> count_up(int size) {
  std::vector<int> numbers(size);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

}  // namespace

Environment eight_devices(Environment more) {
  more.insert(more.end(), {"WEFT_SIM_NICS=32", "OFI_NCCL_MIN_STRIPE_SIZE=256"});
  return more;
}

Cluster::Cluster(int size) : Cluster(count_up(size)) {}

Cluster::Cluster(const std::vector<int>& devices) : Job(devices) {}

Flow& Cluster::connect(int from, int to, size_t bytes) {
  return add(from, to, {{bytes}}, {.seed = flows().size() + 1});
}

void Cluster::connect_ring() {
  for (int rank = 0; rank < size(); ++rank) connect(rank, (rank + 1) % size());
}

void Cluster::fail_nic(int rank, int rail, WeftSimFault how) { fail_path(rank, rail, kAll, how); }

void Cluster::fail_path(int rank, int rail, int other, WeftSimFault how) {
  SIM(kill_rail)(nic(rank, rail), rank, other, how);
}

void Cluster::spin(int steps) {
  for (; steps > 0; --steps) step();
}

bool Cluster::all_finished() {
  bool all = true;
  for (const Flow& flow : flows()) {
    if (gone(flow.from) || gone(flow.to)) continue;
    if (flow.stream.sender.failed() || flow.stream.receiver.failed()) {
      fail(format("the stream from %d to %d failed\n%s", flow.from, flow.to, whole_log().c_str()));
    }
    all &= finished(flow);
  }
  return all;
}

double Cluster::finish() {
  return run_until([&] { return all_finished(); });
}

double Cluster::exchange() {
  for (Flow& flow : flows()) add_round(flow);
  return finish();
}

void Cluster::warm_up() {
  finish();
  for (int tick = 0; tick < 2; ++tick) {
    spin(kLeastStepsInTick);
    advance_clock(100);
  }
  exchange();
  spin(kLeastStepsInTick);
}

void Cluster::trickle(double seconds, int64_t tick_ms) {
  for (int64_t left_ms = std::llround(seconds * 1000); left_ms > 0; left_ms -= tick_ms) {
    for (Flow& flow : flows()) {
      if (finished(flow)) add_round(flow);
    }
    spin(kLeastStepsInTick);
    for (int steps = kLeastStepsInTick; steps < kMostStepsInTick && !all_finished(); ++steps)
      step();
    advance_clock(tick_ms);
  }
}

double Cluster::seconds_until_used(int rank, int rail, double limit_s) {
  const uint64_t before = activity(rank, rail).writes_with_data;
  int tenths = 0;
  for (; tenths <= limit_s * 10 && activity(rank, rail).writes_with_data == before; ++tenths) {
    trickle(0.1);
  }
  return tenths / 10.0;
}

std::vector<WeftSimEndpoint> open_endpoints(int nic, int rank) {
  std::vector<WeftSimEndpoint> found(256);
  found.resize(std::min(found.size(), SIM(endpoints)(nic, rank, found.data(), found.size())));
  return found;
}

}  // namespace weft::test
