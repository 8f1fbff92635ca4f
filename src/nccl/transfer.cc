// NCCL's data-path calls. Each takes its worker's lock once, and allocates nothing.
#include <atomic>
#include <mutex>

#include "weft/nccl/calls.h"
#include "weft/transport/comm.h"

namespace weft::nccl {
namespace {

using transport::Comm;
using transport::Direction;
using transport::Request;

std::atomic<Profiler> current_profiler{nullptr};

// Transfers are described as the socket transport's are, which existing profilers can read.
struct SocketEvent {
  static constexpr int64_t kPluginId = 2 << 16 | 1;
  static constexpr int kStart = 0, kStop = 1;

  uint8_t type = 1;
  alignas(8) int descriptor = -1;
  int is_receive;
  size_t bytes;
};

// With no profiler loaded, NCCL leaves the event unwritten.
void start_event(Profiler profiler, Request& request, void* parent, size_t bytes) {
  SocketEvent description{.is_receive = request.direction == Direction::receive, .bytes = bytes};
  void* event = nullptr;
  if (profiler(&event, SocketEvent::kStart, parent, SocketEvent::kPluginId, &description) ==
          Result::ok &&
      event)
    request.events[request.event_count++] = event;
}

[[gnu::noinline]] void stop_events(Request& request) {
  const Profiler profiler = current_profiler.load(std::memory_order_relaxed);
  for (int i = 0; i < request.event_count; ++i)
    static_cast<void>(
        profiler(&request.events[i], SocketEvent::kStop, nullptr, SocketEvent::kPluginId, nullptr));
}

// An Error is a bad argument, found before anything changed. Anything else may have left a request
// half made.
[[gnu::cold]] Result abandon(Comm& comm) noexcept {
  try {
    try {
      throw;
    } catch (const Error&) {
      throw;
    } catch (const std::exception& error) {
      comm.worker().shut_down(transport::make_fault(Status::system_error, error.what()));
      throw;
    }
  } catch (...) {
    return report_exception();
  }
}

[[gnu::cold]] Result refuse_null(const char* what) noexcept try {
  throw Error(Status::invalid_argument, std::string("the ") + what + " is NULL.");
} catch (...) {
  return report_exception();
}

template <class End, class Begin>
[[gnu::always_inline]] inline Result begin_request(void* opaque, Direction direction,
                                                   void** request, Begin begin) noexcept {
  *request = nullptr;  // it may hold a stale pointer
  if (!opaque) [[unlikely]]
    return refuse_null("comm");
  End& comm = static_cast<End&>(*static_cast<Comm*>(opaque));
  const std::lock_guard lock(comm.worker().lock);
  try {
    Request* made = begin(comm);
    *request = made;
    return made ? Result::ok : comm.status(direction);
  } catch (...) {
    return abandon(comm);
  }
}

}  // namespace

void set_profiler(Profiler profiler) {
  if (profiler) current_profiler.store(profiler, std::memory_order_relaxed);
}

template <class Size>
Result isend(void* comm, void* data, Size size, int tag, void* mhandle, void** request) noexcept {
  return begin_request<transport::Sender>(comm, Direction::send, request, [&](auto& sender) {
    return sender.send(data, static_cast<size_t>(size), tag,
                       static_cast<const memory::Handle*>(mhandle));
  });
}

template <class Size>
Result irecv(void* comm, int count, void** data, Size* sizes, int* tags, void** mhandles,
             void** request) noexcept {
  return begin_request<transport::Receiver>(comm, Direction::receive, request, [&](auto& receiver) {
    return receiver.receive(count, data, sizes, tags, mhandles);
  });
}

template Result isend(void*, void*, int, int, void*, void**) noexcept;
template Result isend(void*, void*, size_t, int, void*, void**) noexcept;
template Result irecv(void*, int, void**, int*, int*, void**, void**) noexcept;
template Result irecv(void*, int, void**, size_t*, int*, void**, void**) noexcept;

// Only the calling thread touches a request's events, so these need no lock.

Result profiled_isend(void* comm, void* data, size_t size, int tag, void* mhandle,
                      void* parent_event, void** request) noexcept {
  const Profiler profiler = current_profiler.load(std::memory_order_relaxed);
  if (!parent_event || !profiler) return isend(comm, data, size, tag, mhandle, request);
  const Result result = isend(comm, data, size, tag, mhandle, request);
  if (*request) start_event(profiler, *static_cast<Request*>(*request), parent_event, size);
  return result;
}

Result profiled_irecv(void* comm, int count, void** data, size_t* sizes, int* tags, void** mhandles,
                      void** parent_events, void** request) noexcept {
  const Profiler profiler = current_profiler.load(std::memory_order_relaxed);
  if (!parent_events || !profiler) return irecv(comm, count, data, sizes, tags, mhandles, request);
  const Result result = irecv(comm, count, data, sizes, tags, mhandles, request);
  for (int i = 0; *request && i < count; ++i)
    if (parent_events[i])
      start_event(profiler, *static_cast<Request*>(*request), parent_events[i], sizes[i]);
  return result;
}

Result iflush(void* comm, int count, void** /*data*/, int* sizes, void** mhandles,
              void** request) noexcept {
  return begin_request<transport::Receiver>(comm, Direction::flush, request, [&](auto& receiver) {
    return receiver.flush(count, sizes, mhandles);
  });
}

Result test(void* opaque, int* done, int* sizes) noexcept {
  *done = 0;
  if (!opaque) [[unlikely]]
    return refuse_null("request");
  Request& request = *static_cast<Request*>(opaque);
  Comm& comm = *request.comm;
  const std::lock_guard lock(comm.worker().lock);
  try {
    if (!comm.poll_for(request)) return comm.status(request.direction);
  } catch (...) {
    return abandon(comm);
  }
  *done = 1;
  if (sizes) {
    sizes[0] = request.sizes[0];
    for (int i = 1; i < request.count; ++i) sizes[i] = request.sizes[i];
  }
  if (request.event_count != 0) [[unlikely]]
    stop_events(request);
  comm.release(request);
  return Result::ok;
}

}  // namespace weft::nccl
