#pragma once

#include "weft/fabric/endpoint.h"

namespace weft::engine {

class Worker;

// Which of a worker's endpoints. Only with failover on does a rail have one for control messages
// alone, which stays open while the data endpoints are replaced.
struct PortId {
  uint32_t rail;
  bool control_only;
};

// An endpoint, with receives posted for control messages. Used under its worker's lock.
class Port final : fabric::Client, fabric::Endpoint::Observer {
 public:
  Port(Worker& worker, PortId id);

  fabric::Endpoint& endpoint() { return endpoint_; }
  void post_receives();  // as many as are missing

 private:
  void post_receive(char* data, void* region);
  void completed(const fabric::Operation& operation, size_t received_bytes) override;
  void failed(const fabric::Operation& operation, const fabric::Failure& failure) override;
  void discarded(const fabric::Operation& operation) override;
  void write_arrived(uint64_t data, size_t bytes) override;
  void endpoint_failed(const fabric::Failure& failure) override;

  Worker& worker_;
  const PortId id_;
  const bool wide_cq_data_;
  fabric::Endpoint endpoint_;
};

}  // namespace weft::engine
