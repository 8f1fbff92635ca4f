// marks_test.sh runs these, and then reads their record.
#include "tests/support/marks.h"

#include <csignal>
#include <thread>

#include "tests/support/catch.h"
#include "tests/support/process.h"
#include "weft/base/mark.h"

namespace weft::test {

TEST_CASE("Marks are counted on every thread", "[marks]") {
  {
    std::vector<std::jthread> threads(4);
    for (std::jthread& thread : threads) {
      thread = std::jthread([] {
        for (int i = 0; i < 10'000; ++i) mark("on-many-threads");
      });
    }
  }
  CHECK(times_reached("on-many-threads") == 40'000);
  CHECK(times_reached("on-many") == 0);
}

TEST_CASE("Each process counts its own marks, and records them at once", "[marks]") {
  const auto mark_and_die = [] {
    mark("before-a-kill");
    std::raise(SIGKILL);
  };
  isolated({}, mark_and_die, SIGKILL);
  CHECK(times_reached("before-a-kill") == 0);
}

}  // namespace weft::test
