// A small send with no grant is written at once into the receiver's bounce buffer. These keep the
// two ends' books of its cells, and of which message belongs to which receive.
#pragma once

#include <optional>

#include "weft/protocol/rdma/shared.h"

namespace weft::rdma {

class EagerSender {
 public:
  struct Message {
    Immediate immediate;
    uint32_t identity;  // see Doubts
    uint64_t offset;    // in the bounce buffer
  };

  void open(const ReceiversOffer& offer, int64_t own_max_bytes);
  bool may_take(size_t bytes) const { return static_cast<int64_t>(bytes) <= max_bytes_; }
  // `request` then waits for its grant too, which says how much of it the receiver takes.
  std::optional<Message> take(Request& request, uint32_t bytes, int tag, ReceiverId receiver);

  // Every grant comes here in order, with its number in range. It gives the request that has gone
  // ahead of it, or null.
  Request* count(const Grant& grant);
  bool awaits_grant(const Request& request) const;

  // The same, while nothing is ahead.
  void count_plainly(const Grant& grant) {
    cells_freed_ = grant.cells_freed;
    Tag& counts = tags_[grant.number];
    counts.tag = grant.tag;
    ++counts.grants;
  }

 private:
  struct Tag {
    uint64_t grants;  // read so far
    int tag;
  };

  struct Ahead {
    uint32_t count;       // messages still without a grant
    uint32_t cell_queue;  // their cells, four bits each, the oldest lowest
  };

  int64_t max_bytes_ = -1;
  uint8_t cells_taken_ = 0, cells_freed_ = 0;  // each bit flips
  uint32_t cell_bytes_ = 0;
  std::array<Tag, kNoNumber + 1> tags_{};
  std::array<Ahead, kNoNumber + 1> ahead_in_tag_{};
  std::array<Request*, kCells> ahead_{};  // by the cell that each began in
  std::array<uint32_t, kCells> messages_{};
};

// The receiver numbers its first tags, and counts the buffers of each.
class TagCounts {
 public:
  struct Tag {
    int tag;
    uint32_t grants;
    uint32_t limit;  // which `grants` may reach before an index could mean two buffers
  };

  TagId number_for(int tag);
  uint32_t size() const { return count_; }
  Tag& operator[](TagId number) { return tags_[number]; }

 private:
  uint32_t count_ = 0;
  std::array<Tag, kNumberedTags> tags_{};
};

class BounceBuffer {
 public:
  struct Cell {
    TagId number;
    uint32_t index;  // in its tag
    uint32_t bytes;
    uint32_t messages;  // that have begun here
    Receive* filled;    // by the last of them; its grant may be unread until the next comes
  };

  explicit BounceBuffer(Shared& shared);  // it has no cells if eager is off, or the budget is spent
  BounceBuffer(const BounceBuffer&) = delete;
  BounceBuffer& operator=(const BounceBuffer&) = delete;
  ~BounceBuffer();

  void describe(ReceiversOffer& offer) const;
  void retire_afterwards();

  bool occupy(CellId id, TagId number, uint32_t index, uint32_t bytes);  // false if it cannot be
  void free(CellId id);
  uint8_t cells_freed() const { return freed_; }

  // Messages whose receive is not posted yet.
  void leave_unclaimed(CellId id) { unclaimed_ |= 1 << id; }
  bool has_unclaimed() const { return unclaimed_ != 0; }
  std::optional<CellId> claim(TagId number, uint32_t index);

  void keep(CellId id, Receive& filled);
  void release_before(uint32_t sequence);  // which the sender is known to have read

  const Cell& operator[](CellId id) const { return cells_[id]; }
  const char* data(CellId id) const { return memory_->data + size_t{id} * cell_bytes_; }
  const memory::Region& region() const { return *memory_->region; }

 private:
  uint8_t occupied_ = 0, unclaimed_ = 0;
  uint8_t freed_ = 0;  // each bit flips
  int32_t max_bytes_ = -1;
  uint32_t cell_bytes_ = 0;
  Shared& shared_;
  std::optional<memory::Lease> memory_;
  std::array<Cell, kCells> cells_{};
};

}  // namespace weft::rdma
