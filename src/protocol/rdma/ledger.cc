#include "weft/protocol/rdma/ledger.h"

#include "weft/base/mark.h"

namespace weft::rdma {

Ledger::~Ledger() {
  for (auto* list : {&in_doubt_, &asked_, &lacking_})
    while (fabric::Operation* piece = list->pop()) shared_.pieces.give(static_cast<Piece&>(*piece));
}

// If its slot has been granted again, the write did land, and the verdict will say so.
void Ledger::doubt(Piece& piece) {
  const auto [record, part] = Place::of(piece.immediate());
  if (records_[record].identity == piece.identity) records_[record].rails[part] = 0;
  in_doubt_.push(piece);
}

// Nothing that took this rail can land any more, so what the receiver says of it is final, whatever
// the other rails do meanwhile. A write that was confirmed is only named: NCCL may have its source
// back.
void Ledger::repair(RailId rail) {
  Doubts doubts{comm_.id(), 0, {}};
  const auto name = [&](const Doubts::Write& write) {
    doubts.writes[doubts.count++] = write;
    if (doubts.count < doubts.writes.size()) return;
    comm_.peer().send(doubts);
    doubts.count = 0;
  };
  for (Record& record : records_) {
    const Immediate any = record.immediate;
    for (uint32_t part = 0; part < (any.is_eager() ? 1 : any.stripes()); ++part) {
      if (record.rails[part] != rail + 1) continue;
      record.rails[part] = 0;
      name({any.is_eager() ? any
                           : Immediate::stripe_of(any.receiver(), any.slot(), part, any.stripes()),
            record.identity, record.bytes[part], true});
    }
  }
  in_doubt_.for_each([&](fabric::Operation& operation) {
    auto& piece = static_cast<Piece&>(operation);
    if (piece.link->rail != rail) return;
    piece.unlist();
    asked_.push(piece);
    name({piece.immediate(), piece.identity, static_cast<uint32_t>(piece.local.iov_len), false});
  });
  if (doubts.count != 0) comm_.peer().send(doubts);
}

bool Ledger::on_verdict(const Verdict& verdict) {
  if (verdict.count > Doubts().writes.size()) return false;
  for (uint32_t i = 0; i < verdict.count; ++i) {
    fabric::Operation* const piece = asked_.pop();
    if (!piece) return false;
    if (verdict.lacking >> i & 1) {
      lacking_.push(*piece);
    } else {
      mark("write-in-doubt-had-landed");
      settle(*piece);
    }
  }
  return true;
}

void Ledger::settle_all() {
  for (auto* list : {&in_doubt_, &asked_, &lacking_})
    while (fabric::Operation* piece = list->pop()) settle(*piece);
}

void Ledger::settle(fabric::Operation& operation) {
  auto& piece = static_cast<Piece&>(operation);
  --piece.request->pending;
  shared_.pieces.give(piece);
}

}  // namespace weft::rdma
