// A job on the simulator. Each rank is a context with a label of its own there, so one thread
// drives the whole job and a seed repeats it.
#pragma once

#include <list>
#include <optional>
#include <utility>

#include "tests/faults/time.h"
#include "tests/support/simulator.h"

namespace weft::test {

constexpr int kRails = 4;
constexpr int kAll = WEFT_SIM_ALL;

inline bool failover() { return number("OFI_NCCL_RAIL_FAILOVER", 0) != 0; }

class Rank {
 public:
  Rank(int label, int device) : context_(0, label), site_(context_, device) {}
  Site site() { return site_; }

  // Stands in for housekeeping, which runs in real time and could not keep up.
  void idle() {
    if (!listener_) listener_.emplace(site());
    listener_->poll();
  }

 private:
  Context context_;
  Site site_;
  std::optional<Attempt> listener_;
};

struct Flow {
  Flow(int source, int target, Link made, const Plan& plan, const Style& style)
      : from(source), to(target), link(std::move(made)), stream(link, plan, style) {}

  int from, to;
  Link link;
  Stream stream;
};

// Ranks and the streams between them. The fabric is whole again when it goes.
class Job {
 public:
  explicit Job(int size) : Job(std::vector<int>(size, 0)) {}
  // One rank on each of these devices.
  explicit Job(const std::vector<int>& devices) : gone_(devices.size()), paused_(devices.size()) {
    for (const int device : devices) {
      ranks_.push_back(std::make_unique<Rank>(size(), device));
      devices_.push_back(ranks_.back()->site().device);
    }
    advance_clock(600'000);  // so that no NIC is remembered for what it did in an earlier job
  }
  ~Job() {
    flows_.clear();
    ranks_.clear();
    SIM(restore_rail)(kAll, kAll, kAll);
    SIM(fail_endpoints)(kAll, kAll, 0, 0);
    SIM(let_go)();
    for (size_t label = 0; label < gone_.size(); ++label) SIM(thaw_peer)(static_cast<int>(label));
  }

  int size() const { return static_cast<int>(ranks_.size()); }
  int nic(int rank, int rail) const { return devices_[rank] * kRails + rail; }
  Site site(int rank) { return ranks_[rank]->site(); }
  std::list<Flow>& flows() { return flows_; }
  bool gone(int rank) const { return gone_[rank]; }

  Flow& add(int from, int to, const Plan& plan, const Style& style) {
    return flows_.emplace_back(from, to, open_link(site(from), site(to)), plan, style);
  }

  void kill(int rank) {
    SIM(kill_peer)(rank);
    gone_[rank] = true;
  }

  // Nobody calls the plugin for a paused rank. Its NICs go on.
  void pause(int rank, bool paused = true) { paused_[rank] = paused; }

  void abort(int rank) {
    for (Flow& flow : flows_) {
      if (flow.from == rank) check(flow.stream.sender.release(), "deregMr");
      if (flow.from == rank) check(flow.link.send.close(), "closeSend");
      if (flow.to == rank) check(flow.stream.receiver.release(), "deregMr");
      if (flow.to == rank) check(flow.link.receive.close(), "closeRecv");
    }
    ranks_[rank].reset();
    gone_[rank] = true;
  }

  std::vector<End*> live_ends() {
    std::vector<End*> ends;
    for (Flow& flow : flows_) {
      if (!gone_[flow.from]) ends.push_back(&flow.stream.sender);
      if (!gone_[flow.to]) ends.push_back(&flow.stream.receiver);
    }
    return ends;
  }

  // Returns a number that grows whenever a request is taken, completes or fails.
  uint64_t step() {
    uint64_t moves = 0;
    const auto move = [&](int rank, End& end) {
      if (gone_[rank]) return;
      if (!paused_[rank]) end.step();
      moves += end.posted() + end.completed() + (end.failed() ? 1 : 0);
    };
    for (Flow& flow : flows_) {
      move(flow.from, flow.stream.sender);
      move(flow.to, flow.stream.receiver);
    }
    for (int rank = 0; rank < size(); ++rank) {
      if (!gone_[rank] && !paused_[rank]) ranks_[rank]->idle();
    }
    if (after_step) after_step();
    return moves;
  }

  // Time passes only while nothing moves. Returns how much did.
  double run_until(const std::function<bool()>& enough) {
    double total_s = 0;
    for (uint64_t moves = 0; !enough();) {
      const auto moved = [&] { return std::exchange(moves, step()) != moves || enough(); };
      const double stall_s = seconds_until(moved, timeout_bound_s(), pace);
      if (stall_s > timeout_bound_s()) fail("hung:" + unsettled() + "\n" + whole_log());
      total_s += stall_s;
    }
    return total_s;
  }

  // Until every end of a rank that is still there has finished or failed.
  double settle() {
    return run_until([&] {
      const std::vector<End*> ends = live_ends();
      return std::all_of(ends.begin(), ends.end(), [](End* e) { return e->done() || e->failed(); });
    });
  }

  // Lets whatever the fabric has held up arrive, before and after the buffers are released.
  bool memory_stays_untouched() {
    for (Flow& flow : flows_) {
      check(flow.stream.sender.release(), "deregMr");
      check(flow.stream.receiver.release(), "deregMr");
    }
    SIM(restore_rail)(kAll, kAll, kAll);
    SIM(settle)();
    return std::all_of(flows_.begin(), flows_.end(),
                       [](Flow& flow) { return flow.stream.receiver.memory_is_untouched(); });
  }

  Pace pace = kInProcess;
  std::function<void()> after_step;

 private:
  std::string unsettled() {
    std::string text;
    for (Flow& flow : flows_) {
      text +=
          format("\n  %d to %d: %s, %s", flow.from, flow.to, flow.stream.sender.describe().c_str(),
                 flow.stream.receiver.describe().c_str());
    }
    return text;
  }

  const std::unique_ptr<Net> loaded_ = load();  // before its clock can be stopped
  const StoppedClock clock_;
  std::vector<std::unique_ptr<Rank>> ranks_;
  std::vector<int> devices_;
  std::vector<bool> gone_;
  std::vector<bool> paused_;
  std::list<Flow> flows_;
};

inline bool finished(const Flow& flow) {
  return flow.stream.sender.done() && flow.stream.receiver.done();
}

}  // namespace weft::test
