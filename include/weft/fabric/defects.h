// What some releases of libfabric get wrong. docs/failures.md says what each means for a user.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace weft::fabric {

struct Defects {
  // An operation that has ended may be reported again, with the same context.
  bool repeats_reports = false;
  // Removing an address deletes whichever entry now has that NIC and queue pair.
  bool removes_wrong_address = false;
  // Removing an address leaves its unexpected messages queued, and a later insertion crashes.
  bool removal_strands_messages = false;
  // Closing an endpoint calls abort() while it recovers from too many unexpected messages.
  bool close_aborts_in_flow_control = false;
  // Closing an endpoint waits for its sends, and holds a lock of the whole domain meanwhile.
  bool close_blocks_domain = false;
  // Closing an endpoint frees a half-received message twice.
  bool close_crashes_mid_receive = false;
  // Closing an endpoint crashes if the last read of its queue stopped short of an error.
  bool close_crashes_on_unread_error = false;
  // A long message that is larger than its receive never ends it, and corrupts the provider.
  bool mishandles_truncation = false;
  // Without an event queue, some errors call abort().
  bool needs_event_queue = false;
};

// `version` is the provider's own, fi_fabric_attr::prov_version.
Defects defects_of(std::string_view provider, std::string_view fabric, uint32_t version);

// A sentence for each defect that Weft cannot hide, naming the release that mends it.
std::vector<std::string> unavoidable_defects(std::string_view provider, std::string_view fabric,
                                             uint32_t version);

// The sentence that names the release that failover needs, or nothing if this one will do.
std::string failover_defect(std::string_view provider, std::string_view fabric, uint32_t version);

}  // namespace weft::fabric
