#include "cli/bench/server.h"

#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include <barrier>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <thread>

#include "cli/bench/raw.h"
#include "driver/log_capture.h"
#include "weft/base/text.h"

namespace weft::bench {
namespace {

using Strings = std::vector<std::string>;

// Counted page by page: the kernel's running total can lag by more than a comm's whole size.
int64_t resident_bytes() {
  long kib = 0;
  if (FILE* file = fopen("/proc/self/smaps_rollup", "re")) {
    for (char line[256]; fgets(line, sizeof line, file);) {
      if (std::string_view(line).starts_with("Rss:")) kib = strtol(line + 4, nullptr, 10);
    }
    fclose(file);
  }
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

// From Weft's line "Device 0 (name): 2 rails: a b". Other plugins log nothing like it.
Strings rails_of(int device) {
  const std::string start = format("NET/OFI Device %d (", device);
  for (const driver::LogLine& line : driver::captured_log()) {
    const size_t count_at = line.text.find("): ");
    if (!line.text.starts_with(start) || count_at == std::string::npos) continue;
    Strings words = split(std::string_view(line.text).substr(count_at + 3), ' ');
    if (words.size() > 2 && words[1].starts_with("rail")) return {words.begin() + 2, words.end()};
  }
  return {};
}

class Server {
 public:
  Server(const Plan& plan, const Contender& contender, const launch::Group& group,
         launch::Channel& channel, Pulses& pulses)
      : plan_(plan),
        contender_(contender),
        group_(group),
        channel_(channel),
        pulses_(pulses),
        proxies_(plan.threads),
        gate_(plan.threads) {}

  void run() {
    for (int thread = 1; thread < plan_.threads; ++thread) {
      helpers_.emplace_back([this, thread] {
        while (take_job(thread)) {
        }
      });
    }
    for (bool quit = false; !quit;) {
      launch::wait_for_input({channel_.fd()}, 60);
      const std::optional<std::string> request = channel_.receive();
      if (channel_.closed()) _exit(cli::kFailure);
      if (!request) continue;
      or_die([&] {
        Strings items = launch::unpack(*request);
        const auto order = launch::from_bytes<Order>(items.at(0));
        items.erase(items.begin());
        Strings answer = obey(order, items);
        answer.insert(answer.begin(), "");
        channel_.send(launch::pack(answer), plan_.launch.timeout_s);
        quit = order.step == Order::Step::quit;
      });
    }
    on_all_threads(nullptr);
    for (std::thread& helper : helpers_) helper.join();
  }

 private:
  Strings obey(const Order& order, const Strings& items) {
    switch (order.step) {
      case Order::Step::describe: return load();
      case Order::Step::listen: return listen(order, items);
      case Order::Step::connect: return {launch::to_bytes(connect(items))};
      case Order::Step::measure:
        return {launch::to_bytes(
            sample_all([&](int t) { return proxies_[t]->measure(order.size, order.count); }))};
      case Order::Step::settle: on_all_threads([&](int t) { proxies_[t]->settle(); }); break;
      case Order::Step::disconnect:
        on_all_threads([&](int t) { proxies_[t]->disconnect(); });
        break;
      case Order::Step::quit:
        for (std::optional<Proxy>& proxy : proxies_) proxy->finalize();
        break;
    }
    return {};
  }

  Strings load() {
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
          Proxy::Place{group_.rank(), thread, gpu, &pulses_[thread], [this] { line_up(); }});
    });
    driver::check(net_->devices(&devices_), "devices");
    if (devices_ < 1) throw Error(Status::system_error, "the plugin found no device");

    Strings answer{contender_.plugin, net_->name(), launch::to_bytes(net_->version())};
    for (int device = 0; device < devices_; ++device) {
      driver::Properties properties;
      driver::check(net_->get_properties(device, &properties), "getProperties");
      Strings names = rails_of(device);
      names.insert(names.begin(), {properties.name, launch::to_bytes(properties.pointer_support)});
      answer.push_back(launch::pack(names));
    }
    return answer;
  }

  Strings listen(const Order& order, const Strings& peers) {
    if (order.device >= devices_) {
      throw Error(Status::invalid_argument,
                  format("there is no device %d: the plugin has %d", order.device, devices_));
    }
    Role role{order.pattern,
              {},
              order.leads,
              order.device < 0 ? group_.local_rank() % devices_ : order.device};
    for (const std::string& peer : peers) role.peers.push_back(launch::from_bytes<int>(peer));

    resident_before_ = resident_bytes();
    std::vector<Strings> by_thread(plan_.threads);
    on_all_threads(
        [&](int t) { by_thread[t] = proxies_[t]->listen(role, static_cast<int>(order.count)); });
    Strings by_peer;
    for (size_t peer = 0; peer < peers.size(); ++peer) {
      Strings handles;
      for (const Strings& of_thread : by_thread) handles.push_back(of_thread[peer]);
      by_peer.push_back(launch::pack(handles));
    }
    return by_peer;
  }

  Sample connect(const Strings& by_peer) {
    Sample sample = sample_all([&](int thread) {
      Strings handles;
      for (const std::string& packed : by_peer) {
        const Strings by_thread = launch::unpack(packed);
        if (by_thread.size() != proxies_.size())
          throw Error(Status::remote_error, kPeerDidNotListen);
        handles.push_back(by_thread[thread]);
      }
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
      const std::lock_guard lock(last_words_);
      channel_.send(launch::pack({error.what()}), plan_.launch.timeout_s);
      _exit(cli::kFailure);
    }
  }

  const Plan& plan_;
  const Contender& contender_;
  const launch::Group& group_;
  launch::Channel& channel_;
  Pulses& pulses_;
  const std::vector<int> cpus_ = allowed_cpus();

  std::unique_ptr<driver::Net> net_;
  int devices_ = 0;
  std::vector<std::optional<Proxy>> proxies_;
  int64_t resident_before_ = 0;

  std::vector<std::thread> helpers_;
  std::function<void(int)> job_;
  std::barrier<> gate_;
  std::atomic<uint64_t> arrivals_{0};
  std::mutex last_words_;
};

}  // namespace

int serve(const Plan& plan, const Contender& contender, const launch::Group& group,
          launch::Channel& channel, Pulses& pulses) {
  dup2(STDERR_FILENO, STDOUT_FILENO);  // a library's chatter must not spoil the report
  Server(plan, contender, group, channel, pulses).run();
  return 0;
}

}  // namespace weft::bench
