// A forked child inherits a socket provider's connections and keeps them open, so that a peer
// cannot tell when the parent aborts or dies. The child lets go of those named here.
#pragma once

#include "weft/fabric/address.h"

namespace weft::fabric {

// While it exists, children hold no socket that has this address at either end. Any thread may
// make one.
class KeptFromChildren {
 public:
  explicit KeptFromChildren(const Address& address);
  KeptFromChildren(const KeptFromChildren&) = delete;
  KeptFromChildren& operator=(const KeptFromChildren&) = delete;
  ~KeptFromChildren();

  // system() and posix_spawn() run no fork handlers. Call this when a connection has been made.
  static void close_on_exec();

 private:
  const Address address_;
};

}  // namespace weft::fabric
