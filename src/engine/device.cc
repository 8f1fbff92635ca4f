#include "weft/engine/device.h"

#include <algorithm>
#include <utility>

#include "weft/base/error.h"
#include "weft/base/log.h"
#include "weft/base/mark.h"
#include "weft/base/text.h"
#include "weft/engine/worker.h"
#include "weft/protocol/rdma/stripes.h"

namespace weft::engine {

uint32_t Configuration::max_message_bytes() const {
  const size_t transfer = capabilities().max_transfer_bytes;
  if (capabilities().protocol == Protocol::sendrecv) return std::min(kMaxMessageBytes, transfer);
  return rdma::StripeLimits(settings.min_stripe_size, transfer).max_message_bytes();
}

Domains::Domains(const Configuration& configuration, const std::vector<size_t>& nics)
    : configuration_(configuration) {
  for (const size_t nic : nics) {
    domains_.push_back(std::make_unique<fabric::Domain>(configuration.fabric.nics.at(nic),
                                                        configuration.capabilities()));
    rails_.push_back(domains_.back().get());
  }
  budget_.emplace(*rails_.at(0), configuration.settings.cq_size);
}

std::shared_ptr<memory::Cache> Domains::cache_for(fid_ep* endpoint) {
  const auto make = [&](fid_ep* bound_to) {
    return std::make_shared<memory::Cache>(rails_, bound_to, configuration_.accelerator.get(),
                                           !configuration_.settings.mr_cache_disable);
  };
  if (configuration_.capabilities().regions_bind_to_endpoint) return make(endpoint);
  const std::lock_guard lock(mutex_);
  if (!cache_) cache_ = make(nullptr);
  return cache_;
}

std::vector<std::shared_ptr<Worker>> Device::running_workers() {
  std::vector<std::shared_ptr<Worker>> running;
  const std::lock_guard lock(mutex_);
  std::erase_if(workers_, [](const auto& worker) { return worker.expired(); });
  for (const auto& weak : workers_)
    if (auto worker = weak.lock(); worker && !worker->is_shut_down())
      running.push_back(std::move(worker));
  return running;
}

// Some releases call CUDA from fi_domain.
std::shared_ptr<Worker> Device::start_worker() {
  std::shared_ptr<Worker> worker;
  const auto start = [&] {
    auto domains = configuration_.workers_share_domains() ? domains_.lock() : nullptr;
    if (!domains) domains_ = domains = std::make_shared<Domains>(configuration_, plan_.rails);
    worker = std::make_shared<Worker>(*this, std::move(domains));
    worker->start();
  };
  if (configuration_.accelerator)
    configuration_.accelerator->outside_capture(start);
  else
    start();
  workers_.push_back(worker);
  return worker;
}

// Providers do not agree on the error for a NIC that is out of queue pairs, so any will do.
std::shared_ptr<Worker> Device::assign_worker() {
  const std::lock_guard lock(mutex_);
  const auto running = running_workers();
  if (std::ssize(running) < configuration_.settings.max_workers) {
    try {
      return start_worker();
    } catch (const Error& error) {
      if (running.empty()) throw;
      mark("worker-shared-for-want-of-endpoints");
      if (!std::exchange(has_run_short_, true))
        log::warn(format(
            "A communicator gets no endpoints of its own on %s, and shares another's, so an abort "
            "of one will fail both: %s",
            plan_.name.c_str(), error.what()));
    }
  }
  return running[turn_++ % running.size()];
}

}  // namespace weft::engine
