// A rank in another process, which does what a test tells it. Between orders it leaves its plugin
// uncalled, as an idle NCCL does.
#pragma once

#include "tests/support/process.h"
#include "tests/support/stream.h"

namespace weft::test {

// One end of a connection, whose handle travels over the channel from the receiver to the sender.
Comm meet(Site site, const Channel& channel, bool sends);

class Peer {
 public:
  explicit Peer(const Environment& changes = {}, int device = 1);

  Child& process() { return child_; }

  // The peer has one connection. These make it, and return our end.
  Comm open_for_sending(Site site);
  Comm open_for_receiving(Site site);

  Handle listen();
  void close_listener();

  // These return at once, and `outcome` gives the peer's result.
  void connect(const Handle& handle);
  void carry(size_t bytes, uint64_t count);
  void carry_and_leave(size_t bytes, uint64_t count);
  bool finished() const { return child_.channel().readable(); }
  Status outcome();
  const std::string& latest_warning() const { return warning_; }

  // Closes everything and exits. Returns whether all of that went well.
  bool leave();

  // The plan of `carry`. Its count is the number of rounds.
  static Plan plan(size_t bytes) { return {{bytes}}; }

 private:
  Comm establish(Attempt& attempt);

  Child child_;
  Handle handle_{};
  std::string warning_;
};

}  // namespace weft::test
