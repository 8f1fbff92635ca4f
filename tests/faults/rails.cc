// Rails that fail and return.
#include "tests/faults/job.h"
#include "tests/support/catch.h"
#include "tests/support/process.h"

namespace weft::test {
namespace {

constexpr uint64_t kManyRounds = 1'000'000'000;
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
  // Few faults catch a piece in the fabric, so it may take more than one pass.
  for (int pass = 0; pass < 8 && late_pieces == 0; ++pass) {
    for (const WeftSimFault how : {WEFT_SIM_ERRORS, WEFT_SIM_SILENT}) {
      for (int rail = 0; rail < kRails; ++rail) {
        for (const auto& [rank, other] : {std::pair{0, kAll}, {1, kAll}, {0, 1}}) {
          Duplex job(++seed);
          SIM(kill_rail)(rail, rank, other, how);
          const bool intact = job.finishes();
          INFO("rail " << rail << " between " << rank << " and " << other << ", fault " << how
                       << "\n"
                       << whole_log());
          CHECK(intact);
          // One line for each of the two ranks at most.
          CHECK((warnings().size() == 1 || warnings().size() == 2));
          late_pieces += SIM(count)(WEFT_SIM_LATE_WRITES) + SIM(count)(WEFT_SIM_STRAY_WRITES);
        }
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

// Rank 1's data endpoints on the first `count` rails answer nothing.
Link connect_with_silent_rails(Job& job, int count) {
  job.step();
  for (int rail = 0; rail < count; ++rail) REQUIRE(SIM(kill_endpoint)(rail, 1, 0, WEFT_SIM_SILENT));
  Link link = open_link(job.site(0), job.site(1));
  driver::clear_log();
  return link;
}

bool step_finds_blame(Job& job) {
  job.step();
  return !warnings().empty();
}

TEST_CASE("A rail is blamed for lasting silence, not for answering last", "[rails][failover]") {
  Job job(2);
  const Link link = connect_with_silent_rails(job, 2);
  const auto blamed = [&] { return step_finds_blame(job); };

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
  const Link link = connect_with_silent_rails(job, kRails);
  const auto blamed = [&] { return step_finds_blame(job); };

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

}  // namespace weft::test
