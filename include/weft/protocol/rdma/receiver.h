// The receiving end of the RDMA protocol: it grants buffers, and counts the writes into them.
#pragma once

#include <bitset>
#include <optional>

#include "weft/engine/comm.h"
#include "weft/protocol/rdma/format.h"

namespace weft::rdma {

using engine::Buffer;
using engine::Request;

class Receiver final : public engine::Receiver {
 public:
  Receiver(engine::Worker& worker, engine::Session& session, const wire::Connect& request,
           engine::Habits habits);
  ~Receiver() override;

  void write_arrived(uint32_t immediate, uint32_t bytes, uint32_t rail) override;
  Request* try_receive(const Buffer* buffers, const int* tags, uint32_t count) override;
  void send_deferred() override;
  void retry() override;
  void fenced() override;
  void resume() override;
  stats::Missing missing(const engine::Wait& wait) const override;
  uint64_t bytes_awaited(const engine::Wait& wait) const override;

 private:
  // One granted buffer. Slots are not reused in order, so a tag that waits holds up no other.
  struct Slot {
    char* data;
    Request* request;
    uint32_t size;
    uint16_t index;    // in its tag
    uint8_t number;    // of its tag
    uint8_t position;  // in its request
    uint8_t stripes_seen;
    uint8_t use;
    uint8_t next_free;
    bool counted;  // against the worker's allowance
    enum class State : uint8_t { free, waiting, copying } state;
  };

  // An eager message in the bounce buffer.
  struct Cell {
    Immediate immediate;
    uint32_t bytes;
    Slot* copying_to;
  };

  struct NumberedTag {
    int tag;
    uint32_t grants;
    std::array<uint8_t, kSlots> slot_by_index;
  };

  uint8_t number_for(int tag);
  Slot* waiting_slot(uint32_t number, uint32_t index);
  void grant(Request& request, uint32_t position, Buffer buffer, int tag, uint8_t number,
             bool counted);
  bool may_hold_grants() const;
  void write_grants(uint32_t first, uint32_t count);
  void grants_delivered(const fabric::Operation& operation);

  bool apply(Immediate immediate, uint32_t bytes);
  bool take_eager(Immediate immediate, uint32_t bytes);
  void claim_early_message(Slot& slot);
  void copy_out(uint32_t cell, Slot& slot);
  void start_gpu_copy(uint32_t cell, uint32_t rail);
  void start_waiting_copies(uint32_t rail);
  void finish_copy(uint32_t cell, Slot& slot);
  void finish(Slot& slot);

  void completed(const fabric::Operation& operation, size_t received_bytes) override;
  void failed(const fabric::Operation& operation, const fabric::Failure& failure) override;
  void describe_early_sends(wire::Accept& accept) const override;
  void on_message(const wire::Message& message) override;
  void finish_without_peer() override;

  const wire::Target mailbox_;
  const bool posts_are_costly_;
  const memory::Lease grant_source_;  // laid out as the mailbox is
  uint32_t next_sequence_ = wire::kFirstSequence;
  uint32_t next_entry_ = 0;
  uint32_t first_unsent_ = 0;
  uint32_t unsent_ = 0;
  uint32_t open_slots_ = 0;
  uint8_t first_free_ = 0;
  bool owes_report_ = false;

  std::optional<memory::Lease> bounce_;  // none if eager is off, or the worker's budget is spent
  uint32_t eager_max_bytes_ = 0;
  uint32_t cell_bytes_ = 0;
  uint32_t numbered_tags_ = 0;
  uint8_t cells_occupied_ = 0;
  uint8_t cells_unclaimed_ = 0;  // that begin a message whose receive is not posted yet
  uint8_t cells_arrived_ = 0, cells_freed_ = 0;  // each bit flips
  std::array<Cell, kCells> cells_{};
  std::array<NumberedTag, kNumberedTags> tags_{};

  std::array<Slot, kSlots> slots_{};
  std::bitset<kSlots> asked_;     // for leave, which is still to be given
  uint32_t copies_waiting_ = 0;   // cells whose copy to the GPU waits for a rail
  uint32_t first_copy_rail_ = 0;  // to try when no peer can say which rails work
  std::array<Request*, kMailboxEntries> undelivered_{};  // whose grant each entry holds
};

}  // namespace weft::rdma
