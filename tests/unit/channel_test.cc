#include "weft/control/channel.h"

#include <numeric>

#include "tests/unit/seeded.h"

namespace weft::control {
namespace {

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
    for (int step = 0; pushed < kMessages || sender.phase(0, 1) != Channel::Phase::quiet; ++step) {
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
}  // namespace weft::control
