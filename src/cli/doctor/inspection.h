// Loads and initialises one plugin as NCCL would, in a child process, and records what happened.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/doctor/child.h"
#include "driver/net.h"

namespace weft::cli::doctor {

// What every part of one run needs.
struct Session {
  launch::Group& group;
  double timeout_s;
  bool verbose;

  // With --verbose, copies a child's log to standard error.
  void echo(const PluginLog& log) const;
};

struct Device {
  std::string name;
  int pointer_support = 0;
  int speed_mbps = 0;
  Lines rails;  // NICs; empty unless the plugin is Weft
};

struct Inspection {
  // How far it came. At `loaded`, NCCL_NET names another network.
  enum class Stage : uint8_t { not_found, unloadable, loaded, init_failed, working };

  std::string name;  // an item of NCCL_NET_PLUGIN, or a path
  Stage stage = Stage::not_found;
  std::string error;                // why it came no further
  std::optional<Finding> accident;  // a crash or a hang, which would take the job with it

  std::string path;
  std::string network;  // the name that NCCL_NET must match
  std::string abi;
  std::string libfabric_path;  // empty if it loaded none
  std::string libfabric_version;
  Lines providers;  // that this libfabric has
  std::vector<Device> devices;
  int gpus = 0;
  PluginLog log;

  bool works() const { return stage == Stage::working && !accident; }
  std::optional<std::string> weft_version() const;
  std::string provider() const;  // these two are empty if the log does not say
  std::string protocol() const;
};

// The files that NCCL tries for an item of NCCL_NET_PLUGIN, in order.
Lines file_names_for(const std::string& name);

// `may_ask_libfabric` must be false where a variable would make libfabric abort.
Inspection inspect(const Session& session, const std::string& name, bool may_ask_libfabric);

// The NICs in Weft's line "Device 0 (name): 2 rails: a b".
Lines rails_of(const PluginLog& log, size_t device);

}  // namespace weft::cli::doctor
