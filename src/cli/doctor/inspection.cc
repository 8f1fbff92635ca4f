#include "cli/doctor/inspection.h"

#include <dlfcn.h>
#include <link.h>
#include <rdma/fabric.h>

#include <algorithm>
#include <climits>
#include <cstdio>
#include <cstdlib>

#include "driver/buffer.h"
#include "weft/base/environment.h"
#include "weft/base/text.h"

namespace weft::cli::doctor {
namespace {

using Stage = Inspection::Stage;

std::string real_path(const char* path) {
  char resolved[PATH_MAX];
  return realpath(path, resolved) != nullptr ? resolved : path;
}

// The functions up to the next comment of this kind run in the child.

void reach(Parent& parent, Stage stage) { parent.tell({"stage", launch::to_bytes(stage)}); }

// Returns the name under which it is now loaded.
std::string open_library(Parent& parent, const std::string& name) {
  std::string refusal;
  for (const std::string& file : file_names_for(name)) {
    parent.step("loading " + file);
    link_map* map = nullptr;
    void* library = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (library != nullptr && dlinfo(library, RTLD_DI_LINKMAP, &map) == 0) {
      reach(parent, Stage::unloadable);  // until it proves to be a plugin
      return map->l_name;
    }
    const std::string error = dlerror();
    // A missing dependency gives the same words after another name.
    if (!error.starts_with(file + ": cannot open shared object file: No such")) refusal = error;
  }
  if (!refusal.empty()) reach(parent, Stage::unloadable);
  throw Error(Status::system_error, refusal);
}

// The tool has no libfabric of its own, so one in this process is the plugin's.
void* find_libfabric(Parent& parent) {
  std::string path;
  dl_iterate_phdr(
      [](dl_phdr_info* object, size_t, void* result) {
        const std::string_view name = object->dlpi_name;
        if (!name.substr(name.rfind('/') + 1).starts_with("libfabric.so")) return 0;
        *static_cast<std::string*>(result) = name;
        return 1;
      },
      &path);
  void* library = path.empty() ? nullptr : dlopen(path.c_str(), RTLD_NOW | RTLD_NOLOAD);
  if (library == nullptr) return nullptr;
  const auto get_version = reinterpret_cast<decltype(&fi_version)>(dlsym(library, "fi_version"));
  if (get_version == nullptr) return nullptr;
  const uint32_t version = get_version();
  parent.tell({"libfabric", real_path(path.c_str()),
               format("%u.%u", FI_MAJOR(version), FI_MINOR(version))});
  return library;
}

void list_providers(Parent& parent, void* libfabric) {
  const auto get_info = reinterpret_cast<decltype(&fi_getinfo)>(dlsym(libfabric, "fi_getinfo"));
  const auto free_info = reinterpret_cast<decltype(&fi_freeinfo)>(dlsym(libfabric, "fi_freeinfo"));
  parent.step("listing libfabric's providers");
  fi_info* list = nullptr;
  if (get_info == nullptr || free_info == nullptr ||
      get_info(FI_VERSION(1, 5), nullptr, nullptr, FI_PROV_ATTR_ONLY, nullptr, &list) != 0) {
    return;
  }
  for (const fi_info* info = list; info != nullptr; info = info->next) {
    const std::string name = info->fabric_attr->prov_name;
    const bool is_layer = name.starts_with("ofi_") || name.starts_with("off_");
    if (!is_layer) parent.tell({"provider", name});
  }
  free_info(list);
}

void list_devices(Parent& parent, driver::Net& net) {
  parent.step("listing its devices");
  int count = 0;
  driver::check(net.devices(&count), "devices");
  if (count <= 0) throw Error(Status::system_error, "it found no device");
  for (int device = 0; device < count; ++device) {
    driver::Properties properties;
    driver::check(net.get_properties(device, &properties), "getProperties");
    parent.tell({"device", properties.name, launch::to_bytes(properties.pointer_support),
                 launch::to_bytes(properties.speed_mbps)});
  }
}

void examine(Parent& parent, const std::string& name, bool may_ask_libfabric) {
  const std::string path = open_library(parent, name);
  const std::unique_ptr<driver::Net> net = driver::load_plugin(path);
  const std::string network = net->name() != nullptr ? net->name() : "";
  parent.tell({"plugin", real_path(path.c_str()), network, std::to_string(net->version())});
  find_libfabric(parent);
  reach(parent, Stage::loaded);
  const auto wanted = environment::find("NCCL_NET");
  if (wanted && !equal_ignoring_case(*wanted, network)) return;

  reach(parent, Stage::init_failed);
  parent.step("initialising");
  void* context = nullptr;
  const Status status = net->init(&context, 0, driver::no_profiler);
  void* libfabric = find_libfabric(parent);  // again, for a plugin that opens it late
  if (libfabric != nullptr && may_ask_libfabric) list_providers(parent, libfabric);
  driver::check(status, "init");
  list_devices(parent, *net);
  parent.step("counting GPUs");
  parent.tell({"gpus", launch::to_bytes(driver::gpu_count())});
  reach(parent, Stage::working);
  parent.step("finalising");
  (void)net->finalize(context);  // NCCL has finished with the network by then
}

// This runs in the parent.
void record(const Lines& message, Inspection& result) {
  const std::string& kind = message.at(0);
  if (kind == "stage") result.stage = launch::from_bytes<Stage>(message.at(1));
  if (kind == "error") result.error = message.at(1);
  if (kind == "provider") result.providers.push_back(message.at(1));
  if (kind == "gpus") result.gpus = launch::from_bytes<int>(message.at(1));
  if (kind == "plugin") {
    result.path = message.at(1);
    result.network = message.at(2);
    result.abi = message.at(3);
  }
  if (kind == "libfabric") {
    result.libfabric_path = message.at(1);
    result.libfabric_version = message.at(2);
  }
  if (kind == "device") {
    result.devices.push_back({message.at(1),
                              launch::from_bytes<int>(message.at(2)),
                              launch::from_bytes<int>(message.at(3)),
                              {}});
  }
}

std::string first_word(const std::optional<std::string>& text) {
  return text ? text->substr(0, text->find_first_of(" ,")) : "";
}

}  // namespace

void Session::echo(const PluginLog& log) const {
  if (!verbose) return;
  for (const auto& [level, lines] :
       {std::pair{"INFO", &log.infos}, {"WARN", &log.warnings}, {"TEXT", &log.other}}) {
    for (const std::string& line : *lines) {
      fprintf(stderr, "[%d] %s %s\n", group.rank(), level, printable(line).c_str());
    }
  }
}

std::optional<std::string> Inspection::weft_version() const {
  const auto rest = log.find("Weft ");
  return rest ? std::optional(first_word(rest)) : std::nullopt;
}

std::string Inspection::provider() const { return first_word(log.find("Selected provider is ")); }

std::string Inspection::protocol() const {
  return first_word(log.find("Using transport protocol "));
}

Lines file_names_for(const std::string& name) {
  const bool is_file =
      name.find('/') != std::string::npos || (name.starts_with("lib") && name.ends_with(".so"));
  return is_file ? Lines{name} : Lines{name, "libnccl-net-" + name + ".so"};
}

Lines rails_of(const PluginLog& log, size_t device) {
  const std::string line = log.find(format("Device %zu (", device)).value_or("");
  const size_t count = line.find("): ");
  const size_t list = count == std::string::npos ? count : line.find(':', count + 2);
  return list == std::string::npos ? Lines() : split(line.substr(list + 1), ' ');
}

Inspection inspect(const Session& session, const std::string& name, bool may_ask_libfabric) {
  Inspection result;
  result.name = name;
  Child child(session.group, session.timeout_s,
              [&](Parent& parent) { examine(parent, name, may_ask_libfabric); });
  while (const auto message = child.hear()) record(*message, result);
  result.accident = child.accident("plugin", result.path.empty() ? name : result.path);
  result.log = child.log();
  session.echo(result.log);
  std::sort(result.providers.begin(), result.providers.end());
  for (size_t i = 0; i < result.devices.size(); ++i) {
    result.devices[i].rails = rails_of(result.log, i);
  }
  return result;
}

}  // namespace weft::cli::doctor
