#pragma once

#include "weft/protocol/rdma/shared.h"

namespace weft::rdma {

// Writes a receiver's grants into its sender's mailbox. Those for neighbouring slots can share a
// write. A receive is not done until its grant's write is: an eager send needs that grant, and
// NCCL may never call again. Used under its worker's lock.
class GrantWriter {
 public:
  GrantWriter(Shared& shared, engine::Comm& comm, const SendersOffer& offer)
      : sequence_(offer.first_sequence), shared_(shared), comm_(comm), mailbox_(offer.mailbox) {}
  GrantWriter(const GrantWriter&) = delete;
  GrantWriter& operator=(const GrantWriter&) = delete;
  ~GrantWriter();

  bool is_ready() const { return path_ != nullptr && !has_strays_; }
  // Writes that failed and were never fenced. One could still land on a later grant.
  bool has_strays() const { return has_strays_; }
  bool has_lost() const { return !in_doubt_.empty() || !unsent_.empty(); }
  uint32_t staged() const { return staged_ ? staged_->local.iov_len / sizeof(Grant) : 0; }
  bool has_staged() const { return staged_ != nullptr; }

  uint32_t sequence() const { return sequence_; }  // of the next grant
  // This needs a rail, and a spare batch.
  [[gnu::always_inline]] void post_alone(Request& receive, int tag, const Grant::Terms& terms) {
    GrantBatch& batch = shared_.batches.take_spare();
    write(batch.local.iov_base, tag, terms);
    batch.first = &receive;
    post(batch, receive.place, sizeof(Grant));
  }
  [[gnu::always_inline]] void stage(Request& receive, int tag, const Grant::Terms& terms) {
    if (!staged_) {
      staged_ = &shared_.batches.take();
      staged_->first = &receive;
      staged_->local.iov_len = 0;
    }
    iovec& bytes = staged_->local;
    write(static_cast<char*>(bytes.iov_base) + bytes.iov_len, tag, terms);
    bytes.iov_len += sizeof(Grant);
    if (terms.next != receive.place + 1U || bytes.iov_len == GrantBatch::kMostBytes) post_staged();
  }
  void await() { shared_.worker.await_express(express_); }  // for a receive that has its data
  void post_staged();

  void choose_rail();
  void lost(GrantBatch& batch, const fabric::Failure* failure);
  void repair(RailId rail);
  void abandon();  // nobody needs them any more

 private:
  void write(void* to, int tag, const Grant::Terms& terms) {
    const Grant::Words words = Grant::words_of(sequence_++, tag, terms);
#pragma GCC unroll 6
    for (size_t i = 0; i < words.size(); ++i) static_cast<uint64_t*>(to)[i] = words[i];
  }
  [[gnu::always_inline]] void post(GrantBatch& batch, size_t slot, size_t bytes) {
    const size_t rail = rail_;
    batch.rail = rail_;
    batch.descriptor = batch.region->descriptors[rail];
    batch.aim(batch.local.iov_base, bytes, mailbox_.address + slot * sizeof(Grant),
              mailbox_.keys[rail]);
    fabric::Endpoint::submit(batch, *path_);
  }
  void post(GrantBatch& batch);

  uint64_t sequence_;
  GrantBatch* staged_ = nullptr;
  fabric::Path* path_ = nullptr;  // null while no rail is up
  RailId rail_{};
  RailSet express_;  // the rails whose endpoints for grants it has used
  Shared& shared_;
  engine::Comm& comm_;
  const Target mailbox_;
  bool is_abandoned_ = false;
  bool has_strays_ = false;
  List<fabric::Operation> in_doubt_;  // until the sender's endpoint has closed
  List<fabric::Operation> unsent_;    // until a rail is up
};

}  // namespace weft::rdma
