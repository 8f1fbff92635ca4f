// Kills and aborts at random moments of a deep stream. They aim at a real provider's error paths,
// so they run in real time, and each rank is a process whose crash or hang the test can report.
#include <unistd.h>

#include <cinttypes>
#include <optional>
#include <utility>

#include "tests/support/catch.h"
#include "tests/support/peer.h"
#include "tests/support/simulator.h"
#include "tests/support/stream.h"

namespace weft::test {
namespace {

constexpr size_t kDepth = 8;
constexpr uint64_t kEndless = 1'000'000'000;
constexpr double kLingerS = 1;

// What the survivor does. In each case it then polls for a second.
enum class Reaction {
  waits,       // for its error, and closes its comm last
  stays_busy,  // the same, with another stream on its communicator
  closes,      // at its first error, with more of them unread
  aborts_too,  // with successes and errors unread, having dozed through the victim's fate
};

struct Story {
  uint64_t seed;
  bool sender_goes;
  bool aborts;                  // or else it is killed
  std::array<size_t, 7> sizes;  // in turn
  uint64_t messages;            // that one rank finishes
  bool survivor_counts;         // which rank: its last acknowledgement is then still on its way
  useconds_t delay_us;          // from then to the victim's fate
  Reaction reaction;
  bool aborter_stays;  // its process outlives its communicator by a while

  Plan plan() const {
    Plan made;
    for (const size_t bytes : sizes) made.push_back({bytes});
    return made;
  }

  std::string describe() const {
    return format("seed %" PRIu64 ": the %s %s after %" PRIu64 " messages, the first of %zu bytes",
                  seed, sender_goes ? "sender" : "receiver", aborts ? "aborts" : "is killed",
                  messages, sizes[0]);
  }
};

// Twenty seeds in a row give each fate to each end, with each kind of size.
Story random_story(uint64_t seed) {
  std::mt19937_64 random(seed);
  Story story{};
  story.seed = seed;
  story.sender_goes = seed % 2 == 0;
  story.aborts = seed / 2 % 2 == 0;
  // Each of EFA's protocols has an error path of its own.
  const size_t largest = size_t{4096} << random() % 9;
  const size_t sizes[] = {1 + random() % 200,     48 * kKiB, 2'000'000,
                          1 + random() % largest, 8 * kKiB,  128 * kKiB};
  for (size_t& bytes : story.sizes)
    bytes = sizes[seed % 5 < 4 ? seed % 5 : random() % std::size(sizes)];
  story.messages = random() % 8 == 0 ? 0 : 1 + random() % (2 * kDepth);
  story.survivor_counts = random() % 2 == 0;
  const uint64_t longest_us = 100 << random() % 8;
  story.delay_us = random() % longest_us;
  story.reaction = static_cast<Reaction>(random() % 4);
  story.aborter_stays = random() % 2 == 0;
  return story;
}

// Sleeps between polls, so that many of these tests can share a few cores.
void gently_until(const char* what, useconds_t pause_us, const std::function<bool()>& ready) {
  for (const Stopwatch watch; !ready(); usleep(pause_us)) {
    if (watch.seconds() > patience_s()) fail(format("hung waiting for %s", what));
  }
}

// One rank's communicator. Its members go in the order of NCCL's teardown.
class Communicator {
 public:
  Communicator(const Story& story, bool sends)
      : story_(story),
        comm_(meet(site_, parent(), sends)),
        end_(make_end(
            comm_, story.plan(),
            {.seed = story.seed, .rounds = kEndless, .window = kDepth, .arena_limit = 20 * kMiB})) {
  }

  void stream_until_fate() {
    start();
    gently_until("its fate", 200, [&] {
      step();
      check(end_->status(), "a request");
      return parent().readable();
    });
  }

