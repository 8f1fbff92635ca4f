// One thread's comms, driven as one of NCCL's proxy threads drives them.
#pragma once

#include <array>
#include <atomic>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "cli/bench/plan.h"
#include "driver/net.h"

namespace weft::bench {

// A thread's sign of life, in memory shared with the process that watches it.
struct alignas(128) Pulse {
  std::atomic<uint64_t> beats{0};
  std::atomic<const char*> awaited{nullptr};  // a literal, so it is valid in both processes
  std::atomic<int> peer{-1};

  void beat() { beats.store(beats.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed); }
  void await(const char* what, int rank) {
    awaited.store(what, std::memory_order_relaxed);
    peer.store(rank, std::memory_order_relaxed);
  }
};

// All calls come from one thread, and throw Error if the plugin fails. The destructor makes no
// call to the plugin: after a failure the process just ends.
class alignas(128) Proxy {  // so that threads share no cache line
 public:
  struct Place {
    int rank;
    int thread;
    int gpu;
    Pulse* pulse;
    std::function<void()> line_up;  // returns when every thread of the process has called it
  };
  Proxy(driver::Net& net, const Plan& plan, Place place);

  // Set-up takes two steps. listen gives a string of handles for each peer, and connect takes the
  // strings that they gave. The first links carry data; later ones are only timed.
  std::vector<std::string> listen(const Role& role, int links_per_peer);
  Sample connect(const std::vector<std::string>& handles);

  Sample measure(size_t size, uint64_t iterations);

  void settle();      // finishes every request, which needs the peers to do the same
  void disconnect();  // once the peers have settled
  void finalize();

 private:
  // One direction of a link. The counters restart with each Transfer.
  struct Lane {
    void* comm = nullptr;
    void* mhandle = nullptr;
    std::optional<driver::Buffer> buffer;
    uint32_t posted = 0;
    uint32_t arrived = 0;  // receives whose flush may still be under way
    uint32_t done = 0;
    std::array<void*, nccl::kMaxRequests> requests{};

    void*& request(uint32_t number) { return requests[number % requests.size()]; }
  };

  struct Link {
    int peer = 0;
    int number = 0;  // the same at both ends
    void* listener = nullptr;
    std::array<char, nccl::kHandleSize> handle{};
    Lane out, in;
  };

  // The same messages on each of some links.
  struct Transfer {
    size_t size = 8;
    size_t first_offset = 0;
    size_t stride = 0;
    uint32_t sends = 0;
    uint32_t receives = 0;
    uint32_t lead = UINT32_MAX / 2;  // how far sends may run ahead of finished receives
    uint32_t receive_window = 1;
  };

  // In proxy.cc.
  void establish(std::span<Link> links);
  void equip(Lane& lane, size_t bytes);
  void* register_memory(void* comm, const driver::Buffer& buffer, size_t offset, size_t size);
  Sample time_registration(uint64_t iterations);
  void rest(unsigned& idle_passes);

  // In traffic.cc.
  Sample time_traffic(size_t size, uint64_t iterations);
  Sample time_batch(const Slots& slots, uint32_t used);
  Sample time_idle_polls(uint64_t iterations);
  void signal(bool send, bool receive);
  void start(std::span<Link> links, const Transfer& transfer);
  void finish(std::span<Link> links, const Transfer& transfer);
  bool collect_receive(Link& link, const Transfer& transfer);
  bool post_sends(Link& link, const Transfer& transfer);
  bool post_receives(Link& link, const Transfer& transfer);
  bool collect_send(Link& link, const Transfer& transfer);
  bool is_done(const Link& link, void* request, const size_t* size);
  void require(Status status, const char* call, const Link& link);

  bool alone() const { return role_.peers.size() == 1 && role_.peers[0] == place_.rank; }

  driver::Net& net_;
  const Plan& plan_;
  Place place_;
  void* context_ = nullptr;
  Role role_;
  bool use_dmabuf_ = false;

  std::vector<Link> links_;  // starting with one to each peer
  std::vector<Link> further_links_;
  double listening_s_ = 0;

  std::optional<driver::Buffer> region_memory_;
  std::vector<void*> regions_;

  bool receives_left_waiting_ = false;
  uint64_t batches_ = 0;
  uint64_t calls_ = 0;
  double longest_gap_s_ = 0;
};

}  // namespace weft::bench
