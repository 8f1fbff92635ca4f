// What must happen before some providers can close an endpoint. Defects says which.
#pragma once

#include <set>

#include "weft/fabric/address_book.h"

namespace weft::fabric {

// The names of operations that the provider holds.
struct Posted {
  std::set<void*> all, receives;
  bool has_received_data = false;  // ever
};

// It may throw completions away, and nothing may read the completion queue after it.
void make_safe_to_close(const EndpointParts& parts, const Defects& defects, const Posted& posted,
                        AddressBook& destinations);

}  // namespace weft::fabric
