// Checks of our own logic, which stay on in every build. Input from NCCL, a peer or a provider is
// validated with an error of its own instead.
#pragma once

namespace weft {

[[noreturn, gnu::cold]] void invariant_broken(const char* what, const char* file, int line);

// Throws std::logic_error. That stops the worker, so its comms fail with this text, and the
// process lives on.
inline void invariant(bool holds, const char* what, const char* file = __builtin_FILE(),
                      int line = __builtin_LINE()) {
  if (!holds) [[unlikely]]
    invariant_broken(what, file, line);
}

}  // namespace weft
