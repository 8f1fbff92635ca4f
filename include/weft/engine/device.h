// A device, as NCCL counts them: up to four rails that carry each message together.
#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "weft/engine/numbers.h"
#include "weft/fabric/endpoint.h"
#include "weft/memory/cache.h"
#include "weft/platform/platform.h"
#include "weft/platform/terms.h"

namespace weft::engine {

class Worker;

// What is decided once for the process.
struct Configuration {
  Settings settings;
  std::unique_ptr<memory::Accelerator> accelerator;
  fabric::Discovery fabric;
  std::string host;
  std::string fabric_name;  // peers must have the same: "efa-direct", "tcp"

  const fabric::Capabilities& capabilities() const { return fabric.capabilities; }
  bool failover() const {
    return settings.rail_failover && capabilities().protocol == Protocol::rdma;
  }
  // A slow close must not hold up other communicators.
  bool workers_share_domains() const {
    return !fabric::defects_of(fabric.nics.at(0)).close_blocks_domain;
  }
  uint32_t max_message_bytes() const;
  int max_group() const { return capabilities().protocol == Protocol::rdma ? kMaxGroup : 1; }
};

// A device's open domains, which its workers share and the last of them closes. Any thread may
// call it.
class Domains {
 public:
  Domains(const Configuration& configuration, const std::vector<size_t>& nics);

  const std::vector<fabric::Domain*>& rails() const { return rails_; }
  const fabric::QueueBudget& budget() const { return *budget_; }

  // The device's one cache; or where regions bind to an endpoint, a new one for `endpoint`.
  std::shared_ptr<memory::Cache> cache_for(fid_ep* endpoint);

  // Counts the sessions that have lost a rail. True for the first to lose it, or the last to let
  // go.
  bool note_lost(uint32_t rail) { return lost_by_[rail]++ == 0; }
  bool forget_lost(uint32_t rail) { return --lost_by_[rail] == 0; }
  bool is_down(uint32_t rail) const { return lost_by_[rail] != 0; }

 private:
  const Configuration& configuration_;
  std::vector<std::unique_ptr<fabric::Domain>> domains_;
  std::vector<fabric::Domain*> rails_;
  std::optional<fabric::QueueBudget> budget_;
  std::array<std::atomic<uint32_t>, kMaxRails> lost_by_{};

  std::mutex mutex_;
  std::shared_ptr<memory::Cache> cache_;
};

// Any thread may call it.
class Device {
 public:
  Device(const Configuration& configuration, platform::DevicePlan plan, platform::Terms terms)
      : configuration_(configuration), plan_(std::move(plan)), terms_(terms) {}

  const Configuration& configuration() const { return configuration_; }
  const platform::DevicePlan& plan() const { return plan_; }
  const platform::Terms& terms() const { return terms_; }
  ReceiverNumbers& numbers() { return numbers_; }

  // A worker of the caller's own; past the cap or the NIC's limits, one that it must share.
  std::shared_ptr<Worker> assign_worker();
  std::vector<std::shared_ptr<Worker>> running_workers();

 private:
  std::shared_ptr<Worker> start_worker();

  const Configuration& configuration_;
  const platform::DevicePlan plan_;
  const platform::Terms terms_;
  ReceiverNumbers numbers_;

  std::recursive_mutex mutex_;
  std::weak_ptr<Domains> domains_;
  std::vector<std::weak_ptr<Worker>> workers_;
  size_t turn_ = 0;
  bool has_run_short_ = false;
};

}  // namespace weft::engine
