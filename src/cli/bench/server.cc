#include "cli/bench/server.h"

#include <pthread.h>
#include <sched.h>

#include <barrier>
#include <cstdlib>
#include <fstream>
#include <mutex>
#include <thread>

#include "cli/bench/raw.h"
#include "weft/base/text.h"

namespace weft::bench {
namespace {

using Step = Order::Step;

// Counted page by page: the kernel's running total can lag by more than a comm's whole size.
int64_t resident_bytes() {
  std::ifstream file("/proc/self/smaps_rollup");
  int64_t kib = 0;
  for (std::string word; file >> word && word != "Rss:";) {
  }
  file >> kib;
  return kib * 1024;
}

std::vector<int> allowed_cpus() {
  cpu_set_t set;
  std::vector<int> cpus;
  if (sched_getaffinity(0, sizeof set, &set) != 0) return cpus;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &set)) cpus.push_back(cpu);
  }
  return cpus;
}

class Server {
 public:
  Server(launch::Parent& parent, const Plan& plan, const Contender& contender,
         const launch::Group& group)
      : parent_(parent),
        plan_(plan),
        contender_(contender),
        group_(group),
        proxies_(plan.threads),
        gate_(plan.threads) {}

  void run() {
    or_die([this] {
      for (int thread = 1; thread < plan_.threads; ++thread) {
        helpers_.emplace_back([this, thread] {
          while (take_job(thread)) {
          }
        });
      }
      for (bool quit = false; !quit;) {
        const auto order = parent_.hear<Order>();
        parent_.tell(obey(order));
        quit = order.step == Step::quit;
      }
    });
    on_all_threads(nullptr);
    for (std::thread& helper : helpers_) helper.join();
  }

 private:
  Answer obey(const Order& order) {
    constexpr std::array kDoing{
        "starting", "listening", "connecting or registering", "measuring", "finishing its requests",
        "closing",  "finalizing"};
    parent_.step(kDoing.at(static_cast<size_t>(order.step)));
    switch (order.step) {
      case Step::describe: return {.description = load()};
      case Step::listen: return {.handles = listen(order.role, order.count)};
      case Step::connect: return {.sample = connect(order.handles)};
      case Step::measure:
        return {.sample = sample_all(
                    [&](int t) { return proxies_[t]->measure(order.size, order.count); })};
      case Step::settle: on_all_threads([&](int t) { proxies_[t]->settle(); }); break;
      case Step::disconnect: on_all_threads([&](int t) { proxies_[t]->disconnect(); }); break;
      case Step::quit:
        for (std::optional<Proxy>& proxy : proxies_) proxy->finalize();
        break;
    }
    return {};
  }

  Description load() {
    for (const std::string& setting : contender_.environment) {
      const size_t equals = setting.find('=');
      setenv(setting.substr(0, equals).c_str(), setting.c_str() + equals + 1, 1);
    }
    net_ = is_raw(contender_.plugin) ? open_raw(contender_.plugin)
                                     : driver::load_plugin(contender_.plugin, plan_.abi);
    int gpu = plan_.gpu;
    if (gpu < 0 && plan_.memory == driver::Memory::cuda)
      gpu = group_.local_rank() % std::max(driver::gpu_count(), 1);

    std::mutex one_init_at_a_time;  // as in NCCL
    on_all_threads([&](int thread) {
      const std::lock_guard lock(one_init_at_a_time);
      proxies_[thread].emplace(
          *net_, plan_,
          Proxy::Place{group_.rank(), thread, gpu, &parent_.pulse(thread), [this] { line_up(); }});
    });
    devices_ = driver::list_devices(*net_);
    return {net_->name(), net_->version(), devices_};
  }

  Handles listen(Role role, size_t links_per_peer) {
    const int count = static_cast<int>(devices_.size());
    if (role.device < 0) role.device = group_.local_rank() % count;
    if (role.device >= count) {
      throw Error(Status::invalid_argument,
                  format("there is no device %d: the plugin has %d", role.device, count));
    }
    const driver::Device& device = devices_[role.device];
    if (plan_.memory == driver::Memory::cuda && !device.takes(nccl::kCudaMemory)) {
      throw Error(Status::invalid_usage,
                  format("device %d (%s) cannot use GPU memory", role.device, device.name.c_str()));
    }
    Handles handles(role.peers.size(), Handles::value_type(links_per_peer * plan_.threads));
    resident_before_ = resident_bytes();
    on_all_threads([&](int t) { proxies_[t]->listen(role, device.takes(nccl::kDmaBuf), handles); });
    return handles;
  }

  Sample connect(const Handles& handles) {
    for (const auto& of_peer : handles) {
      if (of_peer.empty()) throw Error(Status::remote_error, kPeerDidNotListen);
    }
    Sample sample = sample_all([&](int thread) {
      const Sample mine = proxies_[thread]->connect(handles);
      // Only now, so that threads which the plugin has started stay free to run elsewhere.
      if (plan_.pin && !cpus_.empty()) pin(thread);
      return mine;
    });
    sample.memory_bytes = resident_bytes() - resident_before_;
    return sample;
  }

  void pin(int thread) const {
    cpu_set_t set;
    CPU_ZERO(&set);
    CPU_SET(cpus_[(group_.local_rank() * plan_.threads + thread) % cpus_.size()], &set);
    if (const int error = pthread_setaffinity_np(pthread_self(), sizeof set, &set)) {
      throw Error(Status::system_error, format("cannot pin a thread: %s", strerror(error)));
    }
  }

  Sample sample_all(const std::function<Sample(int)>& job) {
    std::vector<Sample> samples(plan_.threads);
    on_all_threads([&](int thread) { samples[thread] = job(thread); });
    Sample total;
    for (const Sample& sample : samples) total.add_parallel(sample);
    return total;
  }

  // Threads last as long as the process, since a plugin may tie its endpoints to them.
  void on_all_threads(std::function<void(int)> job) {
    job_ = std::move(job);
    take_job(0);
  }

  bool take_job(int thread) {
    gate_.arrive_and_wait();
    if (!job_) return false;
    or_die([&] { job_(thread); });
    gate_.arrive_and_wait();
    return true;
  }

  // Unlike gate_, it does not sleep, so the threads leave it together.
  void line_up() {
    const uint64_t threads = plan_.threads;
    const uint64_t goal = (arrivals_++ / threads + 1) * threads;
    while (arrivals_ < goal) sched_yield();
  }

  void or_die(const std::function<void()>& work) {
    try {
      work();
    } catch (const std::exception& error) {
      parent_.fail(error.what());
    }
  }

  launch::Parent& parent_;
  const Plan& plan_;
  const Contender& contender_;
  const launch::Group& group_;
  const std::vector<int> cpus_ = allowed_cpus();

  std::unique_ptr<driver::Net> net_;
  std::vector<driver::Device> devices_;
  std::vector<std::optional<Proxy>> proxies_;
  int64_t resident_before_ = 0;

  std::vector<std::thread> helpers_;
  std::function<void(int)> job_;
  std::barrier<> gate_;
  std::atomic<uint64_t> arrivals_{0};
};

}  // namespace

void serve(launch::Parent& parent, const Plan& plan, const Contender& contender,
           const launch::Group& group) {
  Server(parent, plan, contender, group).run();
}

}  // namespace weft::bench
