#include "cuda/devices.h"

#include <cuda.h>

#include <cstdio>
#include <cstdlib>
#include <sstream>

namespace standin {
namespace {

const char* env(const char* name, const char* fallback) {
  const char* value = std::getenv(name);
  return value ? value : fallback;
}

std::string canonical(const char* bus_id) {
  const auto address = parse_bus_id(bus_id);
  if (!address) return {};
  const auto [domain, bus, device, function] = *address;
  char text[40];
  std::snprintf(text, sizeof text, "%04x:%02x:%02x.%x", domain, bus, device, function);
  return text;
}

Devices describe() {
  const int sm = std::stoi(env("RIG_SM", "80"));
  Devices d{{},
            sm / 10,
            sm % 10,
            std::stoi(env("RIG_GDR", "0")) != 0,
            std::stoi(env("RIG_DMABUF", "0")) != 0,
            std::stoi(env("RIG_VMM", "0")) != 0};
  std::istringstream list(env("RIG_GPUS", "0000:f0:00.0"));
  for (std::string id; std::getline(list, id, ',');) d.bus_ids.push_back(canonical(id.c_str()));
  return d;
}

}  // namespace

std::optional<PciAddress> parse_bus_id(const char* bus_id) {
  std::istringstream text(bus_id);
  PciAddress address{};
  char separator;
  text >> std::hex >> address.domain >> separator >> address.bus >> separator >> address.device >>
      separator >> address.function;
  return text ? std::optional(address) : std::nullopt;
}

int Devices::find(const char* bus_id) const {
  for (int i = 0; i < count(); ++i)
    if (bus_ids[i] == canonical(bus_id)) return i;
  return -1;
}

const Devices& devices() {
  static const Devices& described = *new Devices(describe());  // outlives exit handlers
  return described;
}

int& current_device() {
  thread_local int device = 0;
  return device;
}

int attribute(int which) {
  switch (which) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return devices().major;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return devices().minor;
    case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED: return devices().gpudirect;
    case CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED: return devices().dmabuf;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: return 227 << 10;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return 108;
    case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING: return 1;
    case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_CAN_USE_64_BIT_STREAM_MEM_OPS: return devices().virtual_memory;
    default: return 0;  // notably no multicast
  }
}

}  // namespace standin
