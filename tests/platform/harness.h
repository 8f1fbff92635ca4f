// What the platform tests share: fixture machines, a scratch environment and a child process.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "weft/base/environment.h"
#include "weft/platform/machine.h"
#include "weft/platform/platform.h"

namespace weft::platform::testing {

std::string source_path(const std::string& relative);

// The machines of tests/fixtures/sysfs, which are written once and removed at exit.
std::vector<std::string> fixture_names();
std::string fixture_root(const std::string& name);
Machine fixture(const std::string& name);

// What discovery finds on a healthy machine, with GPUDirect and ordered placement.
FabricSummary healthy_fabric(const Machine& machine, const Settings& settings = {});
FabricSummary tcp_fabric(const std::vector<std::string>& interfaces);

// While one lives, the only variables of NCCL, libfabric and Weft are those given, and log lines
// are collected.
class Sandbox {
 public:
  explicit Sandbox(const std::vector<environment::Variable>& variables = {});
  explicit Sandbox(std::initializer_list<environment::Variable> variables)
      : Sandbox(std::vector(variables)) {}
  ~Sandbox();
  Sandbox(const Sandbox&) = delete;
  Sandbox& operator=(const Sandbox&) = delete;

  std::vector<std::string> warnings;
  std::string infos;  // a line each

 private:
  char** saved_environment_;
};

struct ChildResult {
  int status = -1;  // -1 if it did not exit
  std::string output;
};

// Runs `body` in a forked process, collecting its standard error.
ChildResult run_in_child(const std::function<void()>& body);

// Runs a shell command, collecting its standard output.
ChildResult run_command(const std::string& command);

}  // namespace weft::platform::testing
