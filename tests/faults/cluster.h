// A job whose ranks have NICs of their own, as on different hosts, and what tests of failover ask
// about it.
#pragma once

#include "tests/faults/job.h"
#include "tests/support/process.h"

namespace weft::test {

// For `isolated`: eight devices of four rails, and stripes so thin that kStriped uses them all.
Environment eight_devices(Environment more = {});
constexpr size_t kStriped = 16 * kKiB;  // too long to go early

class Cluster : public Job {
 public:
  explicit Cluster(int size);  // rank r is on device r, modulo their number
  explicit Cluster(const std::vector<int>& devices);

  // A stream with one message to a round.
  Flow& connect(int from, int to, size_t bytes = kStriped);
  void connect_ring();

  void fail_nic(int rank, int rail, WeftSimFault how);
  void fail_path(int rank, int rail, int other, WeftSimFault how);
  void restore() { SIM(restore_rail)(kAll, kAll, kAll); }

  // Steps without letting time pass.
  void spin(int steps);
  // Finishes every stream, or throws. Returns the plugin seconds that took.
  double finish();
  // The same, after giving each one more round.
  double exchange();
  // Finishes every stream, and lets set-up's last messages arrive.
  void warm_up();
  // Lets time pass. At each tick, every stream that has finished gets one more round.
  void trickle(double seconds, int64_t tick_ms = 100);
  // Trickles until the rank writes data through that rail, and returns how long that took. More
  // than `limit_s` if it never did.
  double seconds_until_used(int rank, int rail, double limit_s);

  // Since the last reseed.
  WeftSimActivity activity(int rank, int rail) const {
    return SIM(activity)(nic(rank, rail), rank);
  }
  uint64_t fences(int rank) const { return SIM(activity)(kAll, rank).closed_with_receives; }

 private:
  bool all_finished();  // throws if a stream has failed
};

inline void add_round(Flow& flow) {
  flow.stream.sender.add_rounds(1);
  flow.stream.receiver.add_rounds(1);
}

// Closes a comm in NCCL's order.
inline void close_end(End& end, Comm& comm) {
  check(end.release(), "deregMr");
  check(comm.close(), "close");
}

// Oldest first, which is how weft_sim_kill_endpoint numbers them.
std::vector<WeftSimEndpoint> open_endpoints(int nic, int rank);

inline int count_rail_warnings() { return count_warnings({"Rail ", ") between ", " failed: "}); }

}  // namespace weft::test
