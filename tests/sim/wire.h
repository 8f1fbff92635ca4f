// Carries the strict profiles' packets to and from other processes, under the world's lock.
//
// With the first such packet a thread starts that plays the NIC whenever nobody reads a CQ, and
// that notices dead processes. A process that talks only to itself has none, so it replays exactly.
#pragma once

#include <deque>
#include <map>
#include <memory>

#include "tests/sim/inbox.h"
#include "tests/sim/packet.h"

namespace weft::sim {

class Wire {
 public:
  Address address_for(uint64_t serial);
  bool is_local(Address address) const { return inbox_ && inbox_of(address) == inbox_->address(); }
  bool in_use() const { return has_thread_; }

  // False if that process is gone.
  bool send(const PacketPtr& packet);
  bool congested(Address to) const;
  void exchange();
  void bury_the_dead();

 private:
  struct Link {
    std::unique_ptr<Outbox> outbox;
    std::deque<PacketPtr> backlog;
  };

  static void flush(Link& link);
  static void* play_nic(void*);
  void start_thread();

  std::unique_ptr<Inbox> inbox_;
  std::map<Address, Link> links_;
  bool has_thread_ = false;
};

}  // namespace weft::sim
