// Streams between pairs of hosts over one rail at a time, to find the slow or unreachable ones.
#include <algorithm>
#include <cstdio>
#include <map>

#include "cli/bench/results.h"
#include "weft/base/text.h"

namespace weft::bench {
namespace {

using State = Cell::State;

// A round-robin tournament. With an odd number of hosts, each sits out one round, as its own
// partner.
int rounds_for(int hosts) { return hosts - 1 + hosts % 2; }

int partner_of(int host, int round, int hosts) {
  const int circle = rounds_for(hosts);
  if (host == circle) return round * (circle + 1) / 2 % circle;
  const int partner = (round - host + circle) % circle;
  return partner == host && circle < hosts ? circle : partner;
}

bool is_bad(const Cell& cell) { return cell.state > State::ok; }

// The cells of a host's row or column, if most of those tested are bad.
std::vector<Cell*> bad_line(Matrix& matrix, size_t host, bool sending) {
  std::vector<Cell*> bad;
  size_t tested = 0;
  for (size_t peer = 0; peer < matrix.cells.size(); ++peer) {
    Cell& cell = sending ? matrix.cells[host][peer] : matrix.cells[peer][host];
    tested += cell.state != State::untested;
    if (is_bad(cell)) bad.push_back(&cell);
  }
  // One bad cell cannot tell which end is at fault.
  if (bad.size() < 2 || 2 * bad.size() <= tested) bad.clear();
  return bad;
}

class Pairwise {
 public:
  Pairwise(launch::Group& group, const Plan& plan) : group_(group), plan_(plan) {
    // The first rank of each host speaks for it. On a single host, each rank stands for one.
    const bool one_host = group.local_size() == group.size();
    for (int rank = 0; rank < group.size(); ++rank) {
      const std::string name =
          one_host ? format("%s/%d", group.host(rank).c_str(), rank) : group.host(rank);
      if (std::count(survey_.hosts.begin(), survey_.hosts.end(), name)) continue;
      if (rank == group.rank()) me_ = hosts();
      ranks_.push_back(rank);
      survey_.hosts.push_back(name);
    }
    survey_.size = plan.sizes.back();
  }

  int run() {
    if (hosts() < 2) throw Error(Status::invalid_usage, "--pairwise needs at least two ranks");
    plan_matrices();
    if (group_.rank() == 0 && !plan_.json) print_preamble(plan_, group_, {description_});
    for (Matrix& matrix : survey_.matrices) fill(matrix);
    launch::show_progress(group_, "");
    judge();
    if (group_.rank() == 0) {
      plan_.json ? print_json(plan_, group_, {description_}, {}, &survey_) : print_survey(survey_);
    }
    return survey_.findings.empty() ? 0 : cli::kFailure;
  }

 private:
  int hosts() const { return static_cast<int>(ranks_.size()); }

  // One matrix for each rail that any host has, so that a host which lacks one is found out.
  void plan_matrices() {
    Session probe(group_, plan_, plan_.contenders[0], Session::OnFailure::record);
    description_ = probe.description();
    probe.quit();
    const auto all = group_.all_gather(description_.devices);

    std::map<std::pair<int, int>, std::vector<std::string>> nics;
    for (int host = 0; host < hosts(); ++host) {
      const std::vector<driver::Device>& devices = all[ranks_[host]];
      for (int device = 0; device < static_cast<int>(devices.size()); ++device) {
        if (plan_.net_device >= 0 && device != plan_.net_device) continue;
        const driver::Device& its = devices[device];
        int rail = 0;
        for (const std::string& nic : its.rails.empty() ? std::vector{its.name} : its.rails) {
          nics.try_emplace({device, rail++}, hosts(), "no such NIC").first->second[host] = nic;
        }
      }
    }
    if (nics.empty()) {
      throw Error(Status::system_error, probe.failure().empty()
                                            ? format("no host has a device %d", plan_.net_device)
                                            : probe.failure());
    }
    for (const auto& [place, names] : nics) {
      survey_.matrices.push_back(
          {place.first, place.second, names, std::vector(hosts(), std::vector<Cell>(hosts()))});
    }
  }

  void fill(Matrix& matrix) {
    Contender contender = plan_.contenders[0];
    contender.environment.push_back(format("OFI_NCCL_ONLY_RAIL=%d", matrix.rail));
    const int rounds = std::min(rounds_for(hosts()), plan_.rounds);
    std::optional<Session> session;
    for (int round = 0; round < rounds; ++round) {
      launch::show_progress(group_, format("device %d, rail %d: round %d of %d", matrix.device,
                                           matrix.rail, round + 1, rounds));
      for (const bool upward : {true, false}) {
        // Where connecting has just failed, trying the other way would only double the wait.
        std::vector<int> receivers(hosts(), -1);
        Role role{Pattern::stream, {}, false, matrix.device};
        for (int sender = 0; sender < hosts(); ++sender) {
          const int receiver = partner_of(sender, round, hosts());
          if (receiver == sender || (sender < receiver) != upward) continue;
          if (matrix.cells[receiver][sender].state == State::unreachable) {
            matrix.cells[sender][receiver] = matrix.cells[receiver][sender];
            continue;
          }
          receivers[sender] = receiver;
          if (me_ == sender || me_ == receiver)
            role = {
                Pattern::stream, {ranks_[sender + receiver - me_]}, me_ == sender, matrix.device};
        }
        if (!session || !session->failure().empty())
          session.emplace(group_, plan_, contender, Session::OnFailure::record);
        stream(*session, role, receivers, matrix);
      }
    }
    session->quit();
  }

