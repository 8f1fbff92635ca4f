// Lines for NCCL's log. Each gets the prefix "NET/OFI". Any thread may call these.
#pragma once

#include <string>

namespace weft::log {

// The type of NCCL's logger. Until one is set, lines are dropped.
using Sink = void (*)(int level, unsigned long subsystems, const char* file, int line,
                      const char* format, ...);
constexpr int kWarn = 2;
constexpr int kInfo = 3;

void set_sink(Sink sink);

void warn(const std::string& text, const char* file = __builtin_FILE(),
          int line = __builtin_LINE());
void info(const std::string& text, const char* file = __builtin_FILE(),
          int line = __builtin_LINE());

}  // namespace weft::log
