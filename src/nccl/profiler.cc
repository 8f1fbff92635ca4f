#include "weft/nccl/profiler.h"

#include <dlfcn.h>

#include <atomic>

#include "weft/base/environment.h"
#include "weft/base/text.h"
#include "weft/platform/nccl_environment.h"

namespace weft::nccl::profiler {
namespace {

std::atomic<Profiler> current{nullptr};
std::atomic<bool> parents_may_be_blank{false};
std::atomic<bool> has_library{false};

// What NCCL 2.27 passes as a parent. It fills it in only for a profiler that follows proxy steps,
// yet its callback follows `operation` for any profiler. 2.26, whose ABI is the same, passes
// something larger: taking that for this can only lose an event.
struct Parent {
  void* step_event;
  void* operation;
};

// Transfers are described as the socket transport's are, which existing profilers can read.
struct SocketEvent {
  static constexpr int64_t kPluginId = 2 << 16 | 1;
  static constexpr int kStart = 0, kStop = 1;

  uint8_t type = 1;
  alignas(8) int descriptor = -1;
  int is_receive;
  size_t bytes;
};

}  // namespace

void set_callback(Profiler callback, bool before_v11) {
  if (!callback) return;
  parents_may_be_blank = before_v11 && platform::loaded_nccl_version() / 100 != 226;
  current = callback;
}

void look_for_library() {
  const std::string name = environment::get("NCCL_PROFILER_PLUGIN");
  void* const loaded = dlopen("libnccl-profiler.so", RTLD_LAZY | RTLD_NOLOAD);
  has_library = loaded || (!name.empty() && !equal_ignoring_case(name, "none"));
  if (loaded) dlclose(loaded);
}

// With no profiler loaded, NCCL leaves the event unwritten.
void offer_events(protocol::End& comm, protocol::Request& first, void* const* parents,
                  const size_t* sizes) {
  const Profiler callback = current;
  bool is_wanted = has_library;
  for (auto* request = &first; request && callback && parents; request = request->next_in_group) {
    void* const parent = *parents++;
    SocketEvent description{.is_receive = request->direction == protocol::Direction::receive,
                            .bytes = *sizes++};
    if (!parent || (parents_may_be_blank && !static_cast<const Parent*>(parent)->operation))
      continue;
    void* event = nullptr;
    if (callback(&event, SocketEvent::kStart, parent, SocketEvent::kPluginId, &description) ==
        Result::ok)
      request->event = event;
    if (request->event) {
      first.has_extras = true;
      is_wanted = true;
    }
  }
  comm.events_declined =
      is_wanted ? 0 : std::min<size_t>(comm.events_declined + 1, kPauses.size() - 1);
  comm.calls_until_profiled = kPauses[comm.events_declined];
}

void stop_event(protocol::Request& request) {
  void* event = std::exchange(request.event, nullptr);
  static_cast<void>(
      current.load()(&event, SocketEvent::kStop, nullptr, SocketEvent::kPluginId, nullptr));
}

}  // namespace weft::nccl::profiler
