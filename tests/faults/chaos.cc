// Faults of rails, endpoints and peers, mixed at random with comms that begin and end.
#include <rdma/fi_errno.h>

#include <map>
#include <set>

#include "tests/faults/cluster.h"
#include "tests/support/catch.h"

namespace weft::test {
namespace {

constexpr int kFirstFreeDevice = 2;  // the contexts that all tests share have the others

// A rail that `rank` cannot count on towards `other`. Towards itself, it cannot flush.
struct Damage {
  int rail, rank, other;

  bool spoils(int a, int b) const {
    return (rank == a || rank == b) && (other == kAll || other == a || other == b);
  }
};

struct Flapping {
  Damage damage;
  WeftSimFault how;
  int period;  // in steps
};

const char* manner(WeftSimFault how) { return how == WEFT_SIM_SILENT ? " silently" : ""; }

// One seed of the chaos test.
class Chaos {
 public:
  explicit Chaos(uint64_t seed) : random_(seed), job_(choose_devices()) {
    // Most runs leave a rail whole between any two ranks, and must then lose nothing to the rails.
    ruthless_ = pick(8) == 0 || !failover();
    job_.pace.polls = 12;
    job_.after_step = [this] { act(); };
    for (int from = 0; from < job_.size(); ++from) {
      for (int to = 0; to < job_.size(); ++to) {
        if (from == to || (to != (from + 1) % job_.size() && pick(3) != 0)) continue;
        add_flow(from, to, open_link(job_.site(from), job_.site(to)));
      }
    }
  }

  void run() {
    for (int events = 1 + pick(8); events > 0; --events) {
      if (pick(5) == 0) pass_time();
      for (Flow& flow : job_.flows()) {
        if (finished(flow) && !ending_.contains(&flow) && pick(3) != 0) add_round(flow);
      }
      job_.spin(pick(1 << pick(6)));
      happen();
    }
    job_.settle();
    for (const Flow& flow : job_.flows()) {
      if (finished(flow) || excused_ || lost_.contains(flow.from) || lost_.contains(flow.to))
        continue;
      fail(format("the stream from %d to %d was lost", flow.from, flow.to));
    }
    if (!job_.memory_stays_untouched()) fail("a buffer was written to after its release");
  }

  const std::string& story() const { return story_; }

 private:
  int pick(int choices) { return static_cast<int>(random_() % choices); }
  WeftSimFault pick_manner() { return pick(3) == 0 ? WEFT_SIM_SILENT : WEFT_SIM_ERRORS; }
  int pick_other(int rank) { return (rank + 1 + pick(job_.size() - 1)) % job_.size(); }

  // Ranks share a device's NICs, or have their own.
  std::vector<int> choose_devices() {
    std::vector<int> devices(3 + pick(2));
    if (!failover()) return devices;
    const int stride = pick(4) == 0 ? 0 : 1;
    for (int rank = 0; rank < std::ssize(devices); ++rank) {
      devices[rank] = kFirstFreeDevice + rank * stride;
    }
    return devices;
  }

