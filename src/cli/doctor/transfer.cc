// Each rail gets a child of its own, in which OFI_NCCL_ONLY_RAIL leaves the devices no other way.
// The devices run at once, so a dead fabric costs one time-out for each rail.
#include "cli/doctor/transfer.h"

#include <dlfcn.h>
#include <sched.h>

#include <algorithm>
#include <climits>
#include <cstdlib>
#include <deque>
#include <map>

#include "cli/doctor/stream.h"
#include "cli/launch/launch.h"
#include "weft/base/environment.h"
#include "weft/base/text.h"

namespace weft::cli::doctor {
namespace {

// Where sysfs has the GPU, or nothing.
std::string pci_path_of_gpu(int gpu) {
  void* cuda = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  if (cuda == nullptr) return {};
  const auto get_device = reinterpret_cast<int (*)(int*, int)>(dlsym(cuda, "cuDeviceGet"));
  const auto get = reinterpret_cast<int (*)(int*, int, int)>(dlsym(cuda, "cuDeviceGetAttribute"));
  constexpr int kBus = 33, kSlot = 34, kDomain = 50;
  int device = 0, bus = 0, slot = 0, domain = 0;
  if (get_device == nullptr || get == nullptr || get_device(&device, gpu) != 0 ||
      get(&bus, kBus, device) != 0 || get(&slot, kSlot, device) != 0 ||
      get(&domain, kDomain, device) != 0) {
    return {};
  }
  char path[PATH_MAX];
  const std::string link = format("/sys/bus/pci/devices/%04x:%02x:%02x.0", domain, bus, slot);
  return realpath(link.c_str(), path) != nullptr ? path : "";
}

// NCCL uses GPUDirect only between a GPU and a NIC close to it; across sockets it may not work.
// Returns -1 if sysfs shows both and no GPU shares the NIC's PCI root.
int gpu_for(int device, const driver::Properties& properties) {
  const int gpus = (properties.pointer_support & nccl::kCudaMemory) != 0 ? driver::gpu_count() : 0;
  const Lines nic = split(properties.pci_path, '/');
  int best = -1;
  ptrdiff_t most_shared = 2;  // "sys" and "devices"
  for (int gpu = 0; gpu < gpus; ++gpu) {
    const Lines path = split(pci_path_of_gpu(gpu), '/');
    if (path.empty() || nic.empty()) return device % gpus;
    const ptrdiff_t shared =
        std::mismatch(nic.begin(), nic.end(), path.begin(), path.end()).first - nic.begin();
    if (shared <= most_shared) continue;
    most_shared = shared;
    best = gpu;
  }
  return best;
}

// Messages between the child and its parent hold one item for each device, after the kind.
std::string item_for(const Lines& items, size_t device) {
  return device < items.size() ? items[device] : "";
}

Lines values_of(const Lines& message) { return {message.begin() + 1, message.end()}; }

void drive(Parent& parent, const std::vector<Stream*>& streams, double timeout_s) {
  const auto is_busy = [](const Stream* stream) { return stream->is_busy(); };
  double moved_at_s = launch::now_s();
  for (double spoke_at_s = 0; std::any_of(streams.begin(), streams.end(), is_busy);) {
    const double now_s = launch::now_s();
    if (now_s - spoke_at_s > timeout_s / 10) {
      parent.step("moving data");
      spoke_at_s = now_s;
    }
    bool moved = false;
    for (Stream* stream : streams) moved = stream->advance() || moved;
    if (moved) {
      moved_at_s = launch::now_s();
    } else if (now_s - moved_at_s > timeout_s) {
      for (Stream* stream : streams) stream->give_up(timeout_s);
    } else if (now_s - moved_at_s > 0.1) {
      launch::wait_for_input({}, 0.001);
    } else {
      sched_yield();
    }
  }
}

// Runs in the child.
void transfer(Parent& parent, driver::Net& net, void* context, double timeout_s) {
  int count = 0;
  driver::check(net.devices(&count), "devices");
  std::vector<Stream::Site> sites;
  std::deque<Stream> receivers;
  Lines handles{"handles"};
  for (int device = 0; device < count; ++device) {
    parent.step(format("listening on device %d", device));
    driver::Properties properties;
    driver::check(net.get_properties(device, &properties), "getProperties");
    sites.push_back({net, context, device, gpu_for(device, properties),
                     (properties.pointer_support & nccl::kDmaBuf) != 0});
    if (sites.back().gpu >= 0) driver::use_gpu(sites.back().gpu);
    const Stream& receiver = receivers.emplace_back(sites.back());
    handles.push_back(receiver.error().empty() ? receiver.handle() : "");
  }
  parent.tell(handles);

  // A neighbour that has no handle for a device takes no part on it.
  const Lines next = parent.hear();
  const Lines previous = parent.hear();
  std::map<int, Stream> senders;
  std::vector<Stream*> streams;
  for (int device = 0; device < count; ++device) {
    if (!receivers[device].error().empty()) continue;
    if (!item_for(previous, device).empty()) streams.push_back(&receivers[device]);
    if (item_for(next, device).empty()) continue;
    streams.push_back(&senders.try_emplace(device, sites[device], next[device]).first->second);
  }
  drive(parent, streams, timeout_s);

  Lines results{"results"};
  for (int device = 0; device < count; ++device) {
    const auto sender = senders.find(device);
    results.push_back(
        launch::pack({sender == senders.end() ? "" : sender->second.error(),
                      receivers[device].error(), sites[device].gpu < 0 ? "" : "gpu"}));
  }
  parent.tell(results);
  parent.hear();  // every rank has finished
  parent.step("closing its connections");
}

struct Ring {
  int previous = -1;  // -1 for a rank that takes no part
  int next = -1;
  size_t rails = 0;  // the most that any rank has
};

// Ranks with the same place on their hosts follow each other.
Ring form_ring(launch::Group& group, size_t own_rails) {
  const Lines rails = group.all_gather(launch::to_bytes(own_rails));
  Ring ring;
  std::map<std::string, int> taken;
  std::vector<std::pair<int, int>> order;
  for (int rank = 0; rank < group.size(); ++rank) {
    const auto count = launch::from_bytes<size_t>(rails[rank]);
    ring.rails = std::max(ring.rails, count);
    if (count > 0) order.emplace_back(taken[group.host(rank)]++, rank);
  }
  std::sort(order.begin(), order.end());
  for (size_t i = 0; i < order.size(); ++i) {
    if (order[i].second != group.rank()) continue;
    ring.previous = order[(i + order.size() - 1) % order.size()].second;
    ring.next = order[(i + 1) % order.size()].second;
  }
  return ring;
}

std::string remedy_for(const std::string& error) {
  if (error.starts_with("wrong data")) {
    return "Take the hosts out of service: a job would compute wrong results.";
  }
  const auto says = [&](const char* words) { return error.find(words) != std::string::npos; };
  if (says("(ulimit -n)")) return "Raise the limit on open files.";
  if (says("(ulimit -l)")) return "Run `ulimit -l unlimited`.";
  if (says("container is out of memory"))
    return "Free some memory, or raise the container's limit.";
  if (error.starts_with("regMr of GPU") || error.starts_with("regMrDmaBuf")) {
    return "Check the host's peer-memory module and NVIDIA driver. OFI_NCCL_DISABLE_DMABUF=1 or "
           "OFI_NCCL_DISABLE_GDR=1 works around it.";
  }
  if (error.starts_with("regMr"))
    return "Raise the locked-memory and the container's memory limit.";
  if (says("CUDA error")) return "Check nvidia-smi for a full or failed GPU.";
  if (error.starts_with("listen")) return "Look in dmesg for the NIC's driver.";
  return "If every rail fails, check the firewall: on AWS the security group must allow all "
         "traffic both to and from itself. If one does, look in dmesg for that NIC.";
}

// One rail's test, as the parent sees it.
class RailTest {
 public:
  RailTest(const Session& session, const Inspection& plugin, const Ring& ring, size_t rail,
           Findings& findings)
      : session_(session), plugin_(plugin), ring_(ring), rail_(rail), findings_(findings) {}

