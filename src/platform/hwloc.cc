// hwloc is opened at run time, because many containers lack it.
#include <dlfcn.h>
#include <hwloc.h>

#include <algorithm>
#include <memory>
#include <optional>

#include "weft/base/environment.h"
#include "weft/base/text.h"
#include "weft/platform/machine.h"

namespace weft::platform {
namespace {

// Every release of hwloc 2 has this name and one layout of its objects.
constexpr const char* kLibraryName = "libhwloc.so.15";

struct Hwloc {
  void* library = dlopen(kLibraryName, RTLD_NOW | RTLD_LOCAL);
  bool complete = library != nullptr;

#define WEFT_HWLOC_FUNCTION(name) decltype(&hwloc_##name) name = bind(&name, "hwloc_" #name)
  WEFT_HWLOC_FUNCTION(topology_init);
  WEFT_HWLOC_FUNCTION(topology_destroy);
  WEFT_HWLOC_FUNCTION(topology_load);
  WEFT_HWLOC_FUNCTION(topology_set_flags);
  WEFT_HWLOC_FUNCTION(topology_set_components);
  WEFT_HWLOC_FUNCTION(topology_set_type_filter);
  WEFT_HWLOC_FUNCTION(get_obj_by_depth);
  WEFT_HWLOC_FUNCTION(get_type_depth);
  WEFT_HWLOC_FUNCTION(bitmap_isincluded);
#undef WEFT_HWLOC_FUNCTION

  template <typename Function>
  Function bind(Function* /*for its type*/, const char* symbol) {
    void* address = library ? dlsym(library, symbol) : nullptr;
    complete = complete && address;
    return reinterpret_cast<Function>(address);
  }
};

using Topology = std::unique_ptr<hwloc_topology, decltype(&hwloc_topology_destroy)>;

Topology load_topology(const Hwloc& hwloc) {
  hwloc_topology_t raw = nullptr;
  if (hwloc.topology_init(&raw) != 0) return {nullptr, nullptr};
  Topology topology(raw, hwloc.topology_destroy);
  // A container may be confined to one socket's CPUs and still hold NICs of the other.
  hwloc.topology_set_flags(raw, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED);
  // x86 would move this thread to every CPU in turn, and the rest would start GPU runtimes.
  for (const char* component : {"x86", "cuda", "nvml", "opencl", "gl", "rsmi", "levelzero"}) {
    hwloc.topology_set_components(raw, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, component);
  }
  for (const auto type : {HWLOC_OBJ_BRIDGE, HWLOC_OBJ_PCI_DEVICE}) {
    hwloc.topology_set_type_filter(raw, type, HWLOC_TYPE_FILTER_KEEP_ALL);
  }
  if (hwloc.topology_load(raw) != 0) topology.reset();
  return topology;
}

// Bridges keep their own address at the same place as devices do.
std::string address_of(const hwloc_obj& object) {
  const auto& pci = object.attr->pcidev;
  return format("%04x:%02x:%02x.%x", pci.domain, pci.bus, pci.dev, pci.func);
}

void locate(const Hwloc& hwloc, hwloc_topology_t topology, const hwloc_obj& object,
            PciDevice& device) {
  device.bridges.clear();
  const hwloc_obj* above = object.parent;
  for (; above && !above->cpuset; above = above->parent) {
    if (above->type == HWLOC_OBJ_BRIDGE &&
        above->attr->bridge.upstream_type == HWLOC_OBJ_BRIDGE_PCI) {
      device.bridges.insert(device.bridges.begin(), address_of(*above));
    }
  }
  if (!above) return;
  const int depth = hwloc.get_type_depth(topology, HWLOC_OBJ_PACKAGE);
  for (const hwloc_obj* package = hwloc.get_obj_by_depth(topology, depth, 0); package;
       package = package->next_cousin) {
    if (hwloc.bitmap_isincluded(above->cpuset, package->cpuset)) {
      device.socket = static_cast<int>(package->os_index);
      return;
    }
  }
}

}  // namespace

bool locate_with_hwloc(Machine& machine, const std::string& root) {
  static const Hwloc hwloc;
  if (!hwloc.complete) return false;

  // hwloc takes another root only from the environment.
  constexpr const char* kRoot = "HWLOC_FSROOT";
  const std::optional<std::string> previous_root = environment::find(kRoot);
  if (!root.empty()) environment::set(kRoot, root);
  const Topology topology = load_topology(hwloc);
  if (!root.empty())
    previous_root ? environment::set(kRoot, *previous_root) : environment::unset(kRoot);
  if (!topology) return false;

  std::vector<PciDevice> located = machine.devices;
  size_t found = 0;
  for (const hwloc_obj* object =
           hwloc.get_obj_by_depth(topology.get(), HWLOC_TYPE_DEPTH_PCI_DEVICE, 0);
       object; object = object->next_cousin) {
    const PciDevice* device = machine.find(address_of(*object));
    if (!device) continue;
    locate(hwloc, topology.get(), *object, located[device - machine.devices.data()]);
    ++found;
  }
  // A launcher can point hwloc at a saved topology without I/O devices. Two views must not mix.
  if (found != located.size()) return false;
  machine.devices = std::move(located);
  return true;
}

}  // namespace weft::platform
