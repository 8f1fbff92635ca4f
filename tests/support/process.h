// Fresh copies of the test executable. The plugin reads its settings once per process, so a test
// that needs other settings, or a peer to kill, needs a process of its own.
#pragma once

#include <sys/types.h>

#include <cstddef>
#include <functional>
#include <string>
#include <vector>

namespace weft::test {

// Changes to the environment: "NAME=value" sets a variable and "NAME" removes it.
using Environment = std::vector<std::string>;

// One end of a socket pair between a test and its child.
class Channel {
 public:
  explicit Channel(int fd) : fd_(fd) {}

  template <class T>
  void write(const T& value) const {
    write_bytes(&value, sizeof value);
  }
  template <class T>
  T read() const {
    T value;
    read_bytes(&value, sizeof value);
    return value;
  }
  bool readable() const;
  int fd() const { return fd_; }

 private:
  void write_bytes(const void* data, size_t size) const;
  void read_bytes(void* data, size_t size) const;

  int fd_;
};

// Runs one test case in a new process, which ends with this object at the latest.
class Child {
 public:
  // A `launcher` is a command that ends by executing its further arguments.
  Child(const std::string& test_case, const Environment& changes,
        std::vector<std::string> launcher = {});
  // Runs a function instead, or a lambda that captures nothing. `parent` brings its arguments.
  explicit Child(void (*body)(), const Environment& changes = {},
                 std::vector<std::string> launcher = {});
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child();

  pid_t pid() const { return pid_; }
  const Channel& channel() const { return channel_; }

  // Each returns once the signal has taken effect.
  void kill();
  void pause();
  void resume() const;

  int wait();                  // returns the status, as waitpid does
  std::string output() const;  // standard output and error so far

  // Waits for its end. Returns nothing if it passed, or else how it failed or hung, and its output.
  std::string trouble();

 private:
  pid_t pid_ = 0;
  bool ended_ = false;
  int output_fd_ = -1;
  Channel channel_{-1};
};

// In a child, the other end of its channel.
Channel parent();

// Runs `body` in a process where the plugin has not been loaded yet, with a changed environment.
// That process repeats the current test case and skips its other calls of this function, so keep
// all use of the plugin inside `body`. The process must pass, or else die of `expected_signal`.
void isolated(const Environment& changes, const std::function<void()>& body,
              int expected_signal = 0, int line = __builtin_LINE());

}  // namespace weft::test

// Waits for a Child, and fails the running test with its output unless it passed.
#define CHECK_PASSES(child)                        \
  do {                                             \
    const std::string trouble = (child).trouble(); \
    INFO(trouble);                                 \
    CHECK(trouble.empty());                        \
  } while (false)