  // A rank that lacks the rail still joins the collectives.
  void run(size_t own_rails) {
    if (rail_ < own_rails) {
      child_.emplace(session_.group, session_.timeout_s, [&](Parent& parent) {
        if (own_rails > 1) environment::set("OFI_NCCL_ONLY_RAIL", std::to_string(rail_));
        parent.step("initialising");
        const std::unique_ptr<driver::Net> net = driver::load_plugin(plugin_.path);
        void* context = nullptr;
        driver::check(net->init(&context, 0, driver::no_profiler), "init");
        transfer(parent, *net, context, session_.timeout_s);
        (void)net->finalize(context);
      });
    }
    exchange_handles(hear("handles"));
    const Lines results = hear("results");
    session_.group.barrier();
    if (!child_) return;
    child_->tell({});
    hear("nothing more");
    session_.echo(child_->log());
    judge(results);
    if (auto accident = child_->accident("transfer", format("rail %zu: the plugin", rail_))) {
      findings_.push_back(*accident);
    }
  }

 private:
  // The values of the next message of that kind, or none if the child ends first.
  Lines hear(const std::string& kind) {
    while (const auto message = child_ ? child_->hear() : std::nullopt) {
      if (message->at(0) == kind) return values_of(*message);
      if (message->at(0) == "error") fail("", message->at(1));
    }
    return {};
  }

