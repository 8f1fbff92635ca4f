#pragma once

#include "weft/protocol/rdma/shared.h"

namespace weft::rdma {

// With failover on, what a sender must know to mend a rail: which one each slot's and each cell's
// latest writes took, and which writes are in doubt. Used under its worker's lock.
class Ledger {
 public:
  Ledger(Shared& shared, engine::Comm& comm) : shared_(shared), comm_(comm) {}
  Ledger(const Ledger&) = delete;
  Ledger& operator=(const Ledger&) = delete;
  ~Ledger();

  struct Place {
    static Place of(Immediate immediate) {
      if (immediate.is_eager()) return {kSlots + immediate.cell(), 0};
      return {immediate.slot(), immediate.stripe()};
    }
    uint32_t record, part;
  };
  void note(Piece& piece, Place place, uint32_t identity) {
    Record& record = records_[place.record];
    piece.identity = record.identity = identity;
    record.immediate = piece.immediate();
    record.bytes[place.part] = piece.local.iov_len;
    record.rails[place.part] = piece.link->rail + 1;
  }

  void doubt(Piece& piece);  // it has failed, or was discarded
  void repair(RailId rail);
  bool on_verdict(const Verdict& verdict);  // false if nobody asked for it
  Piece* take_lacking() { return static_cast<Piece*>(lacking_.pop()); }
  bool is_settled() const { return in_doubt_.empty() && asked_.empty() && lacking_.empty(); }
  void settle_all();  // the receiver has everything that it granted

 private:
  struct Record {
    Immediate immediate;  // of one of its writes
    uint32_t identity;
    std::array<uint8_t, kMaxStripes> rails;  // plus 1; or 0 if nothing is to be said of it
    std::array<uint32_t, kMaxStripes> bytes;
  };

  void settle(fabric::Operation& operation);

  std::array<Record, kSlots + kCells> records_{};
  Shared& shared_;
  engine::Comm& comm_;
  List<fabric::Operation> in_doubt_;  // until the receiver's endpoint has closed
  List<fabric::Operation> asked_;     // until its verdict, in order
  List<fabric::Operation> lacking_;   // until a rail is up
};

}  // namespace weft::rdma
