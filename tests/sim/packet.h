// What travels between endpoints of the strict profiles, within a process or between two.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

namespace weft::sim {

// An endpoint's address: its process, that process's descriptor for the inbox, and a serial number.
// It fits CXI's 8 bytes.
using Address = uint64_t;
constexpr int kSerialBits = 26;
constexpr int kDescriptorBits = 16;
constexpr Address inbox_of(Address address) { return address >> kSerialBits << kSerialBits; }

// In the strict profiles the serial number is a NIC, a slot of that NIC, and the slot's life, from
// 1. The slot stands for EFA's queue-pair number or CXI's PID, and the life for EFA's Q_Key. CXI
// has no such thing, so its names have a life of 0, which means whoever has the slot.
constexpr int kLifeBits = 13;
constexpr int kSlotBits = 8;
constexpr size_t kSlotsPerNic = size_t{1} << kSlotBits;
constexpr Address slot_of(Address address) { return address >> kLifeBits << kLifeBits; }
constexpr Address nic_of(Address address) { return address >> (kLifeBits + kSlotBits); }

constexpr size_t kMaxPieceBytes = 64 << 10;

// One end of a path through the fabric.
struct Side {
  Address address = 0;
  int peer = 0;
  int nic = 0;
  Address name = 0;     // what address vectors hold
  uint64_t serial = 0;  // counts its process's endpoints
};

// A long receive that has completed, and that the efa fabric fails if its sender cannot be told.
struct Receipt {
  Address endpoint = 0;  // 0 for none
  uint64_t receive = 0;
  void* context = nullptr;
  uint64_t flags = 0;
};

struct Header {
  enum Type : uint8_t {
    message,        // a whole short send
    announcement,   // a long send, without its payload
    proceed,        // the answer to that, once a receive has matched
    message_piece,  // the payload that follows
    write_piece,
    read_request,
    read_reply,
    ack,  // the end of an operation, with or without an error
    lost_receipt,
  };

  Type type = ack;
  uint8_t retries_forever = 1;  // when no receive is posted
  uint16_t fixed_delay = 0;     // if set, each step takes this long, which keeps order
  int error = 0;
  Side from;
  Address to = 0;
  uint64_t operation = 0;  // the initiator's number for it
  uint64_t flags = 0;
  uint64_t tag = 0;
  uint64_t data = 0;
  uint64_t remote_address = 0;
  uint64_t key = 0;
  uint64_t total_bytes = 0;
  uint64_t offset = 0;  // of this piece within the operation
  uint64_t bytes = 0;
  Receipt receipt;
};

struct Packet : Header {
  std::vector<std::byte> payload;
  uint64_t fault_epoch = 0;   // when it entered this process's fabric
  bool lingering = false;     // it outlasted a fault, and its initiator has seen an error
  bool misdelivered = false;  // the endpoint that it named has closed, and another has its slot
  bool acknowledged = false;
  bool placed_once = false;
};
using PacketPtr = std::shared_ptr<Packet>;

}  // namespace weft::sim
