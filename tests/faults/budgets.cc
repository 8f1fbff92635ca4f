// More posted receives than a provider's queue, or the plugin's share of a CQ, can hold. Whichever
// comm has a sender at work must get through.
#include <deque>

#include "tests/faults/time.h"
#include "tests/support/catch.h"
#include "tests/support/process.h"
#include "tests/support/simulator.h"

namespace weft::test {
namespace {

// Connections from one communicator to another. Like NCCL, it polls every posted receive all along.
class Crowd {
 public:
  Stream& add(const Plan& plan, size_t window, uint64_t rounds) {
    const Link& link = links_.emplace_back(open_link({from_, 0}, {to_, 0}));
    return streams_.emplace_back(link, plan,
                                 Style{.seed = links_.size(), .rounds = rounds, .window = window});
  }

  std::deque<Stream>& streams() { return streams_; }

  void sweep() {
    sending_side_.poll();
    for (Stream& stream : streams_) {
      if (!stream.receiver.done()) stream.receiver.step();
      check(stream.receiver.status(), "a receive");
    }
  }

  void settle() {
    for (int i = 0; i < 30; ++i, usleep(200)) sweep();
  }

  // Only this stream's sender is at work.
  void serve(Stream& stream) {
    drive({&stream.sender, &stream.receiver}, [&] {
      if (++turns_ % 16 == 0) sweep();
      return stream.sender.done() && stream.receiver.done();
    });
  }

 private:
  Context from_, to_;
  Attempt sending_side_{{from_, 0}};
  std::deque<Link> links_;
  std::deque<Stream> streams_;
  uint64_t turns_ = 0;
};

Plan full_group(size_t bytes) {
  Plan plan;
  for (int tag = 0; tag < max_group(); ++tag) plan.push_back({bytes, bytes, tag, false});
  plan.back().ends_group = true;
  return plan;
}

// With a CQ of 1,024, each mix is past the grants of RDMA and the receives of sendrecv.
void get_past_idlers(size_t comms, size_t window, bool grouped) {
  Crowd crowd;
  Stream& older = crowd.add(full_group(20 * kKiB), 8, 1);
  crowd.serve(older);
  driver::clear_log();
  for (size_t i = 0; i < comms; ++i) {
    crowd.add(grouped ? full_group(1500) : Plan{{1500}}, window, window);
  }
  crowd.settle();

  older.sender.add_rounds(20);
  older.receiver.add_rounds(20);
  crowd.serve(older);
  crowd.serve(crowd.add(random_plan(comms, 100, 50 * kKiB), nccl::kMaxRequests, 1));

  {
    const StoppedClock stopped;
    for (double passed_s = 0; passed_s < timeout_bound_s() + 5; passed_s += 1) {
      advance_clock(1000);
      for (int i = 0; i < 4; ++i, usleep(simulated() ? 0 : 1000)) crowd.sweep();
    }
  }

  std::vector<Stream*> order;
  for (Stream& stream : crowd.streams()) order.push_back(&stream);
  std::shuffle(order.begin(), order.end(), std::mt19937_64(comms));
  for (Stream* stream : order) crowd.serve(*stream);
  INFO(whole_log());
  CHECK(count_lines({"used up"}) == 1);
  CHECK(count_warnings({}) == count_warnings({"used up"}));
}

}  // namespace

TEST_CASE("Eight receives on each of many comms can be served in reverse", "[budgets]") {
  for (const auto& [comms, bytes] :
       {std::pair<size_t, size_t>{37, 17 * kKiB}, {256, 200}, {512, 9000}}) {
    INFO(comms << " comms, " << bytes << " bytes");
    Crowd crowd;
    for (size_t i = 0; i < comms; ++i) crowd.add({{bytes}}, 8, 8);
    crowd.settle();
    for (size_t i = comms; i-- > 0;) crowd.serve(crowd.streams()[i]);
    CHECK(crowd.streams().front().receiver.completed() == 8);
  }
}

TEST_CASE("Idle comms with eight receives each hold up no busy one", "[budgets]") {
  isolated({"OFI_NCCL_CQ_SIZE=1024"}, [] { get_past_idlers(80, 8, false); });
}

TEST_CASE("A few idle comms with full windows hold up no busy one", "[budgets]") {
  isolated({"OFI_NCCL_CQ_SIZE=1024"}, [] { get_past_idlers(20, nccl::kMaxRequests, true); });
}

TEST_CASE("More idle comms than the budget has receives hold up no busy one", "[budgets]") {
  isolated({"OFI_NCCL_CQ_SIZE=1024"}, [] { get_past_idlers(600, 1, false); });
}

TEST_CASE("Idle receives past the provider's queue hold up no busy comm",
          "[budgets][sim][sendrecv]") {
  isolated({"WEFT_SIM_RX_DEPTH=96"}, [] { get_past_idlers(30, 8, false); });
}

TEST_CASE("Sends that wait on many comms hold up no busy one", "[budgets]") {
  isolated({"OFI_NCCL_CQ_SIZE=1024"}, [] {
    Context from, to;
    std::deque<Link> links;
    std::deque<Stream> streams;
    std::vector<End*> waiting;
    for (size_t i = 0; i < 150; ++i) {
      Stream& stream =
          streams.emplace_back(links.emplace_back(open_link({from, 0}, {to, 0})),
                               Plan{{i % 2 == 0 ? 100 : 40 * kKiB}}, Style{.seed = i, .window = 8});
      stream.run();
      stream.sender.add_rounds(8);
      stream.receiver.add_rounds(8);
      waiting.push_back(&stream.sender);
    }
    poll_for(5, [&] {
      for (End* sender : waiting) sender->step();
    });
    for (size_t i = streams.size(); i-- > 0;) {
      unsigned turns = 0;
      drive({&streams[i].sender, &streams[i].receiver}, [&] {
        for (size_t other = ++turns % 16 == 0 ? 0 : i; other < i; ++other) waiting[other]->step();
        return streams[i].sender.done() && streams[i].receiver.done();
      });
    }
    CHECK(streams.front().receiver.completed() == 9);
  });
}

// A registration can fail, and may call the GPU's driver.
TEST_CASE("Hundreds of comms in step register no memory in their data calls", "[budgets][sim]") {
  const SimSetting prompt("DELAY", "0");
  Crowd crowd;
  std::vector<End*> ends;
  for (int i = 0; i < 400; ++i) {
    Stream& stream = crowd.add({{8}}, 1, 1);
    ends.insert(ends.end(), {&stream.sender, &stream.receiver});
  }
  const uint64_t before = SIM(calls)(WEFT_SIM_MR_REG);
  for (int round = 1; round <= 70; ++round) {  // past a sender's first credit
    for (Stream& stream : crowd.streams()) stream.receiver.post();
    for (Stream& stream : crowd.streams()) stream.sender.post();
    drive(ends, [&] { return std::all_of(ends.begin(), ends.end(), std::mem_fn(&End::done)); });
    for (End* end : ends) end->add_rounds(1);
  }
  // Then they all wait, and probe.
  const auto wait = [&] {
    crowd.sweep();
    return false;
  };
  seconds_until(wait, 1, {500, 0});
  for (Stream& stream : crowd.streams()) stream.run();
  CHECK(SIM(calls)(WEFT_SIM_MR_REG) == before);
}

}  // namespace weft::test
