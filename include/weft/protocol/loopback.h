// A receive comm's reads of this host's memory through its own NICs: flushes, and copies to the
// GPU. A CUDA call in their place could deadlock with NCCL's kernel.
#pragma once

#include "weft/fabric/verbs.h"
#include "weft/protocol/end.h"

namespace weft::protocol {

class Loopback;

struct OwnRead final : fabric::Read {
  explicit OwnRead(engine::Worker& worker) : Read(worker.roster()) {}
  void completed(const fabric::Completion& completion) override;
  void failed(const fabric::Failure& failure) override;
  void discarded() override;

  Loopback* loopback = nullptr;
  Request* request = nullptr;
  RailId rail{};
  uint32_t failures = 0;
  uint64_t covers = 0;  // a flush: the count of what was placed before it
  Buffer to{};
  const void* from = nullptr;
  const memory::Region* from_region = nullptr;
};

// Used under its worker's lock.
class Loopback {
 public:
  class Owner {
   public:
    virtual void copied(Request& request) = 0;

   protected:
    ~Owner() = default;
  };

  Loopback(End& comm, Owner& owner, Pool<OwnRead>& reads)
      : comm_(comm), owner_(owner), reads_(reads) {}
  Loopback(const Loopback&) = delete;
  Loopback& operator=(const Loopback&) = delete;
  ~Loopback();

  void placed(RailId rail) { ++placed_[rail]; }  // that NIC has written to one of NCCL's buffers
  bool needs_flush() const { return placed_ != flushed_; }
  void flush(Request& request, Buffer scratch, Buffer source);
  void copy(Request& request, Buffer to, const void* from, const memory::Region& from_region);

  void rail_closed(RailId rail);
  void tick();
  bool is_busy() const { return open_ != 0; }

 private:
  friend struct OwnRead;

  OwnRead& prepare(Request& request, Buffer to, const void* from, const memory::Region& region);
  void post(OwnRead& read, RailId rail);
  void start_copies();
  void finish(OwnRead& read);
  void give_up(const std::string& cause, RailId rail);

  std::array<uint64_t, kMaxRails> placed_{};
  std::array<uint64_t, kMaxRails> flushed_{};  // the count placed when a finished flush began
  End& comm_;
  Owner& owner_;
  Pool<OwnRead>& reads_;
  uint32_t open_ = 0;
  uint32_t turn_ = 0;
  uint32_t failing_ = 0;                      // copies that have failed, and are being made again
  std::optional<uint64_t> failing_since_ms_;  // there have been some
  RailSet failed_copies_;                     // since then
  uint64_t messages_heard_ = 0;
  struct Posted {
    uint32_t count = 0;
    uint32_t answers = 0;  // ticks since the latest in which the peer was heard
    uint64_t at_ms = 0;
  };
  std::array<Posted, kMaxRails> posted_;
  List<fabric::Operation> in_doubt_;   // until their rail has closed
  List<fabric::Operation> unstarted_;  // copies that wait for a rail
};

}  // namespace weft::protocol
