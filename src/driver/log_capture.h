// What plugins write to NCCL's logger. That logger has no context argument, so there is one log
// for the process. Any thread may call these.
#pragma once

#include <string>
#include <vector>

namespace weft::driver {

struct LogLine {
  int level;  // log::kWarn, log::kInfo, or another of NCCL's levels
  std::string text;
};

// The logger that Net::init passes. It keeps the latest 10,000 lines, and copies them to standard
// error when NCCL_DEBUG is WARN, INFO or TRACE, as NCCL would.
[[gnu::format(printf, 5, 6)]] void capture_log(int level, unsigned long subsystems,
                                               const char* file, int line, const char* pattern,
                                               ...);

// The lines kept so far, oldest first.
std::vector<LogLine> captured_log();
void clear_log();

// The text of the last warning kept, or nothing.
std::string latest_warning();

}  // namespace weft::driver
