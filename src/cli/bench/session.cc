#include "cli/bench/session.h"

#include <sys/mman.h>
#include <sys/wait.h>

#include <algorithm>
#include <cstring>

#include "weft/base/text.h"

namespace weft::bench {

using Step = Order::Step;

void Session::Process::Unmap::operator()(Pulses* pulses) const { munmap(pulses, sizeof(Pulses)); }

Session::Process::Process(launch::Group& group, const Plan& plan, const Contender& contender)
    : group_(group), plan_(plan) {
  void* shared =
      mmap(nullptr, sizeof(Pulses), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (shared == MAP_FAILED) throw std::bad_alloc();
  pulses_.reset(new (shared) Pulses);
  std::pair<launch::Channel, launch::Channel> ends = launch::Channel::make_pair();
  channel_ = std::move(ends.first);
  pid_ = launch::fork_child([&] { return serve(plan, contender, group, ends.second, *pulses_); });
}

Session::Process::~Process() {
  if (pid_ > 0) launch::reap(pid_, 0);
}

std::vector<std::string> Session::Process::call(const Order& order,
                                                std::vector<std::string> items) {
  items.insert(items.begin(), launch::to_bytes(order));
  channel_.send(launch::pack(items), plan_.launch.timeout_s);
  std::vector<std::string> answer = launch::unpack(await_answer(order.step));
  if (!answer.at(0).empty()) throw Error(Status::system_error, answer[0]);
  answer.erase(answer.begin());
  if (order.step == Step::quit) await_end(true);
  return answer;
}

std::string Session::Process::await_answer(Step step) {
  // Loading libraries and finding NICs can take long on a sound host, and shows no progress.
  const double patience_s = std::max(plan_.launch.timeout_s, step == Step::describe ? 30.0 : 0.0);
  uint64_t beats_seen = 0;
  double moved_at_s = launch::now_s();
  for (;;) {
    launch::wait_for_input({channel_.fd()}, 0.25);
    if (std::optional<std::string> answer = channel_.receive()) return *answer;
    if (channel_.closed()) await_end(false);
    group_.keep_alive();

    uint64_t beats = 0;
    for (const Pulse& pulse : *pulses_) beats += pulse.beats;
    if (std::exchange(beats_seen, beats) != beats) moved_at_s = launch::now_s();
    if (launch::now_s() - moved_at_s < patience_s) continue;
    const std::string stall =
        format("no progress for %g s, %s", patience_s, describe_stall(step).c_str());
    launch::reap(std::exchange(pid_, -1), 0);
    throw Error(Status::system_error, stall);
  }
}

std::string Session::Process::describe_stall(Step step) const {
  for (const Pulse& pulse : *pulses_) {
    const char* awaited = pulse.awaited;
    const int peer = pulse.peer;
    if (awaited && peer >= 0)
      return format("waiting for %s %s", awaited, group_.describe(peer).c_str());
  }
  constexpr std::array kSteps{
      "starting", "listening", "connecting or registering", "measuring", "finishing its requests",
      "closing",  "finalizing"};
  return format("inside a call to the plugin while %s", kSteps.at(static_cast<size_t>(step)));
}

void Session::Process::await_end(bool expected) {
  const int status = launch::reap(std::exchange(pid_, -1), plan_.launch.timeout_s);
  if (expected && status == 0) return;
  throw Error(Status::system_error,
              WIFSIGNALED(status)
                  ? format("the plugin's process died of signal %d (%s)", WTERMSIG(status),
                           strsignal(WTERMSIG(status)))
                  : format("the plugin's process exited with status %d", WEXITSTATUS(status)));
}

Session::Session(launch::Group& group, const Plan& plan, Contender contender, OnFailure on_failure)
    : group_(group),
      plan_(plan),
      contender_(std::move(contender)),
      on_failure_(on_failure),
      process_(group, plan, contender_) {
  const std::vector<std::string> answer = call({Step::describe});
  if (answer.empty()) return;
  description_ = {answer.at(0), answer.at(1), launch::from_bytes<int>(answer.at(2)), {}};
  for (size_t i = 3; i < answer.size(); ++i) {
    const std::vector<std::string> names = launch::unpack(answer[i]);
    description_.devices.push_back(
        {names.at(0), launch::from_bytes<int>(names.at(1)), {names.begin() + 2, names.end()}});
  }
}

std::vector<std::string> Session::call(const Order& order, std::vector<std::string> items) {
  if (!failure_.empty()) return {};
  try {
    return process_.call(order, std::move(items));
  } catch (const launch::GroupError&) {
    throw;
  } catch (const Error& error) {
    failure_ = error.what();
    if (on_failure_ == OnFailure::record) return {};
    if (plan_.contenders.size() == 1) throw;
    throw Error(error.status(), contender_.plugin + ": " + failure_);
  }
}

std::vector<std::string> Session::connect(uint64_t links_per_peer) {
  std::vector<std::string> peers;
  for (const int peer : role_.peers) peers.push_back(launch::to_bytes(peer));
  std::vector<std::string> handles =
      call({Step::listen, role_.pattern, role_.leads, role_.device, 0, links_per_peer}, peers);
  handles.resize(peers.size());

  std::vector<std::string> by_rank(group_.size());
  for (size_t i = 0; i < peers.size(); ++i) by_rank[role_.peers[i]] = handles[i];
  by_rank = group_.all_to_all(by_rank);
  for (size_t i = 0; i < peers.size(); ++i) handles[i] = by_rank[role_.peers[i]];
  return call({Step::connect}, handles);
}

void Session::open(const Role& role) {
  role_ = role;
  connect(plan_.comms);
}

std::vector<Sample> Session::measure(size_t size, uint64_t iterations) {
  const std::vector<std::string> answer =
      role_.pattern == Pattern::connect
          ? connect(iterations)
          : call({.step = Step::measure, .size = size, .count = iterations});
  std::vector<Sample> samples;
  for (const std::string& each :
       group_.all_gather(answer.empty() ? launch::to_bytes(Sample{}) : answer[0])) {
    samples.push_back(launch::from_bytes<Sample>(each));
  }
  return samples;
}

void Session::close() {
  call({Step::settle});
  group_.barrier();
  call({Step::disconnect});
}

void Session::quit() { call({Step::quit}); }

}  // namespace weft::bench
