#include "weft/transport/device.h"

#include <algorithm>

#include "weft/base/error.h"
#include "weft/base/text.h"
#include "weft/transport/rdma/stripes.h"
#include "weft/transport/worker.h"

namespace weft::transport {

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

uint32_t Domains::take_number() {
  const std::lock_guard lock(mutex_);
  if (free_numbers_.empty()) {
    if (numbers_made_ == kMaxReceivers)
      throw Error(
          Status::invalid_usage,
          format("cannot accept: the limit is %d receive comms on one device.", kMaxReceivers));
    if (free_numbers_.capacity() <= numbers_made_)  // so that give_number cannot fail
      free_numbers_.reserve(size_t{2} * numbers_made_ + 1);
    return numbers_made_++;
  }
  const uint32_t number = free_numbers_.back();
  free_numbers_.pop_back();
  return number;
}

void Domains::give_number(uint32_t number) {
  const std::lock_guard lock(mutex_);
  free_numbers_.push_back(number);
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

std::shared_ptr<Worker> Device::assign_worker() {
  const std::lock_guard lock(mutex_);
  const auto running = running_workers();
  if (std::ssize(running) >= configuration_.settings.max_workers)
    return running[turn_++ % running.size()];

  auto domains = domains_.lock();
  if (!domains) domains_ = domains = std::make_shared<Domains>(configuration_, plan_.rails);
  auto worker = std::make_shared<Worker>(*this, std::move(domains));
  worker->start();
  workers_.push_back(worker);
  return worker;
}

}  // namespace weft::transport
