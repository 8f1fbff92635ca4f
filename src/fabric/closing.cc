#include "weft/fabric/closing.h"

#include <rdma/fi_errno.h>
#include <unistd.h>

#include <optional>

#include "weft/base/mark.h"

namespace weft::fabric {
namespace {

constexpr useconds_t kPauseUs = 1000;

// The context of the next completion or error, if there is one.
std::optional<void*> next_report(const EndpointParts& parts) {
  if (fi_cq_data_entry entry{}; fi_cq_read(parts.completions.get(), &entry, 1) > 0)
    return entry.op_context;
  if (Padded<fi_cq_err_entry> error{}; fi_cq_readerr(parts.completions.get(), &error.entry, 0) > 0)
    return error.entry.op_context;
  return {};
}

void cancel_receives(const EndpointParts& parts, const Posted& posted) {
  for (void* context : posted.receives) fi_cancel(&parts.endpoint->fid, context);
}

void take_unread_error(const EndpointParts& parts) {
  Padded<fi_cq_err_entry> error{};
  fi_cq_readerr(parts.completions.get(), &error.entry, 0);
}

// Cancels the receives, and gives whatever is under way a moment to finish.
void let_transfers_finish(const EndpointParts& parts, Posted posted) {
  constexpr int kPauses = 300;
  mark("transfers-finished-before-close");
  cancel_receives(parts, posted);
  for (int pauses = 0; !posted.all.empty() && pauses < kPauses;) {
    if (const auto context = next_report(parts)) {
      posted.all.erase(*context);
    } else {
      ++pauses;
      usleep(kPauseUs);
    }
  }
}

// The provider refuses a receive in exactly the states in which a close would abort.
void wait_out_flow_control(const EndpointParts& parts, const Posted& posted) {
  constexpr int kQuickTries = 32, kTries = 1000;
  const auto refused = [&] {
    return fi_recv(parts.endpoint.get(), nullptr, 0, nullptr, FI_ADDR_UNSPEC, nullptr) ==
           -FI_EAGAIN;
  };
  for (int tries = 0; tries < kTries && refused(); ++tries) {
    mark("close-waited-for-flow-control");
    if (tries == kQuickTries) cancel_receives(parts, posted);  // the queue may simply be full
    if (tries > kQuickTries) usleep(kPauseUs);
    while (next_report(parts)) continue;
  }
}

}  // namespace

void make_safe_to_close(const EndpointParts& parts, const Defects& defects, const Posted& posted,
                        AddressBook& destinations) {
  // Removing a peer's address is the one way to drop what is half received, but a packet that then
  // comes for it crashes too.
  if (defects.close_crashes_mid_receive && posted.has_received_data) {
    let_transfers_finish(parts, posted);
    destinations.remove_all();
  }
  if (defects.close_crashes_on_unread_error) take_unread_error(parts);
  if (defects.close_aborts_in_flow_control) wait_out_flow_control(parts, posted);
}

}  // namespace weft::fabric
