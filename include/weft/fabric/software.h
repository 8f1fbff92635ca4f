// What an endpoint must do on tcp and shm, and on no NIC's provider.
#pragma once

#include <rdma/fi_rma.h>

#include <optional>

#include "weft/fabric/capabilities.h"
#include "weft/fabric/forks.h"
#include "weft/fabric/operation.h"

namespace weft::fabric {

using WriteCall = decltype(fi_ops_rma::writemsg);

class SoftwareEndpoint {
 public:
  SoftwareEndpoint(const SoftwareTraits& traits, const Address& own);

  WriteCall write_call(WriteCall providers) const;
  void correct(Completion& arrival) const;
  static bool has_more_to_post(Operation& completed);
  // A paused peer keeps its sockets open. Only a dead one makes a path that worked refuse for long.
  bool is_dead(Path& blocked, uint64_t now_ms) const;

 private:
  const SoftwareTraits& traits_;
  std::optional<KeptFromChildren> sockets_;
};

}  // namespace weft::fabric
