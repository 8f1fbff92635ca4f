// Where a release of libfabric's EFA or CXI provider departs from what its manuals promise.
#pragma once

#include <array>
#include <cstdint>

#include "tests/sim/profile.h"

namespace weft::sim {

using Release = std::array<uint32_t, 3>;  // major, minor, revision

struct Defects {
  bool fails_finished_receives = false;
  bool fails_each_packet = false;
  bool needs_event_queue = false;
  bool close_waits_for_sends = false;
  bool close_crashes_mid_receive = false;
  bool close_crashes_on_seen_error = false;
  bool domain_calls_cuda = false;
  bool removes_newest_address = false;
  bool refusal_keeps_doorbell = false;
  bool lacks_cuda_option = false;
  bool ignores_dmabuf = false;
  bool needs_named_monitor = false;
  bool has_flow_control = false;
};

Defects defects_of(const Profile& profile, const Interface& interface, Release release);
bool has_fabric(const Profile& profile, const Interface& interface, Release release);
// As in fi_fabric_attr::prov_version.
uint32_t provider_version(const Profile& profile, Release release);

}  // namespace weft::sim
