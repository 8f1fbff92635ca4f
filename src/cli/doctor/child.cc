#include "cli/doctor/child.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstring>

#include "cli/launch/launch.h"
#include "weft/base/environment.h"
#include "weft/base/text.h"

namespace weft::cli::doctor {
namespace {

constexpr double kSendTimeoutS = 10;
constexpr size_t kMostLines = 5000;  // of each kind
constexpr size_t kLongestLine = 8192;

int run_child(launch::Channel& channel, int output, const std::function<void(Parent&)>& body) {
  dup2(output, STDOUT_FILENO);
  dup2(output, STDERR_FILENO);
  const rlimit no_core{0, 0};
  setrlimit(RLIMIT_CORE, &no_core);
  // The driver then prints each line of the plugin's log at once, so a crash loses none.
  environment::set("NCCL_DEBUG", "INFO");
  Parent parent(channel);
  try {
    body(parent);
  } catch (const std::exception& error) {
    parent.tell({"error", error.what()});
  }
  parent.step("exiting");
  parent.tell({"finished"});
  return 0;
}

}  // namespace

void Parent::tell(const Lines& message) {
  // The parent reads late only while it waits for other ranks, and it takes the child with it.
  channel_.send(launch::pack(message), 86400);
}

Lines Parent::hear() {
  for (;;) {
    if (const auto message = channel_.receive()) return launch::unpack(*message);
    if (channel_.closed()) _exit(EXIT_FAILURE);
    launch::wait_for_input({channel_.fd()}, 1);
  }
}

std::optional<std::string> PluginLog::find(std::string_view start) const {
  for (const std::string& line : infos) {
    if (line.starts_with(start)) return line.substr(start.size());
  }
  return std::nullopt;
}

Child::Child(launch::Group& group, double timeout_s, const std::function<void(Parent&)>& body)
    : group_(group), timeout_s_(timeout_s) {
  std::pair<launch::Channel, launch::Channel> ends = launch::Channel::make_pair();
  int pipe_ends[2];
  if (pipe2(pipe_ends, O_CLOEXEC) != 0) {
    throw Error(Status::system_error, format("cannot make a pipe: %s", strerror(errno)));
  }
  signal(SIGCHLD, SIG_DFL);  // if it were inherited as ignored, the exit status would be lost
  pid_ = launch::fork_child([&] { return run_child(ends.second, pipe_ends[1], body); });
  close(pipe_ends[1]);
  output_ = pipe_ends[0];
  fcntl(output_, F_SETFL, O_NONBLOCK);
  channel_ = std::move(ends.first);
}

Child::~Child() {
  if (pid_ != 0) kill_child();
  if (output_ >= 0) close(output_);
}

std::optional<Lines> Child::hear() {
  for (double deadline_s = launch::now_s() + timeout_s_;;) {
    group_.keep_alive();
    const bool ended = has_ended();  // first, so that its last words are read below
    const std::optional<std::string> packed = channel_.receive();
    read_output();
    if (packed) {
      Lines message = launch::unpack(*packed);
      deadline_s = launch::now_s() + timeout_s_;
      if (message.at(0) == "step") {
        step_ = message.at(1);
      } else if (message[0] == "finished") {
        finished_ = true;
      } else {
        return message;
      }
    } else if (ended) {
      keep_line(std::exchange(partial_line_, {}));
      return std::nullopt;
    } else if (launch::now_s() > deadline_s) {
      hung_ = true;
      kill_child();
    } else if (channel_.closed()) {
      launch::wait_for_input({output_}, 0.005);
    } else {
      launch::wait_for_input({channel_.fd(), output_}, 0.1);
    }
  }
}

void Child::tell(const Lines& message) { channel_.send(launch::pack(message), kSendTimeoutS); }

bool Child::has_ended() {
  if (pid_ != 0 && waitpid(pid_, &status_, WNOHANG) != 0) pid_ = 0;
  return pid_ == 0;
}

// A process that is stuck in a driver outlasts SIGKILL, and is left behind.
void Child::kill_child() {
  kill(pid_, SIGKILL);
  for (int i = 0; i < 100 && !has_ended(); ++i) launch::wait_for_input({}, 0.005);
  pid_ = 0;
}

// One read takes all that a pipe can hold, and a library that prints for ever cannot hold us here.
void Child::read_output() {
  if (output_ < 0) return;
  std::string bytes(std::max(fcntl(output_, F_GETPIPE_SZ), 4096), '\0');
  const ssize_t length = read(output_, bytes.data(), bytes.size());
  if (length == 0) close(std::exchange(output_, -1));
  for (ssize_t i = 0; i < length; ++i) {
    if (bytes[i] == '\n') {
      keep_line(std::exchange(partial_line_, {}));
    } else if (partial_line_.size() < kLongestLine) {
      partial_line_ += bytes[i];
    }
  }
}

// The driver's lines look like "[4021] WARN NET/OFI text".
void Child::keep_line(const std::string& line) {
  std::string_view text = line;
  Lines* lines = &log_.other;
  const size_t tag = line.find_first_not_of("[0123456789");
  if (line.starts_with('[') && tag != std::string::npos) {
    if (text.substr(tag).starts_with("] INFO ")) lines = &log_.infos;
    if (text.substr(tag).starts_with("] WARN ")) lines = &log_.warnings;
    if (lines != &log_.other) text.remove_prefix(tag + std::strlen("] INFO "));
  }
  if (text.starts_with("NET/OFI ")) text.remove_prefix(std::strlen("NET/OFI "));
  if (trim(text).empty()) return;
  if (lines->size() == kMostLines) lines->pop_back();  // keeps the first ones and the last
  lines->emplace_back(trim(text));
}

std::optional<Finding> Child::accident(const std::string& check, const std::string& subject) const {
  if (!hung_ && finished_ && status_ == 0) return std::nullopt;
  std::string what = format("ended the process with status %d", WEXITSTATUS(status_));
  std::string remedy = "Do as its last words say. A job would end in the same way.";
  if (hung_) {
    what = format("hung for %g s", timeout_s_);
    remedy =
        "Look in dmesg for a stuck NIC or GPU driver. If the host is only slow, raise --timeout.";
  } else if (WIFSIGNALED(status_)) {
    what = format("crashed with signal %d (%s)", WTERMSIG(status_), strsignal(WTERMSIG(status_)));
    remedy =
        "Check that this libfabric suits the host's drivers. FI_LOG_LEVEL=warn with "
        "--verbose shows its complaints.";
  }
  std::string message = subject + " " + what + " while " + step_;
  const Lines& last_words = log_.warnings.empty() ? log_.other : log_.warnings;
  if (!last_words.empty()) message += "; its last words: " + last_words.back();
  return Finding{check, Grade::failure, message, remedy};
}

}  // namespace weft::cli::doctor
