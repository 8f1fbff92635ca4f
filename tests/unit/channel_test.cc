#include "weft/control/channel.h"

#include <numeric>

#include "tests/unit/seeded.h"
#include "weft/engine/messages.h"

namespace weft::control::channel_test {
namespace {

using enum Channel::Phase;
using Phase = Channel::Phase;
using Numbers = std::vector<int>;

constexpr RailId kRail{0}, kOtherRail{1};
constexpr uint64_t kPatienceMs = 500, kNowMs = 10'000;

// Messages are numbered from the one whose sequence number wraps to 0.
constexpr int kFirst = static_cast<int>(wire::kFirstSequence);

wire::Message numbered(int number) {
  auto message = wire::Message::of(wire::Gone{});
  message.sequence = number;
  return message;
}

Numbers carry(Channel& channel, RailId rail) {
  Numbers numbers;
  while (const wire::Message* message = channel.next(rail)) numbers.push_back(message->sequence);
  CHECK_FALSE(channel.has_next(rail));
  return numbers;
}

Numbers receive(Channel& channel, int number) {
  Numbers numbers;
  channel.receive(numbered(number), [&](const auto& next) { numbers.push_back(next.sequence); });
  return numbers;
}

// It expects message -1. Unless it is quiet, one rail has carried its own -1 and 0.
Channel in(Phase phase, bool trusts_fabric = false) {
  Channel channel(trusts_fabric);
  for (int number = kFirst; number < -1; ++number) {
    channel.push(numbered(0), 0);
    receive(channel, number);
  }
  carry(channel, kRail);
  channel.acknowledge(-1, 0);
  channel.take_debt_of_acknowledgement();
  for (int i = 0; i < 2 && phase != quiet; ++i)
    channel.push(numbered(0), kNowMs - kPatienceMs + (phase == overdue ? 0 : 1));
  carry(channel, kRail);
  REQUIRE(channel.phase(kNowMs, kPatienceMs) == phase);
  return channel;
}

TEST_CASE("A channel heeds only an acknowledgement of what it has sent") {
  struct Row {
    Phase phase;
    int expected;
    Phase next;
    Numbers kept;
    uint64_t waited_ms;
  };
  for (const Row& row : {
           Row{quiet, -2, quiet, {}, 0},
           Row{quiet, -1, quiet, {}, 0},
           Row{quiet, 0, quiet, {}, 0},
           Row{waiting, -2, waiting, {-1, 0}, kPatienceMs - 1},
           Row{waiting, -1, waiting, {-1, 0}, kPatienceMs - 1},
           Row{waiting, 0, waiting, {0}, 0},
           Row{waiting, 1, quiet, {}, 0},
           Row{waiting, 2, waiting, {-1, 0}, kPatienceMs - 1},
           Row{overdue, -2, overdue, {-1, 0}, kPatienceMs},
           Row{overdue, -1, overdue, {-1, 0}, kPatienceMs},
           Row{overdue, 0, waiting, {0}, 0},
           Row{overdue, 1, quiet, {}, 0},
           Row{overdue, 2, overdue, {-1, 0}, kPatienceMs},
       }) {
    CAPTURE(row.phase, row.expected);
    Channel channel = in(row.phase);
    channel.acknowledge(row.expected, kNowMs);
    CHECK(channel.phase(kNowMs, kPatienceMs) == row.next);
    CHECK(kNowMs - channel.waiting_since_ms(kNowMs) == row.waited_ms);
    CHECK(channel.has_next(kOtherRail) == !row.kept.empty());
    CHECK(carry(channel, kOtherRail) == row.kept);
    CHECK(carry(channel, kRail).empty());
  }
}

TEST_CASE("A channel drops an old message, delivers the current one and keeps a future one") {
  struct Step {
    int arrives;
    Numbers delivered;
    int expected;
  };
  const Phase phase = GENERATE(quiet, waiting, overdue);
  Channel channel = in(phase);
  for (const Step& step : {
           Step{-2, {}, -1},
           Step{1, {}, -1},
           Step{1, {}, -1},
           Step{-1, {-1}, 0},
           Step{-1, {}, 0},
           Step{0, {0, 1}, 2},
           Step{1, {}, 2},
       }) {
    CAPTURE(phase, step.arrives, step.expected);
    CHECK(receive(channel, step.arrives) == step.delivered);
    CHECK(static_cast<int>(channel.expected()) == step.expected);
    CHECK(channel.take_debt_of_acknowledgement());  // a repeat means that the last one was lost
    CHECK_FALSE(channel.take_debt_of_acknowledgement());
    CHECK(channel.phase(kNowMs, kPatienceMs) == phase);
  }
}

TEST_CASE("To send again puts off the next time, but does not shorten the wait for the peer") {
  Channel channel = in(overdue);
  carry(channel, kOtherRail);
  channel.repeat(RailSet::first(1), kNowMs);
  CHECK(carry(channel, kRail) == Numbers{-1, 0});
  CHECK(carry(channel, kOtherRail).empty());
  channel.push(numbered(0), kNowMs + 1);
  CHECK(channel.phase(kNowMs + kPatienceMs - 1, kPatienceMs) == waiting);
  CHECK(channel.phase(kNowMs + kPatienceMs, kPatienceMs) == overdue);
  CHECK(channel.waiting_since_ms(kNowMs + 1) == kNowMs - kPatienceMs);
}

TEST_CASE("On a trusted fabric a channel keeps order, and neither repeats nor acknowledges") {
  Channel channel = in(quiet, true);
  channel.push(numbered(0), 0);
  CHECK(channel.phase(kNowMs, kPatienceMs) == waiting);
  CHECK(channel.waiting_since_ms(kNowMs) == kNowMs);
  CHECK(carry(channel, kRail) == Numbers{-1});
  CHECK(channel.phase(kNowMs, kPatienceMs) == quiet);

  CHECK(receive(channel, 0).empty());
  CHECK(receive(channel, -1) == Numbers{-1, 0});
  CHECK_FALSE(channel.take_debt_of_acknowledgement());
}

TEST_CASE_METHOD(Seeded, "Messages arrive once and in order over rails that lose and repeat them") {
  CAPTURE(seed_);
  constexpr uint32_t kMessages = 120;
  static_assert(wire::kFirstSequence + kMessages < kMessages, "the numbers must wrap");
  std::vector<uint32_t> all(kMessages);
  std::iota(all.begin(), all.end(), 0);

  for (int round = 0; round < 30; ++round) {
    Channel sender(false), receiver(false);
    std::vector<wire::Message> in_flight;
    std::vector<uint32_t> delivered, acknowledgements{receiver.expected()};
    uint32_t pushed = 0;
    for (int step = 0; pushed < kMessages || sender.phase(0, 1) != quiet; ++step) {
      EXPECT(step < 100'000);
      const uint64_t action = below(32);
      if (action < 4) {
        if (pushed < kMessages)
          sender.push(wire::Message::of(wire::Reject{wire::CommId(pushed++)}), 0);
      } else if (action < 14) {
        if (const auto* message = sender.next(RailId(below(2)))) in_flight.push_back(*message);
      } else if (action < 28 && !in_flight.empty()) {
        std::swap(in_flight[below(in_flight.size())], in_flight.back());
        if (below(4) != 0)
          receiver.receive(in_flight.back(), [&](const wire::Message& message) {
            delivered.push_back(message.as<wire::Reject>().comm);
          });
        if (below(4) != 0) in_flight.pop_back();
        acknowledgements.push_back(receiver.expected());
      } else if (action == 31) {
        sender.repeat(RailSet::first(2), 0);
      } else {
        sender.acknowledge(acknowledgements.rbegin()[any_size(8) % acknowledgements.size()], 0);
      }
    }
    for (const auto& late : in_flight)
      receiver.receive(late, [](const auto&) { FAIL("a repeat"); });
    REQUIRE(delivered == all);
  }
}

}  // namespace
}  // namespace weft::control::channel_test
