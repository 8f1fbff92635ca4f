#include "tests/support/process.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cctype>
#include <csignal>
#include <cstring>
#include <filesystem>

#include "tests/support/catch.h"
#include "tests/support/check.h"
#include "tests/support/simulator.h"

namespace weft::test {
namespace {

std::string name_of(const std::string& assignment) {
  return assignment.substr(0, assignment.find('='));
}

Environment changed_environment(const Environment& changes) {
  Environment result;
  for (char** entry = environ; *entry != nullptr; ++entry) result.emplace_back(*entry);
  for (const std::string& change : changes) {
    std::erase_if(result, [&](const std::string& old) { return name_of(old) == name_of(change); });
    if (change != name_of(change)) result.push_back(change);
  }
  return result;
}

std::vector<char*> pointers_to(std::vector<std::string>& words) {
  std::vector<char*> pointers;
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  return pointers;
}

// Catch2 gives commas and brackets in a filter a meaning.
std::string filter_for(const std::string& test_case) {
  std::string filter;
  for (const char c : test_case) {
    if (c == ',' || c == '[' || c == ']') filter += '\\';
    filter += c;
  }
  return filter;
}

constexpr const char* kFunctionRole = "A function of another test";

// Each process loads the executable at an address of its own.
uintptr_t landmark() { return reinterpret_cast<uintptr_t>(&parent); }

Environment with_function(Environment changes, void (*body)()) {
  const uintptr_t offset = reinterpret_cast<uintptr_t>(body) - landmark();
  changes.push_back("WEFT_TEST_FUNCTION=" + std::to_string(offset));
  return changes;
}

}  // namespace

TEST_CASE(kFunctionRole, "[.peer]") {
  const uint64_t offset = number("WEFT_TEST_FUNCTION", 0);
  REQUIRE(offset != 0);
  try {
    reinterpret_cast<void (*)()>(landmark() + offset)();
  } catch (...) {
    std::printf("%s", whole_log().c_str());
    throw;
  }
}

bool Channel::readable() const {
  pollfd wanted{fd_, POLLIN, 0};
  return poll(&wanted, 1, 0) > 0;
}

void Channel::write_bytes(const void* data, size_t size) const {
  if (send(fd_, data, size, MSG_NOSIGNAL) != static_cast<ssize_t>(size)) {
    fail("the other process has gone");
  }
}

void Channel::read_bytes(void* data, size_t size) const {
  pollfd wanted{fd_, POLLIN, 0};
  if (poll(&wanted, 1, static_cast<int>(patience_s() * 1000)) == 0) {
    fail("hung waiting for the other process");
  }
  if (recv(fd_, data, size, 0) != static_cast<ssize_t>(size)) fail("the other process has gone");
}

Child::Child(const std::string& test_case, const Environment& changes,
             std::vector<std::string> launcher) {
  int ends[2];
  output_fd_ = memfd_create("output", MFD_CLOEXEC);
  if (output_fd_ < 0 || socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0) {
    fail(format("cannot prepare a child: %s", std::strerror(errno)));
  }
  channel_ = Channel(ends[0]);

  Environment environment = changed_environment(changes);
  std::vector<std::string> command = std::move(launcher);
  command.push_back(command.empty() ? "/proc/self/exe"
                                    : std::filesystem::read_symlink("/proc/self/exe"));
  command.push_back(filter_for(test_case));
  const std::vector<char*> arguments = pointers_to(command), variables = pointers_to(environment);

  pid_ = fork();
  if (pid_ == 0) {
    const rlimit no_core{0, 0};
    setrlimit(RLIMIT_CORE, &no_core);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    dup2(ends[1], STDIN_FILENO);
    dup2(output_fd_, STDOUT_FILENO);
    dup2(output_fd_, STDERR_FILENO);
    execvpe(arguments[0], arguments.data(), variables.data());
    _exit(127);
  }
  close(ends[1]);
  if (pid_ < 0) fail("cannot fork");
}

Child::Child(void (*body)(), const Environment& changes, std::vector<std::string> launcher)
    : Child(kFunctionRole, with_function(changes, body), std::move(launcher)) {}

Child::~Child() {
  if (!ended_) kill();
  if (std::uncaught_exceptions() > 0) std::printf("Process %d said:\n%s", pid_, output().c_str());
  close(channel_.fd());
  close(output_fd_);
}

void Child::kill() {
  ::kill(pid_, SIGKILL);
  wait();
  if (simulated()) SIM(settle)();  // otherwise it finds out in real time, which tests outrun
}

void Child::pause() {
  ::kill(pid_, SIGSTOP);
  int status = 0;
  waitpid(pid_, &status, WUNTRACED);
  ended_ = !WIFSTOPPED(status);
  if (ended_) fail("the child ended before it could be paused");
}

void Child::resume() const { ::kill(pid_, SIGCONT); }

int Child::wait() {
  int status = 0;
  while (waitpid(pid_, &status, 0) < 0 && errno == EINTR) {
  }
  ended_ = true;
  return status;
}

std::string Child::output() const {
  std::string text;
  char block[4096];
  for (ssize_t size = 0;
       (size = pread(output_fd_, block, sizeof block, static_cast<off_t>(text.size()))) > 0;) {
    text.append(block, static_cast<size_t>(size));
  }
  return text;
}

std::string Child::trouble() {
  const Stopwatch watch;
  int status = 0;
  while (waitpid(pid_, &status, WNOHANG) != pid_) {
    // Longer than its own patience, so that it can say what it was waiting for.
    if (watch.seconds() > 2 * patience_s()) {
      kill();
      return "hung\n" + output();
    }
    usleep(5000);
  }
  ended_ = true;
  if (status == 0) return "";
  return (WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "failed") + ("\n" + output());
}

Channel parent() { return Channel(STDIN_FILENO); }

void isolated(const Environment& changes, const std::function<void()>& body, int expected_signal,
              int line) {
  std::string call = format("line %d", line);
  for (const std::string& change : changes) call += " " + change;

  const std::string chosen = variable("WEFT_TEST_ISOLATED");
  if (!chosen.empty()) {
    if (chosen != call) return;
    parent().write(true);
    body();
    return;
  }

  Environment marked = changes;
  marked.push_back("WEFT_TEST_ISOLATED=" + call);
  Child child(Catch::getResultCapture().getCurrentTestName(), marked);
  const bool body_ran = child.channel().read<bool>();
  const int status = child.wait();
  const bool as_expected = expected_signal == 0
                               ? status == 0
                               : WIFSIGNALED(status) && WTERMSIG(status) == expected_signal;
  if (!as_expected) std::printf("%s", child.output().c_str());
  INFO("in a process of its own (" << call << "), which ended with status " << status);
  CHECK((body_ran && as_expected));
}

}  // namespace weft::test