  void add_flow(int from, int to, Link link) {
    const Style style{.seed = random_() % 100'000, .window = size_t{1} + pick(8)};
    const Plan plan = random_plan(style.seed, 1 + pick(24), 30 * kKiB);
    job_.flows().emplace_back(from, to, std::move(link), plan, style);
  }

  void pass_time() {
    const int tenths = pick(pick(3) == 0 ? 45 : 12);
    story_ += format(" %d ms pass;", tenths * 100);
    seconds_until([&] { return job_.step(), false; }, tenths / 10.0, job_.pace);
  }

  void happen() {
    const int rank = pick(job_.size());
    const int rail = pick(kRails);
    if (job_.gone(rank)) return;
    switch (pick(failover() ? 20 : 8)) {
      case 0: return lose(rank, true);
      case 1: return lose(rank, false);
      case 2: return end_comm();
      case 3: return wind_down(rank);
      case 4: return connect(rank, pick_other(rank));
      case 5:
      case 8:
      case 9: return restore(rail);
      case 10:
      case 11: return cut({rail, rank, rank});
      case 12:
      case 13: return flap({rail, rank, pick(2) == 0 ? kAll : pick(job_.size())});
      case 14:
      case 15: return break_endpoint(rank, rail);
      case 16: return refuse_endpoints(rank, rail);
      default: return cut({rail, rank, pick(2) == 0 ? kAll : pick_other(rank)});
    }
  }

  // Whether the damage may be done.
  bool admit(const Damage& damage) {
    damages_.push_back(damage);
    for (int a = 0; a < job_.size(); ++a) {
      for (int b = 0; b < a; ++b) {
        std::set<int> spoilt;
        for (const Damage& old : damages_) {
          if (old.spoils(a, b)) spoilt.insert(old.rail);
        }
        if (failover() && spoilt.size() < kRails) continue;
        if (!ruthless_) damages_.pop_back();
        excused_ |= ruthless_;
        return ruthless_;
      }
    }
    return true;
  }

  void cut(const Damage& damage) {
    const WeftSimFault how = pick_manner();
    const bool all_rails = ruthless_ && pick(4) == 0;
    for (int rail = 0; rail < kRails; ++rail) {
      if ((rail != damage.rail && !all_rails) || !admit({rail, damage.rank, damage.other}))
        continue;
      story_ += format(" rail %d fails between %d and %d%s;", rail, damage.rank, damage.other,
                       manner(how));
      job_.fail_path(damage.rank, rail, damage.other, how);
    }
  }

  void flap(const Damage& damage) {
    if (!admit(damage)) return;
    const Flapping& flapping =
        flapping_.emplace_back(Flapping{damage, pick_manner(), 2 << pick(7)});
    story_ += format(" rail %d flaps between %d and %d%s, every %d steps;", damage.rail,
                     damage.rank, damage.other, manner(flapping.how), flapping.period);
  }

  void break_endpoint(int rank, int rail) {
    if (!admit({rail, rank, kAll})) return;
    const int nth = pick(3);
    const WeftSimFault how = pick_manner();
    story_ += format(" endpoint %d of %d on rail %d fails%s;", nth, rank, rail, manner(how));
    SIM(kill_endpoint)(job_.nic(rank, rail), rank, nth, how);
  }

  // With a fault that makes it open some.
  void refuse_endpoints(int rank, int rail) {
    if (!admit({rail, rank, kAll})) return;
    const int count = 1 << pick(5);
    story_ += format(" %d cannot open %d endpoints on rail %d;", rank, count, rail);
    SIM(fail_endpoints)(job_.nic(rank, rail), rank, count, FI_ENOMEM);
    SIM(kill_endpoint)(job_.nic(rank, rail), rank, 0, WEFT_SIM_ERRORS);
  }

  void restore(int rail) {
    if (!damages_.empty() && pick(2) == 0) rail = damages_.front().rail;
    story_ += format(" rail %d returns;", rail);
    for (int rank = 0; rank < job_.size(); ++rank) {
      SIM(restore_rail)(job_.nic(rank, rail), kAll, kAll);
    }
    SIM(fail_endpoints)(kAll, kAll, 0, 0);
    std::erase_if(damages_, [&](const Damage& damage) { return damage.rail == rail; });
    std::erase_if(flapping_, [&](const Flapping& one) { return one.damage.rail == rail; });
  }

  void lose(int rank, bool dies) {
    story_ += format(dies ? " %d dies;" : " %d aborts;", rank);
    dies ? job_.kill(rank) : job_.abort(rank);
    lost_.insert(rank);
  }

  // Each end closes as soon as it has finished.
  void end_comm() {
    const int index = pick(static_cast<int>(job_.flows().size()));
    const Flow& flow = *std::next(job_.flows().begin(), index);
    story_ += format(" a comm from %d to %d is to end;", flow.from, flow.to);
    ending_.insert(&flow);
  }

  // All its comms end, and then its communicator.
  void wind_down(int rank) {
    story_ += format(" %d is to end;", rank);
    leaving_.insert(rank);
    for (const Flow& flow : job_.flows()) {
      if (flow.from == rank || flow.to == rank) ending_.insert(&flow);
    }
  }

  void connect(int from, int to) {
    if (excused_ || job_.gone(to) || leaving_.contains(from) || leaving_.contains(to)) return;
    story_ += format(" %d connects to %d;", from, to);
    Attempt accepting(job_.site(to));
    Attempt connecting(job_.site(from), accepting.handle());
    job_.run_until([&] {
      const bool connected = connecting.poll();
      check(connecting.status(), "connect");
      return accepting.poll() && connected;
    });
    add_flow(from, to, join(connecting, accepting));
  }

  // What goes on by itself, after each step.
  void act() {
    ++steps_;
    for (const auto& [damage, how, period] : flapping_) {
      if (steps_ % period == 0) job_.fail_path(damage.rank, damage.rail, damage.other, how);
      if (steps_ % period != period / 2) continue;
      SIM(restore_rail)(job_.nic(damage.rank, damage.rail), damage.rank, damage.other);
    }
    if (ending_.empty()) return;
    std::vector<bool> has_comms(job_.size());
    const auto close_if_done = [&](const Flow& flow, int rank, End& end, Comm& comm) {
      if (job_.gone(rank) || comm.raw() == nullptr) return;
      if (end.done() && ending_.contains(&flow)) return close_end(end, comm);
      has_comms[rank] = true;
    };
    for (Flow& flow : job_.flows()) {
      close_if_done(flow, flow.from, flow.stream.sender, flow.link.send);
      close_if_done(flow, flow.to, flow.stream.receiver, flow.link.receive);
    }
    for (const int rank : leaving_) {
      if (job_.gone(rank) || has_comms[rank]) continue;
      story_ += format(" %d ends;", rank);
      job_.abort(rank);
    }
  }

  std::mt19937_64 random_;
  Cluster job_;
  bool ruthless_ = false;
  bool excused_ = false;  // streams between live ranks may fail, though never hang
  int steps_ = 0;
  std::vector<Damage> damages_;
  std::vector<Flapping> flapping_;
  std::set<const Flow*> ending_;
  std::set<int> leaving_;  // ranks
  std::set<int> lost_;
  std::string story_;
};

// Returns what runs one seed.
auto prepare_chaos() {
  Job(2).add(0, 1, {{1}}, {}).stream.run();
  return [baseline = live_objects_at_rest()](uint64_t seed) {
    const SimSetting refusals("REFUSE", std::to_string(seed % 3 * 15));
    const SimSetting delay("DELAY", std::to_string(4 << seed % 5));
    {
      Chaos chaos(seed);
      try {
        chaos.run();
      } catch (const std::exception& error) {
        fail(format("%s\nafter:%s", error.what(), chaos.story().c_str()));
      }
    }
    if (live_objects() != baseline) fail(live_objects() + " are left, not " + baseline);
  };
}

}  // namespace

TEST_CASE("No mix of faults gives a wrong byte, a hang or a late write", "[chaos]") {
  const SimSetting nics("NICS", failover() ? "32" : "4");
  CHECK(for_each_seed(200, prepare_chaos()) > 0);
}

TEST_CASE("Some rare mixes of faults end well", "[chaos][failover]") {
  const SimSetting nics("NICS", "32");
  const auto run = prepare_chaos();
  const std::map<uint64_t, const char*> mixes{
      {39019, "a session is given up late, and its ticks are long"},
      {50430, "the last carrier has pings in flight whenever a repeat is due"}};
  for (const auto& mix : mixes) {
    INFO("seed " << mix.first << ": " << mix.second);
    CHECK_NOTHROW(run(mix.first));
  }
}

}  // namespace weft::test
