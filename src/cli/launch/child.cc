#include "cli/launch/child.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "weft/base/text.h"

namespace weft::launch {

struct Vitals {
  std::array<Pulse, kMaxThreads> pulses;
  char step[1024] = "starting";  // these two are read only after the end
  bool finished = false;
};

namespace {

// The first byte of a message from the child.
constexpr char kValue = 'V';
constexpr char kError = 'E';

[[noreturn]] void throw_errno(const char* attempt) {
  throw Error(Status::system_error, format("cannot %s: %s", attempt, strerror(errno)));
}

std::shared_ptr<Vitals> share_vitals() {
  void* shared =
      mmap(nullptr, sizeof(Vitals), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (shared == MAP_FAILED) throw_errno("map shared memory");
  return {new (shared) Vitals, [](Vitals* vitals) { munmap(vitals, sizeof(Vitals)); }};
}

bool ends_within(pid_t child, double timeout_s, int& status) {
  for (const double deadline_s = now_s() + timeout_s; waitpid(child, &status, WNOHANG) == 0;) {
    if (now_s() >= deadline_s) return false;
    wait_for_input({}, 0.002);
  }
  return true;
}

}  // namespace

pid_t fork_child(const std::function<int()>& body) {
  fflush(nullptr);
  signal(SIGCHLD, SIG_DFL);  // if it were inherited as ignored, the exit status would be lost
  const pid_t parent = getpid();
  const pid_t child = fork();
  if (child < 0) throw_errno("fork");
  if (child > 0) return child;

  int status = EXIT_FAILURE;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  try {
    if (getppid() == parent) status = body();
  } catch (const std::exception& error) {
    fprintf(stderr, "weft: %s\n", error.what());
  }
  exit(status);  // not _exit: a plugin tidies up in its destructors
}

int reap(pid_t child, double timeout_s) {
  int status = SIGKILL;
  if (ends_within(child, timeout_s, status)) return status;
  kill(child, SIGKILL);
  ends_within(child, 2, status);  // one that is stuck in a driver outlasts this, and is left behind
  return status;
}

Pulse& Parent::pulse(int thread) { return vitals_.pulses.at(thread); }

void Parent::step(const std::string& doing) {
  snprintf(vitals_.step, sizeof vitals_.step, "%s", doing.c_str());
  pulse().beat();
}

void Parent::fail(const std::string& error) {
  send(true, error);
  _exit(EXIT_FAILURE);
}

// The parent reads late only while it waits for other ranks, and it takes the child with it.
void Parent::send(bool is_error, const std::string& bytes) {
  const std::lock_guard lock(sending_);
  channel_.send((is_error ? kError : kValue) + bytes, 86400);
}

std::string Parent::receive() {
  for (;; wait_for_input({channel_.fd()}, 60)) {
    if (std::optional<std::string> message = channel_.receive()) return *message;
    if (channel_.closed()) _exit(EXIT_FAILURE);
  }
}

Child::Child(Group& group, const Body& body, Reader reader)
    : group_(group), reader_(std::move(reader)), vitals_(share_vitals()) {
  Channel childs_channel, childs_output;
  std::tie(channel_, childs_channel) = Channel::make_pair();
  if (int ends[2]; reader_) {
    if (pipe2(ends, O_CLOEXEC) != 0) throw_errno("make a pipe");
    fcntl(ends[0], F_SETFL, O_NONBLOCK);
    output_ = Channel(ends[0]);
    childs_output = Channel(ends[1]);
  }
  pid_ = fork_child([&] {
    if (reader_) dup2(childs_output.fd(), STDERR_FILENO);
    dup2(STDERR_FILENO, STDOUT_FILENO);  // a library's chatter must not spoil the report
    Parent parent(childs_channel, *vitals_);
    try {
      body(parent);
    } catch (const std::exception& error) {
      parent.send(true, error.what());
    }
    parent.step("exiting");
    vitals_->finished = true;
    return 0;
  });
}

Child::~Child() {
  if (pid_ != 0) reap(pid_, 0);
}

std::optional<std::string> Child::receive(double timeout_s) {
  uint64_t beats_seen = 0;
  for (double moved_at_s = now_s();;) {
    group_.keep_alive();
    // First, so that its last words are read below.
    if (pid_ != 0 && ends_within(pid_, 0, ending_.status)) pid_ = 0;
    const std::optional<std::string> message = channel_.receive();
    read_output();
    if (message && message->starts_with(kValue)) return message->substr(1);
    if (message) ending_.error = message->substr(1);
    if (message) continue;
    if (pid_ == 0) return std::nullopt;

    uint64_t beats = 0;
    for (const Pulse& pulse : vitals_->pulses) beats += pulse.beats;
    if (std::exchange(beats_seen, beats) != beats) moved_at_s = now_s();
    if (now_s() - moved_at_s > timeout_s) {
      ending_.hung = true;
      ending_.status = reap(std::exchange(pid_, 0), 0);
    } else if (channel_.closed()) {
      wait_for_input({output_.fd()}, 0.002);
    } else {
      wait_for_input({channel_.fd(), output_.fd()}, 0.25);
    }
  }
}

const Ending& Child::finish(double timeout_s) {
  while (receive(timeout_s)) {
  }
  ending_.clean = vitals_->finished && ending_.status == 0 && !ending_.hung;
  ending_.step.assign(vitals_->step, strnlen(vitals_->step, sizeof vitals_->step));
  for (const Pulse& pulse : vitals_->pulses) {
    if (!pulse.awaited || pulse.peer < 0 || !ending_.awaited.empty()) continue;
    ending_.awaited = pulse.awaited.load() + (" " + group_.describe(pulse.peer));
  }
  return ending_;
}

// One read takes all that a pipe can hold, and a library that prints for ever cannot hold us here.
void Child::read_output() {
  if (output_.fd() < 0) return;
  std::string bytes(std::max(fcntl(output_.fd(), F_GETPIPE_SZ), 4096), '\0');
  const ssize_t length = read(output_.fd(), bytes.data(), bytes.size());
  if (length > 0) reader_({bytes.data(), static_cast<size_t>(length)});
  if (length == 0) output_ = Channel();
}

}  // namespace weft::launch
