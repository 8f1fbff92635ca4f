// The handle and the control messages, as bytes. docs/protocol.md explains their use.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <string>
#include <type_traits>
#include <vector>

#include "weft/base/limits.h"
#include "weft/base/settings.h"
#include "weft/fabric/address.h"
#include "weft/platform/terms.h"

namespace weft::wire {

static_assert(std::endian::native == std::endian::little);

constexpr uint32_t kMagic = 0x74666557;  // "Weft"
constexpr uint8_t kVersion = 2;

// Counters start just below their wrap, so that every test crosses it.
constexpr uint32_t kFirstSequence = UINT32_MAX - 40;
constexpr bool precedes(uint32_t a, uint32_t b) { return static_cast<int32_t>(a - b) < 0; }

// What listen gives NCCL to pass to connect.
struct Handle {
  static constexpr size_t kSize = 128;

  Protocol protocol = Protocol::rdma;
  bool failover = false;
  uint8_t fabric = 0;  // see fabric_code
  uint64_t worker = 0;
  uint32_t listener = 0;
  uint32_t pid = 0;
  std::vector<fabric::Address> addresses;  // of the first rails, as many as fit
  std::string host;                        // cut to fit

  void encode(void* bytes) const;
  static Handle decode(const void* bytes);  // throws if they are no handle of this version
};

// A fabric's name in one byte, and back as far as that is possible.
uint8_t fabric_code(const std::string& name);
std::string fabric_name(uint8_t code);

// Text from a peer, made safe for a log line.
std::string printable(const char* text, size_t capacity);

enum class Kind : uint8_t {
  // Delivered once and in order.
  hello,
  connect,
  accept,
  reject,
  bye,
  gone,
  report,
  settled,
  leave,
  // Harmless if repeated or overtaken.
  probe,
  credit,
};
constexpr bool is_sequenced(Kind kind) { return kind < Kind::probe; }

// Registered memory that a peer may write to.
struct Target {
  uint64_t address;
  std::array<uint32_t, kMaxRails> keys;
};

// Opens a session, and later announces new data endpoints.
struct Hello {
  static constexpr Kind kKind = Kind::hello;
  // Why the generation rose, if not for the failure of that rail in this session.
  static constexpr uint8_t kFollowingYou = 0xfe;
  static constexpr uint8_t kOtherCause = 0xff;

  uint64_t from_worker;
  uint64_t to_worker;  // its address may have passed to another
  platform::Terms terms;
  uint32_t generation;
  uint32_t pid;
  uint32_t listener;  // the first that the dialler calls
  uint8_t rails;
  uint8_t cause;
  std::array<char, 66> host;
  std::array<fabric::Address, kMaxRails> control, data;
};

// Every message about one comm starts with the number that its sender gave it.
struct Connect {
  static constexpr Kind kKind = Kind::connect;
  uint32_t comm;
  uint32_t listener;
  Target mailbox;
};

struct Accept {
  static constexpr Kind kKind = Kind::accept;
  uint32_t comm;
  uint32_t receiver;
  uint32_t generation;
  uint32_t early_bytes;     // the largest message that may go before its receive is announced
  uint32_t early_messages;  // and how many
  uint32_t tag_salt;        // keeps an earlier comm's messages from matching
  Target bounce;
};

struct Reject {
  static constexpr Kind kKind = Kind::reject;
  uint32_t comm;
};

// This end has closed, with nothing in flight.
struct Bye {
  static constexpr Kind kKind = Kind::bye;
  uint32_t comm;
  uint32_t messages_sent;  // sendrecv only
};

// The session is over.
struct Gone {
  static constexpr Kind kKind = Kind::gone;
  uint32_t closing;  // 1 if its sender's endpoints are about to close
};

// After a fence, the receiver says what it still lacks.
struct Report {
  static constexpr Kind kKind = Kind::report;
  uint32_t comm;
  uint32_t generation;
  uint32_t cells_arrived;
  std::array<uint8_t, kMaxSends / 8> waiting;  // a bit for each slot
  std::array<uint8_t, kMaxSends> uses;
};

// The sender answers with writes that were delivered although the receiver never heard of them.
struct Settled {
  static constexpr Kind kKind = Kind::settled;
  struct Write {
    uint32_t immediate;
    uint32_t bytes;
  };
  uint32_t comm;
  uint32_t generation;
  uint32_t count;
  std::array<Write, 32> writes;
};

// The sender asks for leave to use a conditional grant, and the receiver gives it.
struct Leave {
  static constexpr Kind kKind = Kind::leave;
  uint32_t comm;
  uint32_t slot;
};

struct Probe {
  static constexpr Kind kKind = Kind::probe;
  // The last says that the worker which was called has gone, and another has its address.
  enum Role : uint64_t { ping, pong, stranger };
  uint64_t role;
  uint64_t to_worker;
  fabric::Address reply_to;
};

// Sendrecv: the receiver's counts of receives. From the sender, the count that it waits for.
struct Credit {
  static constexpr Kind kKind = Kind::credit;
  uint32_t comm;
  uint32_t posted;    // that the provider has taken
  uint32_t accepted;  // from NCCL, if the rest wait to be asked for; otherwise the same
  int32_t tag;
  // By position, of the latest receives. They are 0xffffffff unless all so far had that tag.
  std::array<uint32_t, kMaxReceives> rooms;
};

struct Message {
  static constexpr size_t kHeaderSize = 32;
  static constexpr size_t kMaxSize = 704;

  template <class Body>
  static Message of(const Body& body) {
    static_assert(std::has_unique_object_representations_v<Body>, "padding would leak");
    static_assert(sizeof body <= sizeof(Message::body));
    Message message;
    message.kind = Body::kKind;
    message.size = kHeaderSize + sizeof body;
    std::memcpy(message.body.data(), &body, sizeof body);
    return message;
  }

  template <class Body>
  Body as() const {
    Body result;
    std::memcpy(static_cast<void*>(&result), body.data(), sizeof result);
    return result;
  }

  // Writes `size` bytes, with their checksum.
  void encode(void* bytes) const;
  // False if the bytes are not a whole, well-formed message of this version.
  bool decode(const void* bytes, size_t received);

  uint64_t check = 0;
  uint32_t magic = kMagic;
  uint8_t version = kVersion;
  Kind kind = Kind::probe;
  uint16_t size = 0;
  uint64_t session = 0;  // as the addressee knows it
  uint32_t sequence = 0;
  uint32_t acknowledged = 0;  // the next sequence number that its sender expects
  std::array<char, kMaxSize - kHeaderSize> body;
};
static_assert(sizeof(Message) == Message::kMaxSize);

}  // namespace weft::wire