  void exchange_handles(const Lines& handles) {
    Lines to_each(session_.group.size());
    if (child_) to_each[ring_.next] = to_each[ring_.previous] = launch::pack(handles);
    const Lines from_each = session_.group.all_to_all(to_each);
    if (!child_) return;
    if (!from_each[ring_.next].empty()) next_ = launch::unpack(from_each[ring_.next]);
    if (!from_each[ring_.previous].empty()) previous_ = launch::unpack(from_each[ring_.previous]);
    child_->tell(next_);
    child_->tell(previous_);
  }

  void judge(const Lines& results) {
    Lines verified[2];  // without and with GPU memory
    Lines untested;
    for (size_t device = 0; device < results.size(); ++device) {
      const Lines result = launch::unpack(results[device]);
      const std::string& sending = result.at(0);
      const std::string& receiving = result.at(1);
      const Lines nics = rails_of(child_->log(), device);
      const std::string nic = !nics.empty() ? join(nics, "+") : format("device %zu", device);
      if (!sending.empty()) fail(", " + nic + ", to " + describe(ring_.next), sending);
      const bool repeats = ring_.next == session_.group.rank() && receiving == sending;
      if (!receiving.empty() && !repeats) {
        fail(", " + nic + ", from " + describe(ring_.previous), receiving);
      }
      if (!sending.empty() || !receiving.empty()) continue;
      const bool paired = !item_for(next_, device).empty() && !item_for(previous_, device).empty();
      (paired ? verified[result.at(2).empty() ? 0 : 1] : untested).push_back(nic);
    }
    const char* path = ring_.next == session_.group.rank() ? "in loopback" : "between ranks";
    for (int gpu : {0, 1}) {
      if (verified[gpu].empty()) continue;
      findings_.push_back({"transfer", Grade::ok,
                           format("rail %zu: verified %s, in host %smemory, on ", rail_, path,
                                  gpu != 0 ? "and GPU " : "") +
                               join(verified[gpu], ", ")});
    }
    if (untested.empty()) return;
    findings_.push_back({"transfer", Grade::warning,
                         format("rail %zu: not tested both ways on ", rail_) +
                             join(untested, ", ") + ", as a neighbouring rank lacks that rail",
                         "Compare the other findings of the ranks."});
  }

  std::string describe(int rank) const {
    return rank == session_.group.rank() ? "itself" : session_.group.describe(rank);
  }

  void fail(const std::string& where, const std::string& error) {
    findings_.push_back({"transfer", Grade::failure,
                         format("rail %zu", rail_) + where + ": " + error, remedy_for(error)});
  }

  const Session& session_;
  const Inspection& plugin_;
  const Ring& ring_;
  const size_t rail_;
  Findings& findings_;
  std::optional<Child> child_;
  Lines next_;  // the neighbours' handles
  Lines previous_;
};

}  // namespace

void check_transfers(const Session& session, const Inspection& plugin, Findings& findings) {
  size_t rails = plugin.works() ? 1 : 0;
  for (const Device& device : plugin.devices) {
    if (plugin.works()) rails = std::max(rails, device.rails.size());
  }
  const Ring ring = form_ring(session.group, rails);
  for (size_t rail = 0; rail < ring.rails; ++rail) {
    launch::show_progress(session.group, format("Testing rail %zu of %zu", rail + 1, ring.rails));
    RailTest(session, plugin, ring, rail, findings).run(rails);
  }
}

}  // namespace weft::cli::doctor
