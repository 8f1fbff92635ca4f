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

  bool is_ready() const { return path_ != nullptr; }
  uint32_t staged() const { return staged_ ? staged_->local.iov_len / sizeof(Grant) : 0; }
  bool has_staged() const { return staged_ != nullptr; }

  // Begins a write with this receive's grant.
  static GrantBatch& begin(GrantBatch& batch, Request& first) {
    batch.first = &first;
    batch.local.iov_len = 0;
    return batch;
  }
  // Returns its sequence number.
  uint32_t add(GrantBatch& batch, Grant grant) {
    grant.sequence = sequence_;
    grant.check = grant.expected_check(sequence_++);
    std::memcpy(static_cast<char*>(batch.local.iov_base) + batch.local.iov_len, &grant,
                sizeof grant);
    batch.local.iov_len += sizeof grant;
    return grant.sequence;
  }
  void post(GrantBatch& batch) {
    batch.rail = rail_;
    batch.descriptor = batch.source.region->descriptors[rail_];
    batch.remote = {mailbox_.address + batch.first->place * sizeof(Grant), batch.local.iov_len,
                    mailbox_.keys[rail_]};
    shared_.worker.watch_express(express_);
    fabric::Endpoint::submit(batch, *path_);
  }

  // The batch that waits for more, or a new one.
  GrantBatch& stage(Request& request) {
    return staged_ ? *staged_ : *(staged_ = &begin(shared_.batches.take(), request));
  }
  void post_staged();

  void choose_rail();
  void lost(GrantBatch& batch, const fabric::Failure* failure);
  void repair(RailId rail);
  void abandon();  // nobody needs them any more

 private:
  uint64_t sequence_;
  GrantBatch* staged_ = nullptr;
  fabric::Path* path_ = nullptr;  // null while no rail is up
  RailId rail_{};
  RailSet express_;  // that rail, if it has an endpoint for grants
  Shared& shared_;
  engine::Comm& comm_;
  const Target mailbox_;
  bool is_abandoned_ = false;
  List<fabric::Operation> in_doubt_;  // until the sender's endpoint has closed
  List<fabric::Operation> unsent_;    // until a rail is up
};

}  // namespace weft::rdma
