// Any 128 bytes are either refused with a reason, or give a handle that survives a round trip.
#include <algorithm>
#include <optional>
#include <string_view>

#include "tests/fuzz/require.h"
#include "weft/base/checksum.h"
#include "weft/base/error.h"
#include "weft/control/wire.h"

namespace weft::fuzz {
namespace {

using wire::Handle;
using HandleBytes = std::array<uint8_t, Handle::kSize>;

std::optional<Handle> try_decode(const HandleBytes& bytes) try {
  return Handle::decode(bytes.data());
} catch (const Error& error) {
  require(error.status() == Status::invalid_argument &&
              std::string_view(error.what()).find("handle") != std::string_view::npos,
          "a refusal blames the handle");
  return std::nullopt;
}

void check_round_trip(const Handle& handle) {
  require(!handle.addresses.empty() && handle.addresses.size() <= kMaxRails, "1 to 4 addresses");
  for (const fabric::Address& address : handle.addresses)
    require(address.size != 0 && address.well_formed(), "addresses are well formed");
  for (const unsigned char c : handle.host) require(c >= ' ' && c != 0x7f, "the host is printable");

  HandleBytes bytes;
  handle.encode(bytes.data());
  const Handle again = Handle::decode(bytes.data());
  require(again.protocol == handle.protocol && again.failover == handle.failover &&
              again.fabric == handle.fabric && again.worker == handle.worker &&
              again.listener == handle.listener && again.pid == handle.pid,
          "the fixed fields survive");
  require(again.addresses.size() <= handle.addresses.size() &&
              std::equal(again.addresses.begin(), again.addresses.end(), handle.addresses.begin()),
          "the first addresses survive");
  require(handle.host.starts_with(again.host), "the start of the host's name survives");
}

// Does what no mutation would find by chance.
void seal(HandleBytes& bytes) {
  constexpr size_t kChecked = Handle::kSize - sizeof(uint32_t);
  std::memcpy(bytes.data(), &wire::kMagic, sizeof wire::kMagic);
  bytes[sizeof wire::kMagic] = wire::kVersion;
  const uint32_t check = checksum(bytes.data(), kChecked);
  std::memcpy(bytes.data() + kChecked, &check, sizeof check);
}

void try_handle(const uint8_t* data, size_t size) {
  HandleBytes sealed;
  Handle{.addresses = {{.size = 1}}, .host = {}}.encode(sealed.data());
  HandleBytes bytes = sealed;
  seal(sealed);
  require(sealed == bytes, "this target seals a handle as the plugin does");

  std::copy_n(data, std::min(size, bytes.size()), bytes.begin());
  if (const auto handle = try_decode(bytes)) check_round_trip(*handle);
  seal(bytes);
  if (const auto handle = try_decode(bytes)) check_round_trip(*handle);
}

}  // namespace
}  // namespace weft::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  weft::fuzz::try_handle(data, size);
  return 0;
}
