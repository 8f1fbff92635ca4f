#include "tests/sim/defects.h"

namespace weft::sim {

Defects defects_of(const Profile& profile, const Interface& interface, Release release) {
  if (profile.unchecked) return {};
  if (!profile.efa) {
    return {.refusal_keeps_doorbell = true,
            .lacks_cuda_option = release < Release{2, 0},
            .ignores_dmabuf = true,
            .needs_named_monitor = release >= Release{2, 5},
            .has_flow_control = true};
  }
  if (interface.direct) {
    return {
        .close_crashes_on_seen_error = release >= Release{2, 3, 1} && release < Release{2, 5, 1},
        .removes_newest_address = release < Release{2, 6}};
  }
  return {.fails_finished_receives = true,
          .fails_each_packet = release < Release{2, 3, 1},
          .needs_event_queue = true,
          .close_waits_for_sends = release < Release{2, 5},
          .close_crashes_mid_receive = release < Release{2, 1},
          .domain_calls_cuda = release < Release{2, 0},
          .removes_newest_address = release < Release{2, 6},
          .refusal_keeps_doorbell = true};
}

bool has_fabric(const Profile& profile, const Interface& interface, Release release) {
  return profile.unchecked || !interface.direct || release >= Release{2, 1};
}

uint32_t provider_version(const Profile& profile, Release release) {
  const uint32_t cxi_minor = release < Release{2, 5} ? 1 : 2;
  if (!profile.efa) return FI_VERSION(0, cxi_minor);
  const auto [major, minor, revision] = release;
  return FI_VERSION(100 * major + minor, 10 * revision);
}

}  // namespace weft::sim
