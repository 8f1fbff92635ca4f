#include "weft/protocol/rdma/grant_writer.h"

#include "weft/protocol/rdma/receiver.h"

namespace weft::rdma {

GrantWriter::~GrantWriter() { abandon(); }

void GrantWriter::post(GrantBatch& batch) { post(batch, batch.first->place, batch.local.iov_len); }

void GrantWriter::post_staged() {
  GrantBatch* const batch = std::exchange(staged_, nullptr);
  if (batch) path_ ? post(*batch) : unsent_.push(*batch);
}

// A comm keeps to one rail, so that few express endpoints need a poll.
void GrantWriter::choose_rail() {
  Link* const link = comm_.peer().links().any_usable(comm_.id());
  path_ = nullptr;
  if (!link) return;
  rail_ = link->rail;
  if (link->express.is_connected()) express_.set(rail_);
  path_ = link->express.is_connected() ? &link->express : &link->data;
  while (!unsent_.empty() && !comm_.has_failed()) post(static_cast<GrantBatch&>(*unsent_.pop()));
}

void GrantBatch::completed(const fabric::Completion& /*completion*/) {
  Request* request = first;
  --request->pending;
  for (size_t left = local.iov_len; (left -= sizeof(Grant)) != 0;)
    --(request = request->successor)->pending;
  shared.batches.give(*this);
}

void GrantBatch::failed(const fabric::Failure& failure) {
  static_cast<Receiver*>(first->comm)->grants_lost(*this, &failure);
}

void GrantBatch::discarded() { static_cast<Receiver*>(first->comm)->grants_lost(*this, nullptr); }

// A sender may read a grant, finish and exit before its NIC's acknowledgement is back. So a failed
// grant fails the receive only if the data does not come either.
void GrantWriter::lost(GrantBatch& batch, const fabric::Failure* failure) {
  in_doubt_.push(batch);
  if (comm_.peer().links().write_failed(batch.rail, failure) || is_abandoned_) abandon();
}

// The bytes are the same, so it does no harm if the first write landed.
void GrantWriter::repair(RailId rail) {
  in_doubt_.for_each([&](fabric::Operation& batch) {
    if (static_cast<GrantBatch&>(batch).rail != rail) return;
    batch.unlist();
    unsent_.push(batch);
  });
  choose_rail();
}

void GrantWriter::abandon() {
  is_abandoned_ = true;
  has_strays_ |= !in_doubt_.empty();
  if (staged_) unsent_.push(*std::exchange(staged_, nullptr));
  for (auto* list : {&in_doubt_, &unsent_})
    while (fabric::Operation* batch = list->pop()) batch->completed({});
}

}  // namespace weft::rdma
