// What must happen before some providers can close an endpoint. Defects says which. Each of these
// may throw completions away.
#pragma once

#include <set>

#include "weft/fabric/domain.h"

namespace weft::fabric {

// The contexts of operations that the provider holds.
struct Posted {
  std::set<void*> all, receives;
};

void take_unread_error(const EndpointParts& parts);

// Cancels the receives, and gives whatever is under way a moment to finish.
void let_transfers_finish(const EndpointParts& parts, Posted posted);

// Nothing may read the completion queue between this and the close.
void wait_out_flow_control(const EndpointParts& parts, const Posted& posted);

}  // namespace weft::fabric