  void abort() {
    close();
    context_.reset();
    if (story_.aborter_stays) usleep(300'000);
    if (!end_->memory_is_untouched()) fail("a buffer was written to after the abort");
  }

  void survive() {
    // A late error for the lost peer must not be charged to whatever has taken its place.
    std::optional<Link> link;
    std::optional<Stream> bystander;
    if (story_.reaction == Reaction::stays_busy) {
      link.emplace(open_link(site_, site_));
      bystander.emplace(*link, Plan{{100}, {20 * kKiB}}, Style{.window = kDepth});
    }
    Attempt listener(site_);  // a failed comm's calls need not poll the provider, but accept must
    start();
    gently_until("an error", 300, [&] {
      step();
      return end_->failed() || parent().readable();
    });
    if (story_.reaction == Reaction::aborts_too) {
      usleep(40'000);
      listener.poll();
    }
    const bool hasty = story_.reaction >= Reaction::closes;
    if (hasty) close();

    const Stopwatch watch;
    gently_until("a second", 3000, [&] {
      listener.poll();
      if (bystander) keep_busy(*bystander);
      return watch.seconds() >= kLingerS;
    });
    if (bystander) bystander->run();

    if (!hasty) close();
    for (int i = 0; i < 10; ++i, usleep(2000)) listener.poll();
    if (!end_->memory_is_untouched()) fail("a buffer was written to after deregMr");
  }

 private:
  static void start() {
    parent().write(true);
    parent().read<bool>();
  }

  void step() {
    end_->step();
    if (end_->completed() >= story_.messages && !std::exchange(reported_, true))
      parent().write(true);
  }

  void close() {
    check(end_->release(), "deregMr");
    check(comm_.close(), "close");
  }

  static void keep_busy(Stream& stream) {
    const bool drained = stream.sender.done() && stream.receiver.done();
    for (End* end : std::initializer_list<End*>{&stream.sender, &stream.receiver}) {
      if (drained) end->add_rounds(2);
      end->step();
      check(end->status(), "a bystander's request");
    }
  }

  const Story& story_;
  std::optional<Context> context_{std::in_place};
  Site site_{*context_, 0};
  Comm comm_;
  std::unique_ptr<End> end_;
  bool reported_ = false;
};

void be_victim() {
  const auto story = parent().read<Story>();
  Communicator communicator(story, story.sender_goes);
  communicator.stream_until_fate();
  communicator.abort();
}

void be_survivor() {
  const auto story = parent().read<Story>();
  Communicator(story, !story.sender_goes).survive();
}

// Returns what went wrong, if anything.
std::string play(const Story& story) {
  Child victim(be_victim), survivor(be_survivor);
  for (const Child* rank : {&victim, &survivor}) rank->channel().write(story);
  const Child& sender = story.sender_goes ? victim : survivor;
  const Child& receiver = story.sender_goes ? survivor : victim;
  sender.channel().write(receiver.channel().read<Handle>());
  for (const Child* rank : {&victim, &survivor}) rank->channel().read<bool>();
  for (const Child* rank : {&victim, &survivor}) rank->channel().write(true);

  (story.survivor_counts ? survivor : victim).channel().read<bool>();
  if (story.reaction == Reaction::aborts_too) survivor.channel().write(true);
  usleep(story.delay_us);
  std::string report;
  if (story.aborts) {
    victim.channel().write(true);
    if (const std::string trouble = victim.trouble(); !trouble.empty()) {
      report += "the rank that aborted: " + trouble;
    }
  } else {
    victim.kill();
  }
  if (const std::string trouble = survivor.trouble(); !trouble.empty()) {
    report += "the survivor: " + trouble;
  }
  return report;
}

}  // namespace

TEST_CASE("A kill or an abort at any moment gives no crash, hang or wrong byte", "[kills]") {
  const uint64_t seeds = for_each_seed(5, [](uint64_t seed) {
    const Story story = random_story(seed);
    const std::string report = play(story);
    if (!report.empty()) FAIL_CHECK(story.describe() << "\n" << report);
  });
  CHECK(seeds > 0);
}

}  // namespace weft::test
