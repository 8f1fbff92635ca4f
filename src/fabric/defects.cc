#include "weft/fabric/defects.h"

#include <rdma/fabric.h>

namespace weft::fabric {
namespace {

// A provider that is part of libfabric gives release 2.3.1 as 203.10.
constexpr uint32_t release(uint32_t major, uint32_t minor) {
  return FI_VERSION(100 * major + minor, 0);
}

}  // namespace

Defects defects_of(std::string_view provider, std::string_view fabric, uint32_t version) {
  if (provider == "cxi") return {.close_aborts_in_flow_control = true};
  if (provider != "efa") return {};
  const bool direct = fabric == "efa-direct";
  return {.repeats_reports = !direct,
          .removes_wrong_address = version < release(2, 6),
          .removal_strands_messages = !direct,
          .close_blocks_domain = !direct && version < release(2, 5),
          .close_crashes_mid_receive = !direct && version < release(2, 1),
          .close_crashes_on_unread_error = direct && version < release(2, 6),
          .mishandles_truncation = !direct,
          .needs_event_queue = true};
}

std::vector<std::string> unavoidable_defects(std::string_view provider, std::string_view fabric,
                                             uint32_t version) {
  const Defects defects = defects_of(provider, fabric, version);
  std::vector<std::string> sentences;
  if (defects.close_blocks_domain)
    sentences.emplace_back(
        "An abort or a close waits until the NIC has given up on every unreachable peer; libfabric "
        "2.5 or newer does not wait.");
  if (defects.close_crashes_mid_receive)
    sentences.emplace_back(
        "An abort during a receive can crash in the provider; libfabric 2.1 or newer does not.");
  return sentences;
}

std::string failover_defect(std::string_view provider, std::string_view fabric, uint32_t version) {
  if (!defects_of(provider, fabric, version).close_blocks_domain) return {};
  return std::string("Failover needs libfabric ") + (version < release(2, 1) ? "2.1" : "2.5") +
         " or newer: this one cannot close a silent rail, so the job hangs until its NIC gives up.";
}

}  // namespace weft::fabric
