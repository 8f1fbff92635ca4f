#include "driver/log_capture.h"

#include <unistd.h>

#include <algorithm>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <mutex>

#include "weft/base/log.h"
#include "weft/base/text.h"

namespace weft::driver {
namespace {

constexpr size_t kMaxLines = 10000;

int level_to_echo() {
  const char* wanted = getenv("NCCL_DEBUG");
  if (!wanted) return 0;
  if (equal_ignoring_case(wanted, "WARN")) return log::kWarn;
  if (equal_ignoring_case(wanted, "INFO")) return log::kInfo;
  return equal_ignoring_case(wanted, "TRACE") ? log::kInfo + 2 : 0;
}

struct Log {
  std::mutex mutex;
  std::deque<LogLine> lines;
  const int echo_level = level_to_echo();
};

// Never destroyed: a plugin's threads and destructors may log while the process exits.
Log& the_log() {
  static Log& log = *new Log;
  return log;
}

}  // namespace

void capture_log(int level, unsigned long, const char*, int, const char* pattern, ...) {
  char text[4096];
  va_list arguments;
  va_start(arguments, pattern);
  vsnprintf(text, sizeof text, pattern, arguments);
  va_end(arguments);

  Log& kept = the_log();
  if (level <= kept.echo_level) {
    fprintf(stderr, "[%d] %s %s\n", getpid(), level == log::kWarn ? "WARN" : "INFO", text);
  }
  const std::lock_guard lock(kept.mutex);
  if (kept.lines.size() == kMaxLines) kept.lines.pop_front();
  kept.lines.push_back({level, text});
}

std::vector<LogLine> captured_log() {
  const std::lock_guard lock(the_log().mutex);
  return {the_log().lines.begin(), the_log().lines.end()};
}

void clear_log() {
  const std::lock_guard lock(the_log().mutex);
  the_log().lines.clear();
}

std::string latest_warning() {
  const std::lock_guard lock(the_log().mutex);
  const auto& lines = the_log().lines;
  const auto found = std::find_if(lines.rbegin(), lines.rend(),
                                  [](const LogLine& line) { return line.level == log::kWarn; });
  return found == lines.rend() ? std::string() : found->text;
}

}  // namespace weft::driver
