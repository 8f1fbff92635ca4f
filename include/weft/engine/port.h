#pragma once

#include <deque>

#include "weft/fabric/verbs.h"
#include "weft/memory/arena.h"

namespace weft::engine {

class Worker;

// Which of a rail's endpoints.
enum class Role : uint8_t {
  data,     // also carries control messages, unless failover is on
  express,  // short writes that must not queue behind data; only where that is cheap
  control   // with failover on; it stays open while the others are replaced
};

struct PortId {
  RailId rail;
  Role role;
};

// An endpoint, with receives posted for control messages. Used under its worker's lock.
class Port final : fabric::Endpoint::Owner {
 public:
  Port(Worker& worker, PortId id);

  fabric::Endpoint& endpoint() { return endpoint_; }
  fabric::Purpose purpose() const;
  void post_receives();  // as many as are missing

 private:
  struct Inbound final : memory::Lease, fabric::Receive {
    explicit Inbound(Port& owner);
    void completed(const fabric::Completion& completion) override;
    void failed(const fabric::Failure& failure) override;
    void discarded() override {}

    Port& port;
  };

  void endpoint_failed(const fabric::Failure& failure) override;
  void wants_retry() override;

  fabric::Endpoint endpoint_;
  Worker& worker_;
  const PortId id_;
  std::deque<Inbound> receives_;
};

}  // namespace weft::engine
