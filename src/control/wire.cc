#include "weft/control/wire.h"

#include <algorithm>
#include <cstddef>

#include "weft/base/checksum.h"
#include "weft/base/error.h"
#include "weft/base/text.h"

namespace weft::wire {
namespace {

// The magic number and the version keep their places in every version.
struct PackedHandle {
  uint32_t magic;
  uint8_t version;
  uint8_t mode;  // the protocol, and kFailoverBit
  uint8_t fabric;
  uint8_t address_count;
  WorkerId worker;
  ListenerId listener;
  uint32_t pid;
  std::array<uint8_t, 100> tail;  // the addresses, then the host's name
  uint32_t check;
};
static_assert(sizeof(PackedHandle) == Handle::kSize);

constexpr uint8_t kFailoverBit = 0x80;
constexpr size_t kRoomForHost = 24;

constexpr std::array<std::string_view, 8> kFabrics{"efa", "efa-direct",  "cxi", "verbs;ofi_rxm",
                                                   "tcp", "tcp;ofi_rxm", "net", "shm"};

uint32_t check_of(const PackedHandle& packed) {
  return checksum(&packed, offsetof(PackedHandle, check));
}

// Four EFA addresses would fill the handle, but they differ in few bytes. So each is its size, then
// for every 8 bytes a mask of those that differ from the address before, followed by these.
void pack(const fabric::Address& address, const fabric::Address& previous,
          std::vector<uint8_t>& out) {
  out.push_back(address.size);
  size_t mask_at = 0;
  for (size_t i = 0; i < address.size; ++i) {
    if (i % 8 == 0) {
      mask_at = out.size();
      out.push_back(0);
    }
    if (address.bytes[i] == previous.bytes[i]) continue;
    out[mask_at] |= 1 << (i % 8);
    out.push_back(address.bytes[i]);
  }
}

[[noreturn]] void refuse(const std::string& why) {
  throw Error(Status::invalid_argument, "cannot connect: the peer's handle " + why);
}

template <class Next>
fabric::Address unpack(const fabric::Address& previous, Next next) {
  fabric::Address address;
  address.size = next();
  if (address.size == 0 || !address.well_formed()) refuse("is damaged.");
  uint8_t mask = 0;
  for (size_t i = 0; i < address.size; ++i) {
    if (i % 8 == 0) mask = next();
    address.bytes[i] = mask >> (i % 8) & 1 ? next() : previous.bytes[i];
  }
  return address;
}

}  // namespace

uint8_t fabric_code(const std::string& name) {
  const auto* known = std::ranges::find(kFabrics, name);
  return known != kFabrics.end() ? known - kFabrics.begin()
                                 : checksum(name.data(), name.size()) | 0x80;
}

std::string fabric_name(uint8_t code) {
  return std::string(code < kFabrics.size() ? kFabrics[code] : "another provider");
}

std::string printable(const char* text, size_t capacity) {
  std::string result(text, strnlen(text, capacity));
  std::replace_if(
      result.begin(), result.end(), [](unsigned char c) { return c < ' ' || c == 0x7f; }, '?');
  return result;
}

void Handle::encode(void* bytes) const {
  PackedHandle packed{};
  packed.magic = kMagic;
  packed.version = kVersion;
  packed.mode = protocol | (failover ? kFailoverBit : 0);
  packed.fabric = fabric;
  packed.worker = worker;
  packed.listener = listener;
  packed.pid = pid;

  std::vector<uint8_t> tail;
  fabric::Address previous;
  for (const fabric::Address& address : addresses) {
    auto longer = tail;
    pack(address, previous, longer);
    if (longer.size() + kRoomForHost > packed.tail.size()) break;
    tail = longer;
    previous = address;
    ++packed.address_count;
  }
  tail.insert(tail.end(), host.begin(), host.end());
  std::copy_n(tail.begin(), std::min(tail.size(), packed.tail.size()), packed.tail.begin());
  packed.check = check_of(packed);
  std::memcpy(bytes, &packed, sizeof packed);
}

Handle Handle::decode(const void* bytes) {
  PackedHandle packed{};
  std::memcpy(&packed, bytes, sizeof packed);
  if (const PackedHandle zeros{}; std::memcmp(&packed, &zeros, sizeof packed) == 0)
    refuse("is all zeros: its listen call failed or never ran.");
  if (packed.magic != kMagic)
    refuse("is not Weft's. Check that every rank loads the same net plugin.");
  if (packed.version != kVersion)
    refuse(format("has wire version %u, and this is version %u. Install one Weft on every host.",
                  packed.version, kVersion));

  Handle handle;
  handle.protocol = packed.mode & ~kFailoverBit;
  if (packed.check != check_of(packed) || packed.address_count == 0 ||
      packed.address_count > kMaxRails)
    refuse("is damaged.");
  handle.failover = packed.mode & kFailoverBit;
  handle.fabric = packed.fabric;
  handle.worker = packed.worker;
  handle.listener = packed.listener;
  handle.pid = packed.pid;

  size_t at = 0;
  const auto next = [&] {
    if (at == packed.tail.size()) refuse("is damaged.");
    return packed.tail[at++];
  };
  fabric::Address address;
  while (handle.addresses.size() < packed.address_count)
    handle.addresses.push_back(address = unpack(address, next));
  handle.host =
      printable(reinterpret_cast<const char*>(packed.tail.data()) + at, packed.tail.size() - at);
  return handle;
}

}  // namespace weft::wire
