#include "weft/engine/protocol.h"

#include <algorithm>

#include "weft/base/invariant.h"

namespace weft::engine {

std::vector<ProtocolType::Description>& ProtocolType::all() {
  static auto& known = *new std::vector<Description>;  // threads may outlive static destructors
  return known;
}

const ProtocolType::Description& ProtocolType::for_fabric(weft::Protocol offered) {
  const auto found = std::ranges::find(all(), offered, &Description::needs);
  invariant(found != all().end(), "some protocol runs on what discovery chose");
  return *found;
}

}  // namespace weft::engine
