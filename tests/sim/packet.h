// What travels between endpoints of the strict profiles, within a process or between two.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

namespace weft::sim {

// An endpoint's address: its process, that process's descriptor for the inbox, and a serial number.
// It fits CXI's 8 bytes, and is never used twice.
using Address = uint64_t;
constexpr int kSerialBits = 26;
constexpr int kDescriptorBits = 16;
constexpr Address inbox_of(Address address) { return address >> kSerialBits << kSerialBits; }

constexpr size_t kMaxPieceBytes = 64 << 10;

// One end of a path through the fabric.
struct Side {
  Address address = 0;
  int peer = 0;
  int nic = 0;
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
};

struct Packet : Header {
  std::vector<std::byte> payload;
  uint64_t fault_epoch = 0;  // when it entered this process's fabric
  bool lingering = false;    // it outlasted a fault, and its initiator has seen an error
  bool acknowledged = false;
  bool placed_once = false;
};
using PacketPtr = std::shared_ptr<Packet>;

}  // namespace weft::sim
