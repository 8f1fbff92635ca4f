// How providers differ. Discovery fills this in, and no other code looks at a provider's name.
#pragma once

#include <cstddef>
#include <vector>

#include "weft/base/settings.h"

namespace weft::fabric {

struct EndpointOption {
  int name;
  bool value;
};

struct Capabilities {
  Protocol protocol = Protocol::rdma;
  size_t max_transfer_bytes = 0;  // of one write, or one tagged message
  std::vector<EndpointOption> endpoint_options;

  bool gpu_direct = false;
  bool dmabuf = false;
  bool ordered_placement = false;  // each aligned 128 bytes land in order

  bool virtual_addresses = false;  // otherwise RMA takes offsets into the region
  bool provider_keys = false;
  bool regions_bind_to_endpoint = false;
  bool writes_consume_receives = false;
  bool wide_cq_data = false;  // 8 bytes

  // Traits of socket providers.
  bool completes_before_delivery = false;  // a completion only means "in the socket buffer"
  bool posts_are_system_calls = false;
  bool reconnects_silently = false;            // and what was in the old socket is lost
  bool refuses_dead_peers = false;             // posts return EAGAIN for ever, and no error comes
  bool unexpected_messages_stall = false;      // they hold up everything on their connection
  bool allocates_unexpected_messages = false;  // whole, however long
  // If a connection ends while a write with CQ data has partly arrived, the receiver crashes.
  bool crashes_on_cut_write = false;

  const char* unreachable_remedy = "";  // for a peer that never answers
};

}  // namespace weft::fabric
