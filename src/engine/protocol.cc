#include "weft/engine/protocol.h"

#include <algorithm>

#include "weft/base/invariant.h"

namespace weft::engine {

std::vector<ProtocolType::Description>& ProtocolType::all() {
  static auto& known = *new std::vector<Description>;  // threads may outlive static destructors
  return known;
}

const ProtocolType::Description& ProtocolType::for_fabric(
    const fabric::Capabilities& capabilities) {
  const Description* best = nullptr;
  for (const Description& type : all())
    if (type.suits(capabilities) && (!best || type.number > best->number)) best = &type;
  invariant(best != nullptr, "some protocol runs on what discovery chose");
  return *best;
}

const char* ProtocolType::name_of(uint8_t number) {
  const auto found = std::ranges::find(all(), number, &Description::number);
  return found != all().end() ? found->name : "unknown";
}

}  // namespace weft::engine
