// The sending end of the RDMA protocol: it reads grants from its mailbox and writes to them.
#pragma once

#include <optional>

#include "weft/engine/comm.h"
#include "weft/protocol/rdma/format.h"
#include "weft/protocol/rdma/stripes.h"

namespace weft::rdma {

using engine::Buffer;
using engine::Request;

class Sender final : public engine::Sender {
 public:
  Sender(engine::Worker& worker, engine::Session& session, uint32_t listener,
         engine::Habits habits);
  ~Sender() override;

  void fenced() override;
  void resume() override;
  Request* try_send(Buffer buffer, int tag) override;
  stats::Missing missing(const engine::Wait& wait) const override;

 private:
  // The latest grant for one of the receiver's slots.
  struct Slot {
    Grant grant;
    Slot* next_offered;
    uint32_t bytes_written;
    enum class State : uint8_t { idle, offered, asked, written } state;
  };

  // The latest eager message that began in one of the receiver's cells.
  struct Cell {
    Request* request;
    Immediate immediate;
    uint32_t bytes;
  };

  struct NumberedTag {
    int tag;
    uint32_t grants;      // read so far
    uint32_t ahead;       // eager messages still without a grant
    uint32_t cell_queue;  // their cells, four bits each, the oldest lowest
  };

  Request& use_grant(Slot** place, Buffer buffer);
  Request* send_with_care(Slot** place, char* data, uint32_t bytes, const memory::Handle* handle);
  void on_leave(Slot& slot);
  Request* try_eager(char* data, uint32_t bytes, const memory::Handle* handle, int tag);
  void read_memory() override;
  bool take_grant(const Grant::Words& words);
  void write_granted(Request& request, const Slot& slot);
  void write_stripes(Request& request, const Slot& slot);
  void write_eager(Request& request);
  void write(Request& request, uint32_t rail, uint32_t offset, uint32_t bytes,
             const wire::Target& target, uint64_t target_offset, Immediate immediate,
             uint64_t stamp = 0);
  void completed(const fabric::Operation& operation, size_t received_bytes) override;

  wire::Target mailbox() const override;
  bool on_accept(const wire::Accept& accept) override;
  void on_message(const wire::Message& message) override;
  void replay(const wire::Report& report);

  const StripeLimits limits_;
  const bool wide_cq_data_;
  bool paused_ = true;  // until accepted, and from a fence until the receiver has reported
  std::optional<wire::Report> report_;

  memory::Lease mailbox_;
  uint32_t mailbox_position_ = 0;
  uint32_t next_sequence_ = wire::kFirstSequence;
  uint32_t asking_ = 0;  // slots that wait for leave
  Slot* first_offered_ = nullptr;
  Slot** end_of_offered_ = &first_offered_;

  int64_t eager_max_bytes_ = -1;
  uint32_t cell_bytes_ = 0;
  wire::Target bounce_{};
  uint32_t known_numbers_ = 0;  // a bit for each
  // Each bit flips when its cell is taken, is freed, or begins a message.
  uint8_t cells_taken_ = 0, cells_freed_ = 0, cells_sent_ = 0;
  std::array<NumberedTag, kNumberedTags> tags_{};
  std::array<Cell, kCells> cells_{};
  std::array<Slot, kSlots> slots_{};
};

}  // namespace weft::rdma
