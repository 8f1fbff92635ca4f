#include "weft/control/backoff.h"

#include "tests/unit/seeded.h"

namespace weft::control {
namespace {

using Suspect = Backoff::Suspect;

constexpr Suspect kNic = Backoff::kOwnNic, kPeer{1}, kOther{3}, kBystander{5};

uint64_t held_for_ms(const Backoff& backoff, Suspect peer, uint64_t now_ms) {
  uint64_t wait_ms = 0;
  while (wait_ms < 1'000'000 && backoff.holds_back(peer, now_ms + wait_ms)) wait_ms += 100;
  return wait_ms;
}

TEST_CASE("The wait doubles up to a minute, and a minute without a failure ends that") {
  Backoff backoff;
  uint64_t now_ms = 0;
  CHECK_FALSE(backoff.holds_back(kPeer, now_ms));
  for (const uint64_t wait_s : {1, 2, 4, 8, 16, 32, 60, 60}) {
    backoff.failed(kPeer, now_ms);
    CHECK(held_for_ms(backoff, kPeer, now_ms) == wait_s * 1000);
    now_ms += wait_s * 1000 + 59'999;
  }
  backoff.failed(kPeer, ++now_ms);
  CHECK(held_for_ms(backoff, kPeer, now_ms) == 1000);
}

TEST_CASE("Back-off spreads from one suspect to the whole NIC") {
  struct Row {
    Suspect first, second;
    uint64_t later_ms;
    uint64_t second_waits_ms, bystander_waits_ms;
  };
  for (const Row& row : {
           Row{kPeer, kPeer, 400, 600, 0},  // one fault, seen by two sessions
           Row{kPeer, kPeer, 1000, 2000, 0},
           Row{kPeer, kOther, 400, 600, 600},
           Row{kPeer, kOther, 1000, 2000, 2000},
           Row{kPeer, kOther, 61'000, 1000, 0},
           Row{kPeer, kNic, 400, 600, 600},
           Row{kPeer, kNic, 61'000, 1000, 1000},
           Row{kNic, kPeer, 400, 600, 600},
           Row{kNic, kPeer, 1000, 2000, 2000},
           Row{kNic, kPeer, 61'000, 1000, 0},
       }) {
    CAPTURE(row.first, row.second, row.later_ms);
    Backoff backoff;
    backoff.failed(row.first, 0);
    CHECK(backoff.holds_back(kBystander, 0) == (row.first == kNic));
    backoff.failed(row.second, row.later_ms);
    CHECK(held_for_ms(backoff, row.second, row.later_ms) == row.second_waits_ms);
    CHECK(held_for_ms(backoff, kBystander, row.later_ms) == row.bystander_waits_ms);
  }
}

TEST_CASE_METHOD(Seeded, "120 flaps in 120 s cost at most 10 tries, however many peers see them") {
  CAPTURE(seed_);
  for (int round = 0; round < 100; ++round) {
    Backoff backoff;
    std::vector<Suspect> in_use;
    const uint64_t peers = 1 + any_size(6), start_ms = any_size(40);
    int tries = 0;
    for (uint64_t flap = 0; flap < 120; ++flap) {
      uint64_t now_ms = start_ms + flap * 1000 + below(100);
      in_use.clear();
      for (uint64_t peer = 1; peer <= peers; ++peer)
        if (!backoff.holds_back(Suspect(peer), now_ms)) in_use.emplace_back(peer);
      for (const Suspect peer : in_use) backoff.failed(peer, now_ms += below(5));
      tries += in_use.empty() ? 0 : 1;
    }
    EXPECT(tries >= 5 && tries <= 10);
  }
}

}  // namespace
}  // namespace weft::control
