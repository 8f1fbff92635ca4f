// Rails that fail and return, and everything at once. Each rank is a context with a label of its
// own in the simulator, so one thread drives a whole job and a seed repeats it.
#include <list>

#include <optional>
#include <utility>

#include "tests/faults/time.h"
#include "tests/support/catch.h"
#include "tests/support/process.h"
#include "tests/support/simulator.h"

namespace weft::test {
namespace {

constexpr int kRails = 4;
constexpr uint64_t kManyRounds = 1'000'000'000;
constexpr int kAll = WEFT_SIM_ALL;

bool failover() { return number("OFI_NCCL_RAIL_FAILOVER", 0) != 0; }

class Rank {
 public:
  explicit Rank(int label) : context_(0, label) {}
  Site site() { return {context_, 0}; }

  // Stands in for housekeeping, which runs in real time and could not keep up.
  void idle() {
    if (!listener_) listener_.emplace(site());
    listener_->poll();
  }

 private:
  Context context_;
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
  explicit Job(int size) : gone_(size) {
    for (int label = 0; label < size; ++label) ranks_.push_back(std::make_unique<Rank>(label));
  }
  ~Job() {
    flows_.clear();
    ranks_.clear();
    SIM(restore_rail)(kAll, kAll, kAll);
    for (size_t label = 0; label < gone_.size(); ++label) SIM(thaw_peer)(static_cast<int>(label));
  }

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
    for (End* end : live_ends()) {
      end->step();
      moves += end->posted() + end->completed() + (end->failed() ? 1 : 0);
    }
    for (size_t rank = 0; rank < ranks_.size(); ++rank) {
      if (!gone_[rank]) ranks_[rank]->idle();
    }
    return moves;
  }

