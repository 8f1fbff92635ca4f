// A proxy's set-up calls: connecting, registering and closing.
#include "cli/bench/proxy.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>

#include "weft/base/text.h"

namespace weft::bench {
namespace {

using launch::now_s;

size_t page_bytes() { return sysconf(_SC_PAGESIZE); }

}  // namespace

Proxy::Proxy(driver::Net& net, const Plan& plan, Place place)
    : net_(net), plan_(plan), place_(std::move(place)) {
  if (plan.memory == driver::Memory::cuda) driver::use_gpu(place_.gpu);
  driver::check(net_.init(&context_, place_.thread + 1, driver::no_profiler), "init");
}

std::vector<std::string> Proxy::listen(const Role& role, int links_per_peer) {
  role_ = role;
  driver::Properties properties;
  driver::check(net_.get_properties(role.device, &properties), "getProperties");
  if (plan_.memory == driver::Memory::cuda && !(properties.pointer_support & nccl::kCudaMemory)) {
    throw Error(Status::invalid_usage, format("device %d (%s) cannot use GPU memory", role.device,
                                              properties.name.c_str()));
  }
  use_dmabuf_ = properties.pointer_support & nccl::kDmaBuf;

  const size_t peers = role.peers.size();
  std::vector<Link>& links = links_.empty() ? links_ : further_links_;
  links = std::vector<Link>(peers * links_per_peer);
  const double start_s = now_s();
  for (size_t i = 0; i < links.size(); ++i) {
    Link& link = links[i];
    link.peer = role.peers[i % peers];
    link.number = static_cast<int>(i / peers) * plan_.threads + place_.thread;
    require(net_.listen(context_, role.device, link.handle.data(), &link.listener), "listen", link);
    place_.pulse->beat();
  }
  listening_s_ = now_s() - start_s;

  std::vector<std::string> handles(peers);
  for (size_t i = 0; i < links.size(); ++i) handles[i % peers] += launch::to_bytes(links[i].handle);
  return handles;
}

Sample Proxy::connect(const std::vector<std::string>& handles) {
  std::vector<Link>& links = further_links_.empty() ? links_ : further_links_;
  for (size_t i = 0; i < links.size(); ++i) {
    links[i].handle = launch::from_bytes<decltype(Link::handle)>(handles[i % handles.size()].substr(
        i / handles.size() * nccl::kHandleSize, nccl::kHandleSize));
  }

  Sample sample;
  if (!further_links_.empty()) {
    signal(true, true);
    const double start_s = now_s();
    for (Link& link : further_links_) establish({&link, 1});
    sample.timed_s = listening_s_ + now_s() - start_s;
    return sample;
  }

  establish(links_);
  size_t bytes = Slots::kFirst;
  for (const size_t size : plan_.sizes) {
    const Slots slots(plan_, role_.peers.size(), size);
    if (moves_data(role_.pattern)) bytes = std::max(bytes, slots.bytes(slots.count));
  }
  for (Link& link : links_) {
    equip(link.in, bytes);
    equip(link.out, bytes);
  }
  return sample;
}

void Proxy::establish(std::span<Link> links) {
  unsigned idle_passes = 0;
  for (bool waiting = true; waiting; rest(idle_passes)) {
    waiting = false;
    for (Link& link : links) {
      if (link.out.comm && link.in.comm) continue;
      if (!link.out.comm) {
        require(net_.connect(context_, role_.device, link.handle.data(), &link.out.comm), "connect",
                link);
      }
      if (!link.in.comm) {
        require(net_.accept(link.listener, &link.in.comm), "accept", link);
        if (link.in.comm) require(net_.close_listen(link.listener), "closeListen", link);
      }
      if (link.out.comm && link.in.comm) {
        place_.pulse->beat();
        idle_passes = 0;
      } else {
        place_.pulse->await("a connection with", link.peer);
        waiting = true;
      }
    }
  }
  place_.pulse->await(nullptr, -1);
}

// NCCL's proxy thread yields as soon as it is idle. Spinning a little first keeps the system call
// out of small messages' latency.
void Proxy::rest(unsigned& idle_passes) {
  if (++idle_passes > 64) sched_yield();
}

void Proxy::equip(Lane& lane, size_t bytes) {
  lane.buffer.emplace(bytes, plan_.memory, place_.gpu);
  lane.mhandle = register_memory(lane.comm, *lane.buffer, 0, bytes);
  place_.pulse->beat();
}

void* Proxy::register_memory(void* comm, const driver::Buffer& buffer, size_t offset, size_t size) {
  void* mhandle = nullptr;
  const int fd = use_dmabuf_ && size == buffer.size() ? buffer.export_dmabuf() : -1;
  if (fd < 0) {
    driver::check(net_.reg_mr(comm, buffer.data() + offset, size, buffer.type(), &mhandle),
                  "regMr");
    return mhandle;
  }
  const Status status =
      net_.reg_mr_dmabuf(comm, buffer.data(), size, buffer.type(), 0, fd, &mhandle);
  close(fd);
  driver::check(status, "regMrDmaBuf");
  return mhandle;
}

Sample Proxy::measure(size_t size, uint64_t iterations) {
  if (links_.empty()) return {};
  const double start_s = now_s();
  Sample sample = role_.pattern == Pattern::registration ? time_registration(iterations)
                  : role_.pattern == Pattern::idle       ? time_idle_polls(iterations)
                                                         : time_traffic(size, iterations);
  sample.wall_s = now_s() - start_s;
  return sample;
}

Sample Proxy::time_registration(uint64_t iterations) {
  void* const comm = links_[0].in.comm;
  const size_t page = page_bytes();
  // A free page between regions keeps a cache from merging them.
  const auto register_region = [&](size_t number) {
    return register_memory(comm, *region_memory_, 2 * page * number, page);
  };
  if (regions_.empty()) {
    region_memory_.emplace(2 * page * plan_.regions, plan_.memory, place_.gpu);
    for (int number = 0; number < plan_.regions; ++number) {
      regions_.push_back(register_region(number));
      place_.pulse->beat();
    }
  }

  place_.line_up();
  Sample sample;
  const double start_s = now_s();
  for (uint64_t i = 0; i < iterations; ++i) {
    const uint64_t scattered = (++batches_ * 0x9e3779b97f4a7c15) >> 32;
    driver::check(net_.dereg_mr(comm, register_region((scattered * regions_.size()) >> 32)),
                  "deregMr");
    place_.pulse->beat();
  }
  sample.timed_s = now_s() - start_s;
  return sample;
}

void Proxy::disconnect() {
  for (void* region : regions_) {
    driver::check(net_.dereg_mr(links_[0].in.comm, region), "deregMr");
    place_.pulse->beat();
  }
  regions_.clear();
  for (std::vector<Link>* links : {&further_links_, &links_}) {
    for (Link& link : *links) {
      for (Lane* lane : {&link.out, &link.in}) {
        if (lane->buffer) require(net_.dereg_mr(lane->comm, lane->mhandle), "deregMr", link);
        lane->buffer.reset();
      }
      require(net_.close_send(link.out.comm), "closeSend", link);
      require(net_.close_recv(link.in.comm), "closeRecv", link);
      place_.pulse->beat();
    }
    links->clear();
  }
  batches_ = 0;
}

void Proxy::finalize() { driver::check(net_.finalize(context_), "finalize"); }

}  // namespace weft::bench
