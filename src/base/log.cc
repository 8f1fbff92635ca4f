#include "weft/base/log.h"

#include <atomic>
#include <cstring>

namespace weft::log {
namespace {

constexpr unsigned long kInitAndNet = 1 | 16;  // NCCL_DEBUG=INFO shows INIT without being asked

std::atomic<Sink> current_sink{nullptr};

void emit(int level, const std::string& text, const char* file, int line) {
  const Sink sink = current_sink.load(std::memory_order_acquire);
  const char* slash = std::strrchr(file, '/');
  if (sink) sink(level, kInitAndNet, slash ? slash + 1 : file, line, "NET/OFI %s", text.c_str());
}

}  // namespace

void set_sink(Sink sink) { current_sink.store(sink, std::memory_order_release); }

void warn(const std::string& text, const char* file, int line) { emit(kWarn, text, file, line); }
void info(const std::string& text, const char* file, int line) { emit(kInfo, text, file, line); }

}  // namespace weft::log