  // Time passes only while nothing moves. Returns how much did.
  double run_until(const std::function<bool()>& enough) {
    double total_s = 0;
    for (uint64_t moves = 0; !enough();) {
      const auto moved = [&] { return std::exchange(moves, step()) != moves || enough(); };
      const double stall_s = seconds_until(moved, timeout_bound_s(), kInProcess);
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
  std::vector<bool> gone_;
  std::list<Flow> flows_;
};

bool finished(const Flow& flow) { return flow.stream.sender.done() && flow.stream.receiver.done(); }

void carry(Job& job, const Flow& flow, uint64_t messages) {
  const Stream& stream = flow.stream;
  const uint64_t goal = stream.receiver.completed() + messages;
  job.run_until([&] {
    check(stream.sender.status(), "a send");
    check(stream.receiver.status(), "a receive");
    return stream.receiver.completed() >= goal;
  });
}

// Two ranks, with mixed traffic both ways that is well under way.
struct Duplex : Job {
  explicit Duplex(uint64_t seed, uint64_t rounds = 1) : Job(2) {
    SIM(reseed)(seed);
    const Style style{.seed = seed, .rounds = rounds, .window = 4};
    add(1, 0, random_plan(seed + 1, 100, 40 * kKiB), style);
    carry(*this, add(0, 1, random_plan(seed, 100, 40 * kKiB), style), 10);
    driver::clear_log();
  }

  bool finishes() {
    settle();
    return std::all_of(flows().begin(), flows().end(), finished) && memory_stays_untouched();
  }
};

// Plugin seconds until striped traffic uses the rail again. Time passes although messages move.
double seconds_to_return(Job& job, const Flow& flow, int rail) {
  for (int tenths = 0; tenths < 6000; ++tenths) {
    const uint64_t before = SIM(rail_bytes)(rail);
    carry(job, flow, 8);
    if (SIM(rail_bytes)(rail) - before > 16 * kKiB) return tenths / 10.0;
    advance_clock(100);
  }
  fail(format("rail %d never came back", rail));
}

// One seed of the chaos test.
class Chaos {
 public:
  explicit Chaos(uint64_t seed) : random_(seed), size_(3 + pick(2)), job_(size_) {
    // Most runs keep one NIC whole, and must then lose nothing to the rails.
    spare_rail_ = pick(8) == 0 ? -1 : pick(kRails);
    for (int from = 0; from < size_; ++from) {
      for (int to = 0; to < size_; ++to) {
        if (from == to || (to != (from + 1) % size_ && pick(2) == 0)) continue;
        const Style style{.seed = random_() % 100'000, .window = size_t{1} + pick(8)};
        job_.add(from, to, random_plan(style.seed, 60, 30 * kKiB), style);
      }
    }
  }

  void run() {
    for (int events = 1 + pick(6); events > 0; --events) {
      for (int steps = pick(1 << pick(8)); steps > 0; --steps) job_.step();
      if (pick(4) == 0)
        seconds_until([&] { return job_.step() == 0; }, pick(20) / 10.0, kInProcess);
      misfortune();
    }
    job_.settle();
    for (const Flow& flow : job_.flows()) {
      if (finished(flow) || excused_ || job_.gone(flow.from) || job_.gone(flow.to)) continue;
      fail(format("the stream from %d to %d was lost", flow.from, flow.to));
    }
    if (!job_.memory_stays_untouched()) fail("a buffer was written to after its release");
  }

  const std::string& story() const { return story_; }

 private:
  int pick(int choices) { return static_cast<int>(random_() % choices); }

  void misfortune() {
    const int rank = pick(size_);
    const int rail = pick(kRails);
    const int kind = pick(failover() ? 10 : 5);
    if (kind <= 1 && !job_.gone(rank)) {
      story_ += format(kind == 0 ? " %d dies;" : " %d aborts;", rank);
      kind == 0 ? job_.kill(rank) : job_.abort(rank);
    } else if (kind == 2 || kind == 5) {
      story_ += format(" rail %d returns;", rail);
      SIM(restore_rail)(rail, kAll, kAll);
    } else if (kind > 2 && rail != spare_rail_) {
      const int other = pick(2) == 0 ? kAll : (rank + 1 + pick(size_ - 1)) % size_;
      const WeftSimFault how = pick(3) == 0 ? WEFT_SIM_SILENT : WEFT_SIM_ERRORS;
      const int nic = spare_rail_ < 0 && pick(4) == 0 ? kAll : rail;
      story_ += format(" rail %d fails between %d and %d%s;", nic, rank, other,
                       how == WEFT_SIM_SILENT ? " silently" : "");
      SIM(kill_rail)(nic, rank, other, how);
      excused_ |= spare_rail_ < 0 || !failover();
    }
  }

  std::mt19937_64 random_;
  int size_;
  Job job_;
  int spare_rail_;
  bool excused_ = false;  // streams between live ranks may fail, though never hang
  std::string story_;
};

}  // namespace

TEST_CASE("A peer that the network cuts off fails within the timeout", "[rails][sim]") {
  Duplex job(1, kManyRounds);
  SIM(kill_rail)(kAll, 1, WEFT_SIM_REMOTE, WEFT_SIM_SILENT);
  CHECK(job.settle() <= timeout_bound_s());
  INFO(whole_log());
  CHECK(count_warnings({"never"}) == 0);
  CHECK(job.memory_stays_untouched());
}

// These two count the whole process's sends, which earlier tests' idle sessions would add to.
TEST_CASE("Probes to a silent peer do not pile up", "[rails][sim][plain]") {
  isolated({}, [] {
    const SimSetting never("REFUSE", "0");
    Job job(2);
    Receiver& waiting = job.add(0, 1, {{100}}, {}).stream.receiver;
    REQUIRE(survives(waiting, 0, kInProcess));
    SIM(kill_rail)(kAll, 1, WEFT_SIM_REMOTE, WEFT_SIM_SILENT);
    const uint64_t before = SIM(calls)(WEFT_SIM_SEND);
    REQUIRE(survives(waiting, 30, kInProcess));
    const uint64_t probes = SIM(calls)(WEFT_SIM_SEND) - before;
    CHECK(probes > 0);
    CHECK(probes <= uint64_t{2} * kRails);
  });
}

TEST_CASE("Probes of an empty session do not pile up", "[rails][sim][plain]") {
  isolated({}, [] {
    const SimSetting never("REFUSE", "0");
    Job job(2);
    CHECK(works(open_link(job.site(0), job.site(1))));
    const auto idle = [&] { return job.step() != 0; };
    seconds_until(idle, 2, kInProcess);
    SIM(kill_rail)(kAll, 1, WEFT_SIM_REMOTE, WEFT_SIM_SILENT);
    const uint64_t before = SIM(calls)(WEFT_SIM_SEND);
    seconds_until(idle, 55, kInProcess);
    const uint64_t probes = SIM(calls)(WEFT_SIM_SEND) - before;
    CHECK(probes > 0);
    CHECK(probes <= 4);  // two from each end
  });
}

TEST_CASE("A network that drops everything is blamed on its rules", "[rails][sim]") {
  for (const WeftSimFault how : {WEFT_SIM_SILENT, WEFT_SIM_ERRORS}) {
    Job job(2);
    SIM(kill_rail)(kAll, 1, WEFT_SIM_REMOTE, how);
    const Attempt accepting(job.site(1));
    Attempt connecting(job.site(0), accepting.handle());
    driver::clear_log();
    REQUIRE(seconds_to_fail(connecting, timeout_bound_s(), kInProcess) <= timeout_bound_s());
    INFO(whole_log());
    CHECK(count_warnings({"never"}) == 1);
    if (profile() != "cxi") CHECK(count_warnings({"security group"}) == 1);
  }
}

TEST_CASE("With no rail left, every request fails promptly", "[rails][sim]") {
  for (const int rank : {0, 1, kAll}) {
    Duplex job(2, kManyRounds);
    SIM(kill_rail)(kAll, rank, kAll, WEFT_SIM_ERRORS);
    CHECK(job.settle() <= kPromptS);
    CHECK(job.memory_stays_untouched());
  }
}

TEST_CASE("Without failover, a failed rail's error names the setting",
          "[rails][sim][rdma][plain]") {
  Duplex job(3, kManyRounds);
  SIM(kill_rail)(1, 0, kAll, WEFT_SIM_ERRORS);
  CHECK(job.settle() <= kPromptS);
  INFO(whole_log());
  CHECK(count_warnings({"OFI_NCCL_RAIL_FAILOVER"}) > 0);
}

TEST_CASE("Traffic survives any one rail, wherever and however it fails", "[rails][failover]") {
  uint64_t seed = 0;
  uint64_t late_pieces = 0;
  for (const WeftSimFault how : {WEFT_SIM_ERRORS, WEFT_SIM_SILENT}) {
    for (int rail = 0; rail < kRails; ++rail) {
      for (const auto& [rank, other] : {std::pair{0, kAll}, {1, kAll}, {0, 1}}) {
        Duplex job(++seed);
        SIM(kill_rail)(rail, rank, other, how);
        const bool intact = job.finishes();
        INFO("rail " << rail << " between " << rank << " and " << other << ", fault " << how << "\n"
                     << whole_log());
        CHECK(intact);
        // One line for each of the two ranks at most.
        CHECK((warnings().size() == 1 || warnings().size() == 2));
        late_pieces += SIM(count)(WEFT_SIM_LATE_WRITES) + SIM(count)(WEFT_SIM_STRAY_WRITES);
      }
    }
  }
  CHECK(late_pieces > 0);  // so the fence had something to stop
}

TEST_CASE("Traffic survives further failures during a recovery", "[rails][failover]") {
  for (int gap = 0; gap < 48; ++gap) {
    Duplex job(100 + gap);
    for (int lost = 0; lost < 2 + gap % 2; ++lost) {
      SIM(kill_rail)((gap / 2 + lost) % kRails, (gap / 8 + lost) % 2, kAll, WEFT_SIM_ERRORS);
      for (int step = 0; step < gap; ++step) job.step();
    }
    const bool intact = job.finishes();
    INFO("a gap of " << gap << " steps\n" << whole_log());
    CHECK(intact);
  }
}

TEST_CASE("A connection is made although a rail fails meanwhile", "[rails][failover]") {
  for (const WeftSimFault how : {WEFT_SIM_ERRORS, WEFT_SIM_SILENT}) {
    for (int rail = 0; rail < kRails; ++rail) {
      for (const int polls : {0, 3, 10, 30}) {
        INFO("rail " << rail << " after " << polls << " polls, fault " << how);
        SIM(reseed)(polls + rail);
        driver::clear_log();
        Job job(2);
        Attempt accepting(job.site(1));
        Attempt connecting(job.site(0), accepting.handle());
        const auto both = [&] {
          job.step();
          const bool connected = connecting.poll();
          return accepting.poll() && connected;
        };
        for (int i = 0; i < polls; ++i) both();
        SIM(kill_rail)(rail, polls % 2, kAll, how);
        const double seconds = seconds_until(both, peer_timeout_s(), kInProcess);
        INFO(whole_log());
        REQUIRE(seconds <= peer_timeout_s());
        const Flow& flow = job.flows().emplace_back(0, 1, join(connecting, accepting),
                                                    random_plan(7, 50, 40 * kKiB), Style{});
        job.settle();
        CHECK(finished(flow));
      }
    }
  }
}

TEST_CASE("A rail is blamed for lasting silence, not for answering last", "[rails][failover]") {
  Job job(2);
  const auto blamed = [&] {
    job.step();
    return !warnings().empty();
  };
  job.step();
  for (const int rail : {0, 1}) REQUIRE(SIM(kill_endpoint)(rail, 1, 0, WEFT_SIM_SILENT));
  const Link link = open_link(job.site(0), job.site(1));
  driver::clear_log();

  // One round of probes ends before the pause, and one in the midst of the answers after it.
  SIM(freeze_peer)(1);
  seconds_until(blamed, 2, kInProcess);
  SIM(thaw_peer)(1);
  seconds_until(blamed, 0.5, kInProcess);
  SIM(restore_rail)(0, kAll, kAll);
  CHECK_THAT(warnings(), Catch::Matchers::Equals(std::vector<std::string>{}));

  seconds_until([&] { return job.step() != 0; }, kPromptS, kInProcess);
  INFO(whole_log());
  CHECK(count_warnings({"Rail 0"}) == 0);
  CHECK(count_warnings({"Rail 1"}) > 0);
}

TEST_CASE("Rounds in which no rail answers count against none", "[rails][failover]") {
  Job job(2);
  const auto blamed = [&] {
    job.step();
    return !warnings().empty();
  };
  job.step();
  for (int rail = 0; rail < kRails; ++rail)
    REQUIRE(SIM(kill_endpoint)(rail, 1, 0, WEFT_SIM_SILENT));
  const Link link = open_link(job.site(0), job.site(1));
  driver::clear_log();

  seconds_until(blamed, 2.5, kInProcess);
  SIM(restore_rail)(0, kAll, kAll);
  seconds_until(blamed, 0.7, kInProcess);
  SIM(restore_rail)(kAll, kAll, kAll);
  seconds_until(blamed, kPromptS, kInProcess);
  CHECK_THAT(warnings(), Catch::Matchers::Equals(std::vector<std::string>{}));
  CHECK(works(link));
}

TEST_CASE("A failed rail sits out even if both ends fence at once", "[rails][failover]") {
  for_each_seed(40, [](uint64_t seed) {
    const int rail = static_cast<int>(seed % kRails);
    Job job(2);
    const Flow& flow = job.add(0, 1, {{64 * kKiB}}, {.rounds = kManyRounds, .window = 2});
    carry(job, flow, 2);
    SIM(kill_rail)(rail, 0, kAll, WEFT_SIM_ERRORS);
    carry(job, flow, 20);
    SIM(restore_rail)(rail, kAll, kAll);
    REQUIRE(seconds_to_return(job, flow, rail) > 0.7);  // later than the next round of probes
  });
}

// One message, sent before its receive is posted. Only the sender has finished.
void send_early(Job& job, Stream& stream) {
  job.settle();  // so that the receiver has numbered the tag
  stream.sender.add_rounds(1);
  stream.receiver.add_rounds(1);
  stream.sender.step();
  SIM(settle)();
  stream.receiver.post();
  drive({&stream.sender});
}

TEST_CASE("A message outlives its sender and a fence", "[rails][failover]") {
  const SimSetting never("REFUSE", "0");  // the receiver is not polled, so could not try again
  for_each_seed(40, [](uint64_t /*seed*/) {
    Job job(2);
    Flow& flow = job.add(0, 1, {{64}}, {});
    Stream& stream = flow.stream;
    send_early(job, stream);

    // If the grant's acknowledgement is still under way, this fails it. The fence that follows
    // also cuts off the copy to the GPU.
    for (int rail = 0; rail < kRails; ++rail) SIM(kill_endpoint)(rail, 1, 0, WEFT_SIM_ERRORS);
    job.abort(0);
    SIM(restore_rail)(kAll, kAll, kAll);
    job.settle();
    INFO(whole_log());
    REQUIRE(stream.receiver.done());
  });
}

TEST_CASE("A copy to the GPU avoids a silent NIC while the peer can answer", "[rails][failover]") {
  const SimSetting never("REFUSE", "0");
  for_each_seed(40, [](uint64_t /*seed*/) {
    Job job(2);
    Flow& flow = job.add(0, 1, {{64}}, {});
    Stream& stream = flow.stream;
    send_early(job, stream);

    for (int rail = 0; rail < kRails; ++rail) SIM(kill_endpoint)(rail, 1, 0, WEFT_SIM_ERRORS);
    check(stream.sender.release(), "deregMr");
    check(flow.link.send.close(), "closeSend");
    SIM(settle)();
    SIM(kill_rail)(0, 1, kAll, WEFT_SIM_SILENT);
    SIM(freeze_peer)(0);
    const auto finished = [&] {
      job.step();
      return stream.receiver.done() || stream.receiver.failed();
    };
    seconds_until(finished, 0.3, kInProcess);
    SIM(thaw_peer)(0);
    seconds_until(finished, kPromptS, kInProcess);
    INFO(whole_log());
    REQUIRE(stream.receiver.done());
  });
}

TEST_CASE("A message outlives its sender and the NIC that it came through", "[rails][failover]") {
  const SimSetting never("REFUSE", "0");
  for_each_seed(40, [](uint64_t seed) {
    Job job(2);
    Stream& stream = job.add(0, 1, {{seed % 2 == 0 ? 64 : 64 * kKiB}}, {}).stream;
    job.settle();
    stream.sender.add_rounds(1);
    stream.receiver.add_rounds(1);
    stream.receiver.post();
    drive({&stream.sender});
    job.abort(0);

    // What remains is local: the copy of an eager message to the GPU, and the flush.
    const int survivor = static_cast<int>(seed / 2 % kRails);
    for (int rail = 0; rail < kRails; ++rail)
      if (rail != survivor) SIM(kill_rail)(rail, 1, kAll, WEFT_SIM_ERRORS);
    job.settle();
    INFO(whole_log());
    REQUIRE(stream.receiver.done());
  });
}

TEST_CASE("A restored rail returns, and later each time that it flaps", "[rails][failover]") {
  for (const int rail : {0, 2}) {
    SIM(reseed)(rail);
    Job job(2);
    const Flow& flow = job.add(0, 1, {{64 * kKiB}}, {.rounds = kManyRounds, .window = 2});
    std::vector<double> waits_s;
    for (int flap = 0; flap < 4; ++flap) {
      SIM(kill_rail)(rail, 0, kAll, WEFT_SIM_ERRORS);
      carry(job, flow, 20);
      SIM(restore_rail)(rail, kAll, kAll);
      waits_s.push_back(seconds_to_return(job, flow, rail));
    }
    CAPTURE(rail, waits_s);
    CHECK(waits_s.back() > 2 * waits_s.front());

    // It is a full member again: it can carry everything alone.
    for (int other = 1; other < kRails; ++other) {
      SIM(kill_rail)((rail + other) % kRails, kAll, kAll, WEFT_SIM_ERRORS);
    }
    carry(job, flow, 50);
  }
}

TEST_CASE("An idle connection takes a restored rail back", "[rails][failover]") {
  Duplex job(5);
  SIM(kill_rail)(1, 0, kAll, WEFT_SIM_ERRORS);
  job.settle();
  SIM(restore_rail)(kAll, kAll, kAll);
  const auto back = [&] {
    job.step();
    return count_lines({"Rail 1", "back in use"}) == 1;
  };
  CHECK(seconds_until(back, 10, kInProcess) <= 10);
}

TEST_CASE("A peer that gave up on an idle session can be called again", "[rails][sim]") {
  Job job(2);
  CHECK(works(open_link(job.site(0), job.site(1))));
  const auto idle = [&] { return job.step() != 0; };
  seconds_until(idle, 2, kInProcess);
  {
    SIM(freeze_peer)(0);  // so that only rank 1 probes, and meets the fault
    SIM(kill_rail)(kAll, 1, WEFT_SIM_REMOTE, WEFT_SIM_ERRORS);
    seconds_until(idle, 15, kInProcess);
    SIM(restore_rail)(kAll, kAll, kAll);
    SIM(thaw_peer)(0);
  }
  seconds_until(idle, 1, kInProcess);
  CHECK(works(open_link(job.site(0), job.site(1))));
}

TEST_CASE("A peer that dies with no comm open leaves no address behind", "[rails][sim]") {
  Job job(2);
  job.step();
  const uint64_t entries = SIM(count)(WEFT_SIM_AV_ENTRIES);
  CHECK(works(open_link(job.site(0), job.site(1))));
  const auto idle = [&] { return job.step() != 0; };
  seconds_until(idle, 2, kInProcess);
  const uint64_t for_each_end = (SIM(count)(WEFT_SIM_AV_ENTRIES) - entries) / 2;
  REQUIRE(for_each_end > 0);
  job.kill(1);
  seconds_until(idle, 15, kInProcess);
  CHECK(SIM(count)(WEFT_SIM_AV_ENTRIES) <= entries + for_each_end);
}

TEST_CASE("No mix of faults gives a wrong byte, a hang or a late write", "[chaos]") {
  Job(2).add(0, 1, {{1}}, {}).stream.run();
  const std::string baseline = live_objects_at_rest();
  const uint64_t seeds = for_each_seed(200, [&](uint64_t seed) {
    const SimSetting refusals("REFUSE", std::to_string(seed % 3 * 15));
    const SimSetting delay("DELAY", std::to_string(4 << seed % 5));
    {
      Chaos chaos(seed);
      try {
        chaos.run();
      } catch (const std::exception& error) {
        fail(format("%s\nafter:%s", error.what(), chaos.story().c_str()));
      }
    }
    if (live_objects() != baseline) fail(live_objects() + " are left, not " + baseline);
  });
  CHECK(seeds > 0);
}

}  // namespace weft::test
