// The plugin on providers that misbehave as libfabric's EFA and CXI do; see docs/simulator.md. The
// simulator aborts wherever the real provider would crash, so many checks here are implicit.
#include <rdma/fi_errno.h>

#include "tests/faults/job.h"
#include "tests/support/catch.h"
#include "tests/support/process.h"

namespace weft::test {
namespace {

constexpr size_t kNcclDepth = 8;

// Each test names its own machine. Its protocol's tag only spares some suites a repeat.
Environment on(const std::string& profile, const std::string& release, Environment more = {}) {
  more.insert(more.end(), {"WEFT_SIM_PROFILE=" + profile, "WEFT_SIM_RELEASE=" + release,
                           profile == "cxi" ? "FI_PROVIDER=cxi" : "FI_PROVIDER=efa",
                           "OFI_NCCL_FORCE_NUM_RAILS=1", "OFI_NCCL_RAIL_FAILOVER"});
  return more;
}

Flow& add_stream(Job& job, int from, int to, size_t bytes, uint64_t rounds = 100) {
  return job.add(from, to, {{bytes}}, {.rounds = rounds, .window = kNcclDepth});
}

void take_steps(Job& job, uint64_t steps) {
  for (; steps != 0; --steps) job.step();
}

// Rank 0 streams with ranks 1 and 2, and rank 1 dies.
void check_extra_errors_harm_nobody(bool rank_0_sends, size_t bytes) {
  uint64_t extra_errors = 0;
  for_each_seed(20, [&](uint64_t seed) {
    Job job(3);
    const auto add = [&](int other) -> Flow& {
      return rank_0_sends ? add_stream(job, 0, other, bytes) : add_stream(job, other, 0, bytes);
    };
    const Flow& doomed = add(1);
    const Flow& bystander = add(2);
    job.run_until([&] { return doomed.stream.receiver.completed() > seed % 32; });
    job.kill(1);
    job.settle();
    INFO(whole_log());
    REQUIRE(finished(bystander));
    SIM(settle)();
    job.step();
    REQUIRE(job.memory_stays_untouched());
    extra_errors += SIM(count)(WEFT_SIM_EXTRA_ERRORS);
  });
  CHECK(extra_errors > 0);
}

// A rank gives up on a sender, aborts, and receives into the same buffer from a new communicator,
// whose endpoint gets the old one's number. Only then does the straggler send.
void check_straggler_is_shut_out(size_t bytes, bool was_expected) {
  CAPTURE(bytes, was_expected);
  Context straggler(0, 1), successor(0, 2);
  const StoppedClock no_housekeeping;
  driver::Buffer stale(bytes, Memory::host), fresh(bytes, Memory::host),
      target(bytes, Memory::host);

  // The new peer takes its endpoint and keys now, which leaves the old ones to the rank.
  const Link own = open_link({successor, 0}, {successor, 0});
  const Registration early(own.send, fresh);

  std::optional<Context> rank(std::in_place);
  Link old_link = open_link({straggler, 0}, {*rank, 0});
  const Registration from_straggler(old_link.send, stale);
  {
    const Registration to(old_link.receive, target);
    REQUIRE(carries(old_link, from_straggler, to));
    Operation receive(old_link.receive, to.data(), bytes, to.handle(), was_expected ? 0 : 1);
    for (int i = 0; i < 1000; ++i) receive.poll();
    REQUIRE(receive.posted());
  }
  REQUIRE(old_link.receive.close() == Status::ok);
  const uint64_t reused = SIM(count)(WEFT_SIM_REUSED_SLOTS);
  rank.emplace();

  const Link link = open_link({successor, 0}, {*rank, 0});
  REQUIRE(SIM(count)(WEFT_SIM_REUSED_SLOTS) > reused);
  const Registration from(link.send, fresh), to(link.receive, target);
  REQUIRE(carries(link, from, to));
  span(stale).write_payload(1);
  span(fresh).write_payload(2);
  span(target).write_blank();
  Operation receive(link.receive, to), late(old_link.send, from_straggler), send(link.send, from);
  for (int i = 0; i < 1000; ++i) receive.poll();
  for (int i = 0; i < 5000; ++i) {
    late.poll();
    if (receive.poll()) fail("the receive ended before its peer sent anything:\n" + whole_log());
  }
  REQUIRE(late.posted());
  CHECK(span(target).is_blank());
  complete(send, receive);
  CHECK(span(target).holds_payload(2));
}

}  // namespace

TEST_CASE("An error after a long receive has completed fails no other transfer",
          "[providers][sim][sendrecv]") {
  isolated(on("p4d", "2.6"), [] { check_extra_errors_harm_nobody(false, 128 * kKiB); });
}

TEST_CASE("A send that fails once for each packet fails no other transfer",
          "[providers][sim][sendrecv]") {
  isolated(on("p4d", "2.1"), [] { check_extra_errors_harm_nobody(true, 48 * kKiB); });
}

TEST_CASE("An error that belongs to no operation is logged", "[providers][sim][sendrecv]") {
  isolated(on("p4d", "2.6"), [] {
    Job job(2);
    add_stream(job, 0, 1, 100);
    take_steps(job, 10);
    REQUIRE(SIM(raise_error)(kAll, 0, FI_EHOSTUNREACH) == 1);
    const auto logged = [&] {
      job.step();
      return count_warnings({"No route to host"}) > 0;
    };
    const double seconds = seconds_until(logged, kPromptS, kInProcess);
    INFO(whole_log());
    CHECK(seconds <= kPromptS);
    job.settle();
  });
}

TEST_CASE("A close that waits for an unreachable peer holds up no other communicator",
          "[providers][sim][sendrecv]") {
  isolated(on("p4d", "2.4"), [] {
    Job job(4);
    add_stream(job, 0, 1, 100);
    const Flow& bystander = add_stream(job, 2, 3, 100);
    SIM(kill_rail)(kAll, 1, WEFT_SIM_REMOTE, WEFT_SIM_SILENT);
    take_steps(job, 10);
    job.abort(0);
    CHECK(SIM(count)(WEFT_SIM_SLOW_CLOSES) == 1);
    job.run_until([&] { return finished(bystander); });
  });
}

TEST_CASE("An abort during a long receive is safe before libfabric 2.1",
          "[providers][sim][sendrecv]") {
  isolated(on("p4d", "1.22"), [] {
    for_each_seed(20, [](uint64_t seed) {
      Job job(2);
      const Flow& flow = add_stream(job, 0, 1, 256 * kKiB);
      job.run_until([&] { return flow.stream.receiver.completed() > seed % 8; });
      job.abort(1);
      REQUIRE(job.memory_stays_untouched());
    });
  });
}

TEST_CASE("An abort is safe while errors wait behind completions", "[providers][sim][rdma]") {
  isolated(on("p5", "2.4"), [] {
    Job job(2);
    const Link link = open_link(job.site(0), job.site(1));
    driver::Buffer source(40 * kKiB, test_memory()), target(40 * kKiB, test_memory());
    Registration from(link.send, source);
    const Registration to(link.receive, target);
    Operation receives[] = {{link.receive, to}, {link.receive, to}};
    for (int i = 0; i < 1000; ++i) {
      for (Operation& receive : receives) receive.poll();
    }
    const SimSetting no_refusals("REFUSE", "0");
    Operation delivered(link.send, from), lost(link.send, from);
    for (Operation* send : {&delivered, &lost}) {
      send->poll();
      REQUIRE(send->posted());
      SIM(settle)();
      SIM(kill_peer)(1);
    }
    REQUIRE(SIM(count)(WEFT_SIM_ERROR_COMPLETIONS) == 1);
    until("the first send", [&] { return delivered.poll(); });
    CHECK(from.release() == Status::ok);
  });
}

TEST_CASE("Opening a domain that calls CUDA spoils no graph capture",
          "[providers][sim][sendrecv][gpu]") {
  isolated(on("p4d", "1.22"), [] {
    driver::Buffer source(4096, Memory::cuda), target(4096, Memory::cuda);
    SIM(begin_capture)();
    Context context;
    const Link link = open_link({context, 0}, {context, 1});
    REQUIRE(SIM(end_capture)() == 0);
    CHECK(carries(link, Registration(link.send, source), Registration(link.receive, target)));
  });
}

TEST_CASE("Forgetting a peer spares the one that now has its queue pair",
          "[providers][sim][sendrecv]") {
  for (const char* profile : {"p4d", "p5"}) {
    isolated(on(profile, "2.5.1"), [] {
      Job job(1);
      std::optional<Context> peer(std::in_place, 0, 1);
      Link old = open_link(job.site(0), {*peer, 0});
      REQUIRE(old.receive.close() == Status::ok);
      peer.emplace(0, 2);
      const Link link = open_link(job.site(0), {*peer, 0});
      REQUIRE(SIM(count)(WEFT_SIM_REUSED_SLOTS) > 0);
      REQUIRE(old.send.close() == Status::ok);
      for (int tick = 0; tick < 50; ++tick) {
        advance_clock(100);
        take_steps(job, 100);
      }
      CHECK(works(link));
    });
  }
}

TEST_CASE("A straggler's write to a reused queue pair and key lands nowhere",
          "[providers][sim][rdma]") {
  const Environment p5 = on("p5", "2.6", {"WEFT_SIM_QKEY=ignored"});
  isolated(p5, [] {
    check_straggler_is_shut_out(64 * kKiB, true);
    CHECK(SIM(count)(WEFT_SIM_MISDELIVERED) > 0);
  });
  isolated(p5, [] {
    check_straggler_is_shut_out(64, false);  // so it goes early
    CHECK(SIM(count)(WEFT_SIM_MISDELIVERED) > 0);
  });
}

TEST_CASE("A straggler's message to a reused CXI address meets no receive",
          "[providers][sim][sendrecv]") {
  isolated(on("cxi", "2.6"), [] {
    for (const size_t bytes : {size_t{64}, 64 * kKiB}) check_straggler_is_shut_out(bytes, true);
  });
}

TEST_CASE("CXI before libfabric 2.0 is never left to copy GPU memory",
          "[providers][sim][sendrecv][gpu]") {
  isolated(on("cxi", "1.22"), [] {
    Context context;
    const bool gpu_direct = (context.properties().pointer_support & nccl::kCudaMemory) != 0;
    INFO(whole_log());
    CHECK((gpu_direct || count_lines({"GPUDirect"}) > 0));
    const Link link = open_link({context, 0}, {context, 1});
    CHECK(Stream(link, {{8}, {4 * kKiB}, {kMiB}},
                 {.memory = gpu_direct ? Memory::cuda : Memory::host})
              .run() == 3);
  });
}

TEST_CASE("CXI is offered no DMA-BUF, which it would ignore", "[providers][sim][sendrecv][gpu]") {
  isolated(on("cxi", "2.6"), [] {
    const int support = Context().properties().pointer_support;
    CHECK((support & nccl::kCudaMemory) != 0);
    CHECK((support & nccl::kDmaBuf) == 0);
  });
}

TEST_CASE("An abort is safe while CXI is in flow control", "[providers][sim][sendrecv]") {
  isolated(on("cxi", "2.6", {"WEFT_SIM_OVERFLOW_KIB=32"}), [] {
    Job job(2);
    const Link busy = open_link(job.site(0), job.site(1));
    driver::Buffer buffer(4096, test_memory());
    Registration memory(busy.receive, buffer);
    Operation receive(busy.receive, memory);
    until("a receive", [&] { return receive.poll() || receive.posted(); });

    Flow& early = add_stream(job, 0, 1, 16 * kKiB);
    for (int i = 0; i < 100; ++i) early.stream.sender.step();
    REQUIRE(SIM(count)(WEFT_SIM_FLOW_CONTROLS) > 0);
    CHECK(memory.release() == Status::ok);
  });
}

TEST_CASE("Posts before a refused one are not left without their doorbell",
          "[providers][sim][sendrecv]") {
  for (const char* profile : {"p4d", "cxi"}) {
    isolated(on(profile, "2.1", {"WEFT_SIM_TX_DEPTH=4", "WEFT_SIM_REFUSE=0"}), [] {
      Job job(2);
      const Flow& flow = job.add(0, 1, {{100}}, {.rounds = 500});
      job.run_until([&] {
        SIM(settle)();  // so that the whole queue comes free at once
        return finished(flow);
      });
      CHECK(SIM(count)(WEFT_SIM_REFUSED_SENDS) > 0);
    });
  }
}

TEST_CASE("Communicators share endpoints once the NIC has no more", "[providers][sim][sendrecv]") {
  for (const char* profile : {"p4d", "p5", "cxi"}) {
    isolated(on(profile, "2.6", {"WEFT_SIM_ENDPOINTS=2"}), [] {
      Job job(4);
      for (int rank = 0; rank < 4; ++rank) add_stream(job, rank, (rank + 1) % 4, 100);
      job.settle();
      for (const Flow& flow : job.flows()) CHECK(finished(flow));
    });
  }
}

TEST_CASE("Idle receives that fill the provider's queue hold up no busy comm",
          "[providers][sim][sendrecv]") {
  for (const char* profile : {"p4d", "cxi"}) {
    isolated(on(profile, "2.6", {"WEFT_SIM_RX_DEPTH=128"}), [] {
      Job job(2);
      for (int i = 0; i < 24; ++i) add_stream(job, 0, 1, 128 * kKiB, kNcclDepth);
      const auto receive = [&] {
        for (Flow& flow : job.flows()) flow.stream.receiver.step();
      };
      for (int i = 0; i < 100; ++i) receive();
      for (auto flow = job.flows().rbegin(); flow != job.flows().rend(); ++flow) {
        const auto served = [&] {
          flow->stream.sender.step();
          receive();
          return finished(*flow);
        };
        REQUIRE(seconds_until(served, kPromptS, kInProcess) <= kPromptS);
      }
    });
  }
}

}  // namespace weft::test
