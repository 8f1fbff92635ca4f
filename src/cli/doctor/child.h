// Runs code that calls the plugin in a child process, so that a crash or a hang is a result.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "cli/doctor/finding.h"
#include "cli/launch/group.h"
#include "cli/stats/display.h"

namespace weft::cli::doctor {

// The child's end of the conversation. A message is a kind followed by values.
class Parent {
 public:
  explicit Parent(launch::Channel& channel) : channel_(channel) {}

  void tell(const Lines& message);
  Lines hear();

  // Restarts the time-out, and names what a crash or a hang will have interrupted.
  void step(const std::string& doing) { tell({"step", doing}); }

 private:
  launch::Channel& channel_;
};

struct PluginLog {
  Lines infos;  // these two lack the prefix "NET/OFI"
  Lines warnings;
  Lines other;  // what libraries printed by themselves

  // The rest of the first INFO line that starts so.
  std::optional<std::string> find(std::string_view start) const;
};

class Child {
 public:
  // An exception from `body` arrives as the message {"error", what}.
  Child(launch::Group& group, double timeout_s, const std::function<void(Parent&)>& body);
  ~Child();
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;

  // The next message, or nothing once the child has ended, or was killed for hanging.
  std::optional<Lines> hear();
  void tell(const Lines& message);

  // After the end: the failure of `check`, unless the child ran to its end and exited cleanly.
  std::optional<Finding> accident(const std::string& check, const std::string& subject) const;

  // All that it logged before its latest message, or before its end.
  const PluginLog& log() const { return log_; }

 private:
  void read_output();
  void keep_line(const std::string& line);
  bool has_ended();
  void kill_child();

  launch::Group& group_;
  const double timeout_s_;
  launch::Channel channel_;
  int output_ = -1;
  pid_t pid_ = 0;  // 0 once it has ended
  int status_ = 0;
  bool hung_ = false;
  bool finished_ = false;
  std::string step_ = "starting";
  std::string partial_line_;
  PluginLog log_;
};

}  // namespace weft::cli::doctor
