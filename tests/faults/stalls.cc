// Waits that no peer is to blame for: on this host's own NIC, and on this process's own threads.
#include <sched.h>

#include <atomic>
#include <future>
#include <map>

#include "tests/faults/job.h"
#include "tests/support/catch.h"
#include "tests/support/process.h"

namespace weft::test {
namespace {

// Rank 1's NICs stop answering their own reads, and carry all else.
void silence_loopback() { SIM(kill_rail)(kAll, 1, 1, WEFT_SIM_SILENT); }

// One more message. A small one goes early, and then needs a read to reach the GPU as well.
void send_another(Flow& flow) {
  flow.stream.sender.add_rounds(1);
  flow.stream.receiver.add_rounds(1);
  for (int i = 0; i < 300; ++i) flow.stream.sender.step();
}

double seconds_to_fail(Job& job, End& end, double limit_s) {
  return seconds_until([&] { return job.step(), end.failed(); }, limit_s, kInProcess);
}

void pin_to_one_core() {
  cpu_set_t one;
  CPU_ZERO(&one);
  CPU_SET(sched_getcpu(), &one);
  REQUIRE(sched_setaffinity(0, sizeof one, &one) == 0);
}

}  // namespace

TEST_CASE("A flush that the NIC loses ends in an error", "[stalls][sim][gpu][plain]") {
  enum Peer { answers, has_closed };
  for (const Peer peer : {answers, has_closed}) {
    for (const size_t bytes : {size_t{100}, kMiB}) {
      INFO(bytes << " bytes, and the peer " << (peer == answers ? "answers" : "has closed"));
      Job job(2);
      Flow& flow = job.add(0, 1, {{bytes}}, {});
      job.settle();
      silence_loopback();
      send_another(flow);
      driver::clear_log();
      if (peer == has_closed) {
        job.run_until([&] { return flow.stream.sender.done() || flow.stream.sender.failed(); });
        job.abort(0);
      }
      CHECK(seconds_to_fail(job, flow.stream.receiver, timeout_bound_s()) <= timeout_bound_s());
      CHECK_FALSE(warnings().empty());
      CHECK(job.memory_stays_untouched());
    }
  }
}

TEST_CASE("With every loopback silent, a fence ends a flush, and a copy fails in time",
          "[stalls][sim][gpu][failover]") {
  for (const bool is_copied : {false, true}) {
    CAPTURE(is_copied);
    Job job(2);
    Flow& flow = job.add(0, 1, {{is_copied ? 100 : kMiB}}, {});
    job.settle();
    silence_loopback();
    send_another(flow);
    driver::clear_log();
    CHECK(job.settle() <= (is_copied ? timeout_bound_s() : kPromptS));
    CHECK(flow.stream.receiver.failed() == is_copied);
    CHECK_FALSE(warnings().empty());
    CHECK(job.memory_stays_untouched());
  }
}

TEST_CASE("A slow flush is no error, however many came before it", "[stalls][sim][gpu][plain]") {
  Job job(2);
  Flow& flow = job.add(0, 1, {{kMiB}}, {});
  job.settle();
  const double delay_s = peer_timeout_s() - 5;
  for (int i = 0; i < 2; ++i) {
    silence_loopback();
    send_another(flow);
    REQUIRE(seconds_to_fail(job, flow.stream.receiver, delay_s) > delay_s);
    REQUIRE_FALSE(flow.stream.receiver.done());
    SIM(restore_rail)(kAll, kAll, kAll);
    job.settle();
    CHECK(finished(flow));
  }
}

// A call that waits out the poller's time slice lets it make thousands of calls.
TEST_CASE("Set-up calls do not starve behind a poller on the same core", "[stalls]") {
  isolated({}, [] {
    pin_to_one_core();
    const Link link = open_link(here(), here());
    driver::Buffer buffer(4096, test_memory());
    const Registration memory(link.receive, buffer);
    std::atomic<uint64_t> polls = 0;
    std::atomic<bool> enough = false;
    Operation receive(link.receive, memory);
    auto poller = std::async(std::launch::async, [&] {
      for (; !enough; ++polls) receive.poll();
    });

    std::map<std::string, std::vector<uint64_t>> counts;
    const auto count = [&](const char* call, const std::function<void()>& work) {
      // The poller is then stopped at any point of its loop, and most likely under a lock.
      for (const uint64_t before = polls; polls < before + 100;) usleep(200);
      const uint64_t before = polls;
      work();
      counts[call].push_back(polls - before);
    };
    constexpr size_t kTrials = 21;
    try {
      for (size_t trial = 0; trial < kTrials; ++trial) {
        std::optional<Registration> again;
        std::optional<Attempt> accepting, connecting;
        count("regMr", [&] { again.emplace(link.receive, buffer); });
        count("deregMr", [&] { again.reset(); });
        count("listen", [&] { accepting.emplace(here()); });
        count("accept", [&] { accepting->poll(); });
        count("connect", [&] { connecting.emplace(here(), accepting->handle()).poll(); });
        std::optional<Link> made(join(*connecting, *accepting));
        count("close", [&] { made.reset(); });
      }
    } catch (...) {
      enough = true;
      throw;
    }
    enough = true;
    poller.get();
    CHECK(receive.status() == Status::ok);
    for (auto& [call, seen] : counts) {
      std::sort(seen.begin(), seen.end());
      CAPTURE(call, seen);
      CHECK(seen[kTrials / 2] < 100);  // the scheduler may step in during some
    }
  });
}

}  // namespace weft::test
