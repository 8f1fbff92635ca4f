// Chooses the provider and the protocol.
#pragma once

#include <string>
#include <vector>

#include "weft/base/settings.h"
#include "weft/fabric/capabilities.h"
#include "weft/fabric/handles.h"

namespace weft::fabric {

struct Nic {
  Owned<fi_info> info;
  std::string name;
  std::string pci_address;  // or empty
  uint64_t speed_mbps = 0;  // or 0
};

struct Discovery {
  std::string provider;
  std::string fabric;
  std::vector<Nic> nics;  // each once
  Capabilities capabilities;
  std::string why_this_protocol;
  std::string why_no_gpu_direct;  // cause and remedy
};

struct Wishes {
  bool gpu = false;          // an accelerator is in use
  bool tcp_allowed = false;  // even if FI_PROVIDER does not name it
  bool dmabuf = false;       // the GPU's driver can export one
};

// The newest API version that both the headers and the library have.
uint32_t api_version();

// Throws if no provider is usable.
Discovery discover(const Settings& settings, Wishes wishes = {});

}  // namespace weft::fabric
