// Nothing grows with use. WEFT_TEST_SOAK=full runs the long version.
#include "tests/faults/flat.h"
#include "tests/faults/time.h"
#include "tests/support/catch.h"
#include "tests/support/probes.h"
#include "tests/support/process.h"
#include "tests/support/simulator.h"
#include "tests/support/stream.h"

namespace weft::test {
namespace {

uint64_t soak_length(uint64_t brief, uint64_t full) {
  return variable("WEFT_TEST_SOAK") == "full" ? full : brief;
}

void use_briefly(const Link& link) { Stream(link, {{100}, {10 * kKiB}}).run(); }

}  // namespace

TEST_CASE("Messages leave nothing behind", "[soak]") {
  Plan plan;
  for (size_t i = 0; i < 1000; ++i) plan.push_back({i % 500 == 0 ? 300 * kKiB : i % 200});
  const Link link = open_link();
  Stream stream(link, plan, {.window = 8});
  check_flat(soak_length(40, 10'000), [&] {
    stream.run();
    stream.sender.add_rounds(1);
    stream.receiver.add_rounds(1);
  });
}

TEST_CASE("Connections leave nothing behind", "[soak]") {
  const Link keeps_endpoints_open = open_link();
  check_flat(soak_length(1000, 10'000), [] { use_briefly(open_link()); });
}

TEST_CASE("Peers that come and go leave no addresses behind", "[soak]") {
  const Link keeps_endpoints_open = open_link(here(), here());
  const auto visit = [] {
    Context visitor;
    const Link out = open_link(here(), {visitor, 1});
    const Link in = open_link({visitor, 1}, here());
    use_briefly(out);
    use_briefly(in);
  };
  // A visitor's last message can be lost with its endpoint. The probe after 10 s then finds out.
  Attempt polling(here());
  const auto rest = [&] { seconds_until([&] { return polling.poll(); }, 15, kWithKernel); };
  // Each visit opens endpoints, which real providers do slowly.
  check_flat(simulated() ? soak_length(200, 10'000) : soak_length(5, 500), visit, rest);
}

TEST_CASE("Loading, init and finalize leave nothing behind", "[soak]") {
  isolated({}, [] {
    check_flat(soak_length(10, 100), [] {
      Context context;
      use_briefly(open_link({context, 0}, {context, 1}));
    });
  });
}

}  // namespace weft::test