  // All pairs run at once, each with a count that suits its own pace. The fastest of some laps
  // counts, so that a moment in which a host was busy does not pass for a slow rail.
  void stream(Session& session, const Role& role, const std::vector<int>& receivers,
              Matrix& matrix) {
    constexpr uint64_t kTrial = 2;
    constexpr int kLaps = 3;
    session.open(role);
    std::vector<Sample> total = session.measure(survey_.size, kTrial);
    const int leader = role.leads || role.peers.empty() ? group_.rank() : role.peers[0];
    double pace = total[leader].rate();
    std::vector<double> fastest(total.size());
    for (int lap = 0; lap < kLaps; ++lap) {
      const uint64_t count =
          plan_.iterations > 0
              ? plan_.iterations
              : std::max(kTrial, static_cast<uint64_t>(pace * plan_.seconds / kLaps));
      const std::vector<Sample> samples = session.measure(survey_.size, count);
      for (size_t rank = 0; rank < samples.size(); ++rank) {
        total[rank].add_serial(samples[rank]);
        fastest[rank] = std::max(fastest[rank], samples[rank].rate());
      }
      pace = fastest[leader];
    }
    session.close();
    const std::vector<std::string> failures = group_.all_gather(session.failure());

    for (int sender = 0; sender < hosts(); ++sender) {
      if (receivers[sender] < 0) continue;
      const int from = ranks_[sender];
      const int to = ranks_[receivers[sender]];
      const Sample& received = total[to];
      Cell& cell = matrix.cells[sender][receivers[sender]];
      if (!failures[from].empty() || !failures[to].empty()) {
        const int witness =
            failures[from].empty() || failures[from] == kPeerDidNotListen ? to : from;
        cell = {State::unreachable, 0, group_.host(witness) + ": " + failures[witness]};
      } else {
        cell = {received.wrong_bytes ? State::wrong : State::ok,
                fastest[from] * static_cast<double>(survey_.size) * 1e-9,
                received.first_wrong.data()};
      }
    }
  }

  void judge() {
    std::vector<Cell*> working;
    std::vector<double> speeds;
    for (Matrix& matrix : survey_.matrices) {
      for (std::vector<Cell>& row : matrix.cells) {
        for (Cell& cell : row) {
          if (cell.state != State::ok) continue;
          working.push_back(&cell);
          speeds.push_back(cell.gb_s);
        }
      }
    }
    survey_.median_gb_s = quartiles_of(speeds).median;
    for (Cell* cell : working) {
      if (cell->gb_s < plan_.slow_below * survey_.median_gb_s) cell->state = State::slow;
    }
    for (Matrix& matrix : survey_.matrices) blame(matrix);
  }

  // Names the hosts that explain bad cells, and then the pairs that no host explains.
  void blame(Matrix& matrix) {
    std::vector<const Cell*> explained;
    for (int host = 0; host < hosts(); ++host) {
      std::vector<Cell*> bad = bad_line(matrix, host, true);
      const std::vector<Cell*> incoming = bad_line(matrix, host, false);
      const char* way = bad.empty()        ? "when receiving"
                        : incoming.empty() ? "when sending"
                                           : "both ways";
      bad.insert(bad.end(), incoming.begin(), incoming.end());
      if (bad.empty()) continue;
      explained.insert(explained.end(), bad.begin(), bad.end());
      const Cell* worst = *std::max_element(
          bad.begin(), bad.end(), [](const Cell* a, const Cell* b) { return a->state < b->state; });
      add_finding(matrix, *worst, host, "", way);
    }
    for (int host = 0; host < hosts(); ++host) {
      for (int peer = 0; peer < hosts(); ++peer) {
        const Cell& cell = matrix.cells[host][peer];
        if (!is_bad(cell) || std::count(explained.begin(), explained.end(), &cell)) continue;
        add_finding(matrix, cell, host, survey_.hosts[peer], "sending to " + survey_.hosts[peer]);
      }
    }
  }

  void add_finding(const Matrix& matrix, const Cell& cell, int host, const std::string& peer,
                   const std::string& way) {
    const std::string detail =
        cell.state == State::slow
            ? format("%.3g GB/s against a median of %.3g", cell.gb_s, survey_.median_gb_s)
            : cell.error;
    survey_.findings.push_back(
        {cell.state, matrix.device, matrix.rail, survey_.hosts[host], peer,
         format("%s: %s, device %d, rail %d (%s), %s: %s", name_of(cell.state),
                survey_.hosts[host].c_str(), matrix.device, matrix.rail, matrix.nics[host].c_str(),
                way.c_str(), detail.c_str())});
  }

  launch::Group& group_;
  const Plan& plan_;
  std::vector<int> ranks_;  // of each host
  int me_ = -1;             // this rank's host, if it speaks for one
  Description description_;
  Survey survey_;
};

}  // namespace

const char* name_of(State state) {
  constexpr std::array kNames{"untested", "ok", "slow", "wrong", "unreachable"};
  return kNames.at(static_cast<size_t>(state));
}

int run_pairwise(launch::Group& group, const Plan& plan) { return Pairwise(group, plan).run(); }

}  // namespace weft::bench
