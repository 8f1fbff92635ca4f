#include "weft/base/invariant.h"

#include <stdexcept>

#include "weft/base/text.h"

namespace weft {

void invariant_broken(const char* what, const char* file, int line) {
  throw std::logic_error(format("Weft has a bug, please report it: at %s:%d it is not true that %s",
                                file, line, what));
}

}  // namespace weft
