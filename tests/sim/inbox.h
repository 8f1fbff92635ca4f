// Shared memory through which other processes, or other threads, send records to one reader.
//
// Each writer has a lane of its own, so one that is killed or stopped blocks nobody. The memory is
// an anonymous file that writers open through /proc, so nothing is left behind.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "tests/sim/packet.h"

namespace weft::sim {

struct InboxMemory {
  static constexpr size_t kLanes = 256;
  static constexpr size_t kLaneBytes = 1 << 20;
  static constexpr size_t kPrefixBytes = 8;  // a record's length; 0 sends the reader to the start

  struct Lane {
    alignas(64) std::atomic<uint64_t> written;
    alignas(64) std::atomic<uint64_t> read;
    alignas(64) std::atomic<pid_t> writer;
  };

  std::atomic<Address> owner;  // 0 once closed
  std::atomic<uint32_t> lanes_used;
  Lane lanes[kLanes];
  alignas(4096) std::byte records[kLanes][kLaneBytes];
};

// The reading end. One thread at a time.
class Inbox {
 public:
  explicit Inbox(uint64_t serial);
  Inbox(const Inbox&) = delete;
  Inbox& operator=(const Inbox&) = delete;
  ~Inbox();

  Address address() const { return address_; }
  bool has_writers() const { return memory_->lanes_used.load(std::memory_order_relaxed) != 0; }

  // Offers each record to `take(record)`. A refusal leaves it and the rest of its lane.
  template <typename Take>
  void drain(Take take) {
    const uint32_t used = memory_->lanes_used.load(std::memory_order_acquire);
    for (uint32_t index = 0; index < used; ++index) {
      InboxMemory::Lane& lane = memory_->lanes[index];
      const uint64_t end = lane.written.load(std::memory_order_acquire);
      const uint64_t start = lane.read.load(std::memory_order_relaxed);
      uint64_t at = start;
      while (at != end) {
        const size_t offset = at % InboxMemory::kLaneBytes;
        std::byte* record = memory_->records[index] + offset;
        const uint64_t bytes = *reinterpret_cast<const uint64_t*>(record);
        if (bytes != 0 && !take(record + InboxMemory::kPrefixBytes)) break;
        at += bytes != 0 ? bytes : InboxMemory::kLaneBytes - offset;
      }
      if (at != start) lane.read.store(at, std::memory_order_release);
    }
  }

 private:
  int descriptor_;
  pid_t process_;
  Address address_;
  InboxMemory* memory_;
};

// A writer's lane. One thread at a time.
class Outbox {
 public:
  // Null if that inbox does not exist.
  static std::unique_ptr<Outbox> open(Address inbox);
  Outbox(const Outbox&) = delete;
  Outbox& operator=(const Outbox&) = delete;
  ~Outbox();

  bool closed() const { return memory_->owner.load(std::memory_order_relaxed) != address_; }
  // Also notices a reader that was killed, at the price of a system call.
  bool reader_lives() const;

  // Room for one record, or null if the lane is full. The reader sees it after publish().
  std::byte* reserve(size_t bytes) {
    constexpr size_t kLaneBytes = InboxMemory::kLaneBytes;
    const size_t needed = (bytes + InboxMemory::kPrefixBytes + 63) & ~size_t{63};
    size_t offset = written_ % kLaneBytes;
    const size_t skipped = offset + needed > kLaneBytes ? kLaneBytes - offset : 0;
    const uint64_t end = written_ + skipped + needed;
    if (end - read_ > kLaneBytes) {
      read_ = lane_->read.load(std::memory_order_acquire);
      if (end - read_ > kLaneBytes) return nullptr;
    }
    if (skipped != 0) {
      *reinterpret_cast<uint64_t*>(records_ + offset) = 0;
      offset = 0;
    }
    *reinterpret_cast<uint64_t*>(records_ + offset) = needed;
    written_ = end;
    return records_ + offset + InboxMemory::kPrefixBytes;
  }
  void publish() { lane_->written.store(written_, std::memory_order_release); }

 private:
  Outbox(Address address, ino_t inode, InboxMemory* memory);

  Address address_;
  ino_t inode_;
  InboxMemory* memory_;
  InboxMemory::Lane* lane_ = nullptr;
  std::byte* records_ = nullptr;
  uint64_t written_ = 0;
  uint64_t read_ = 0;  // as last seen
};

constexpr pid_t process_of(Address address) {
  return pid_t(address >> (kSerialBits + kDescriptorBits));
}

}  // namespace weft::sim
