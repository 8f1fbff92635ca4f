// Sends known bytes over every rail of every device, and compares what arrives.
#pragma once

#include "cli/doctor/inspection.h"

namespace weft::cli::doctor {

// Every rank must call it. Those with a working plugin form a ring that changes host wherever it
// can; a rank that is alone sends to itself.
void check_transfers(const Session& session, const Inspection& plugin, Findings& findings);

}  // namespace weft::cli::doctor
