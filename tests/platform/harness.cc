#include "tests/platform/harness.h"

#include <ftw.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <stdexcept>

#include "platform/files.h"
#include "weft/base/log.h"
#include "weft/platform/grouping.h"

namespace weft::platform::testing {
namespace {

Sandbox* current_sandbox = nullptr;

void collect(int level, unsigned long /*subsystems*/, const char* /*file*/, int /*line*/,
             const char* pattern, ...) {
  char line[4096];
  va_list arguments;
  va_start(arguments, pattern);
  std::vsnprintf(line, sizeof line, pattern, arguments);
  va_end(arguments);
  if (level == log::kWarn) {
    current_sandbox->warnings.emplace_back(line);
  } else {
    current_sandbox->infos.append(line).append("\n");
  }
}

ChildResult capture(int stream, const std::function<void()>& body) {
  int ends[2];
  std::fflush(nullptr);
  if (pipe(ends) != 0) throw std::runtime_error("pipe failed");
  const pid_t child = fork();
  if (child == 0) {
    dup2(ends[1], stream);
    try {
      body();
    } catch (const std::exception& error) {
      std::fputs(error.what(), stderr);
      std::_Exit(99);
    }
    std::_Exit(0);
  }
  close(ends[1]);
  ChildResult result;
  char buffer[4096];
  for (ssize_t length = 0; (length = read(ends[0], buffer, sizeof buffer)) > 0;) {
    result.output.append(buffer, length);
  }
  close(ends[0]);
  int status = 0;
  if (waitpid(child, &status, 0) == child && WIFEXITED(status)) result.status = WEXITSTATUS(status);
  return result;
}

struct FixtureFolder {
  std::string path = environment::find("TMPDIR").value_or("/tmp") + "/weft-fixtures-XXXXXX";

  FixtureFolder() {
    if (!mkdtemp(path.data()) ||
        run_command("'" + source_path("tests/fixtures/sysfs") + "' all '" + path + "'").status) {
      throw std::runtime_error("tests/fixtures/sysfs failed; it needs python3");
    }
  }
  FixtureFolder(const FixtureFolder&) = delete;
  FixtureFolder& operator=(const FixtureFolder&) = delete;
  ~FixtureFolder() {
    const auto erase = [](const char* entry, const struct stat*, int, FTW*) {
      return std::remove(entry);
    };
    nftw(path.c_str(), erase, 32, FTW_DEPTH | FTW_PHYS);
  }
};

}  // namespace

std::string source_path(const std::string& relative) {
  return environment::find("srcdir").value_or("..") + "/" + relative;
}

std::string fixture_root(const std::string& name) {
  static const FixtureFolder folder;
  return folder.path + "/" + name;
}

std::vector<std::string> fixture_names() { return list_folder(fixture_root("")); }

Machine fixture(const std::string& name) {
  Machine machine = read_machine({}, fixture_root(name));
  if (machine.devices.empty()) throw std::runtime_error("no fixture named " + name);
  return machine;
}

FabricSummary healthy_fabric(const Machine& machine, const Settings& settings) {
  FabricSummary fabric = expected_fabric(settings, machine);
  fabric.gpu_direct = fabric.ordered_placement = true;
  return fabric;
}

FabricSummary tcp_fabric(const std::vector<std::string>& interfaces) {
  FabricSummary fabric;
  fabric.provider = fabric.fabric = "tcp";
  for (const std::string& name : interfaces) fabric.nics.push_back({name, "", 0});
  return fabric;
}

Sandbox::Sandbox(const std::vector<environment::Variable>& variables)
    : saved_environment_(environ) {
  for (const auto& [name, value] : environment::all()) {
    if (name.find("NCCL_") != std::string::npos || name.starts_with("FI_")) {
      environment::unset(name);
    }
  }
  environment::set("NCCL_DEBUG", "WARN");
  for (const auto& [name, value] : variables) environment::set(name, value);
  current_sandbox = this;
  log::set_sink(collect);
}

Sandbox::~Sandbox() {
  log::set_sink(nullptr);
  current_sandbox = nullptr;
  environ = saved_environment_;
}

ChildResult run_in_child(const std::function<void()>& body) { return capture(STDERR_FILENO, body); }

ChildResult run_command(const std::string& command) {
  return capture(STDOUT_FILENO, [&] {
    execl("/bin/sh", "sh", "-c", command.c_str(), nullptr);
    std::_Exit(127);
  });
}

}  // namespace weft::platform::testing
