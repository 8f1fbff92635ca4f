// NCCL's data-path calls. Each takes its worker's lock once, and allocates nothing.
#include <atomic>
#include <mutex>

#include "weft/nccl/calls.h"
#include "weft/platform/nccl_environment.h"
#include "weft/protocol/rdma/receiver.h"
#include "weft/protocol/rdma/sender.h"
#include "weft/protocol/sendrecv/comms.h"

namespace weft::nccl {
namespace {

using engine::Comm;
using engine::Direction;
using engine::Request;

std::atomic<Profiler> current_profiler{nullptr};
std::atomic<bool> parents_may_be_blank{false};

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

// With no profiler loaded, NCCL leaves the event unwritten.
void start_event(Request& request, void* parent, size_t bytes) {
  const Profiler profiler = current_profiler.load(std::memory_order_relaxed);
  if (!profiler || !parent) return;
  if (parents_may_be_blank.load(std::memory_order_relaxed) &&
      !static_cast<const Parent*>(parent)->operation)
    return;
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
[[gnu::cold, gnu::noinline]] Result abandon(Comm& comm) noexcept {
  try {
    try {
      throw;
    } catch (const Error&) {
      throw;
    } catch (const std::exception& error) {
      comm.worker().shut_down_for(error);
      throw;
    }
  } catch (...) {
    return report_exception();
  }
}

[[gnu::cold, gnu::noinline]] Result refuse_null(const char* what) noexcept try {
  throw Error(Status::invalid_argument, std::string("the ") + what + " is NULL.");
} catch (...) {
  return report_exception();
}

template <class Begin>
Result begin_request(Comm& comm, Direction direction, void** request, Begin begin) noexcept {
  const std::lock_guard lock(comm.worker().lock);
  try {
    Request* made = begin();
    *request = made;  // always written: it may hold a stale pointer
    return made ? Result::ok : comm.status(direction);
  } catch (...) {
    *request = nullptr;
    return abandon(comm);
  }
}

[[gnu::cold, gnu::noinline]] Result refuse_null_comm(void** request) noexcept {
  *request = nullptr;
  return refuse_null("comm");
}

// Each of these two is the whole path down to libfabric, for one protocol.

template <class Sender>
[[gnu::flatten, gnu::noinline]] Result send_on(Comm& comm, void* data, size_t size, int tag,
                                               void* mhandle, void** request) noexcept {
  return begin_request(comm, Direction::send, request, [&] {
    return static_cast<Sender&>(comm).template send<Sender>(
        data, size, tag, static_cast<const memory::Handle*>(mhandle));
  });
}

template <class Receiver, class Size>
[[gnu::flatten, gnu::noinline]] Result receive_one_on(Comm& comm, void* data, Size size, int tag,
                                                      void* mhandle, void** request) noexcept {
  return begin_request(comm, Direction::receive, request, [&] {
    return static_cast<Receiver&>(comm).template receive<Receiver>(1, &data, &size, &tag, &mhandle);
  });
}

template <class Size>
[[gnu::noinline]] Result receive_group(Comm& comm, int count, void** data, Size* sizes, int* tags,
                                       void** mhandles, void** request) noexcept {
  return begin_request(comm, Direction::receive, request, [&] {
    auto& receiver = static_cast<engine::Receiver&>(comm);
    return receiver.receive<engine::Receiver>(count, data, sizes, tags, mhandles);
  });
}

// Only the calling thread touches a request's events, so these two need no lock.

[[gnu::noinline]] Result send_with_event(void* comm, void* data, size_t size, int tag,
                                         void* mhandle, void* parent, void** request) noexcept {
  const Result result = isend(comm, data, size, tag, mhandle, request);
  if (*request) start_event(*static_cast<Request*>(*request), parent, size);
  return result;
}

[[gnu::noinline]] Result receive_with_events(void* comm, int count, void** data, size_t* sizes,
                                             int* tags, void** mhandles, void** parents,
                                             void** request) noexcept {
  const Result result = irecv(comm, count, data, sizes, tags, mhandles, request);
  for (int i = 0; *request && i < count; ++i)
    start_event(*static_cast<Request*>(*request), parents[i], sizes[i]);
  return result;
}

// Reports a finished request, under its worker's lock.
inline void hand_back(Request& request, int* done, int* sizes) {
  *done = 1;
  if (sizes) {
    sizes[0] = request.sizes[0];
    for (int i = 1; i < request.count; ++i) sizes[i] = request.sizes[i];
  }
  request.comm->release(request);
}

[[gnu::flatten, gnu::noinline]] Result poll_then_test(Request& request, int* done,
                                                      int* sizes) noexcept {
  Comm& comm = *request.comm;
  const std::lock_guard lock(comm.worker().lock, std::adopt_lock);
  *done = 0;
  try {
    if (request.pending != 0) comm.poll();
    if (request.pending != 0) return comm.status(request.direction);
  } catch (...) {
    return abandon(comm);
  }
  if (request.event_count != 0) [[unlikely]]
    stop_events(request);
  hand_back(request, done, sizes);
  return Result::ok;
}

[[gnu::noinline]] Result wait_then_test(Request& request, int* done, int* sizes) noexcept {
  request.comm->worker().lock.lock();
  return poll_then_test(request, done, sizes);
}

}  // namespace

void set_profiler(Profiler profiler, bool before_v11) {
  if (!profiler) return;
  parents_may_be_blank.store(before_v11 && platform::loaded_nccl_version() / 100 != 226,
                             std::memory_order_relaxed);
  current_profiler.store(profiler, std::memory_order_relaxed);
}

template <class Size>
Result isend(void* opaque, void* data, Size size, int tag, void* mhandle, void** request) noexcept {
  if (!opaque) return refuse_null_comm(request);
  Comm& comm = *static_cast<Comm*>(opaque);
  const auto bytes = static_cast<size_t>(size);
  return comm.protocol() == Protocol::rdma
             ? send_on<rdma::Sender>(comm, data, bytes, tag, mhandle, request)
             : send_on<sendrecv::Sender>(comm, data, bytes, tag, mhandle, request);
}

template <class Size>
Result irecv(void* opaque, int count, void** data, Size* sizes, int* tags, void** mhandles,
             void** request) noexcept {
  if (!opaque) return refuse_null_comm(request);
  Comm& comm = *static_cast<Comm*>(opaque);
  if (count != 1) return receive_group(comm, count, data, sizes, tags, mhandles, request);
  return comm.protocol() == Protocol::rdma
             ? receive_one_on<rdma::Receiver>(comm, *data, *sizes, *tags, *mhandles, request)
             : receive_one_on<sendrecv::Receiver>(comm, *data, *sizes, *tags, *mhandles, request);
}

template Result isend(void*, void*, int, int, void*, void**) noexcept;
template Result isend(void*, void*, size_t, int, void*, void**) noexcept;
template Result irecv(void*, int, void**, int*, int*, void**, void**) noexcept;
template Result irecv(void*, int, void**, size_t*, int*, void**, void**) noexcept;

[[gnu::flatten]] Result profiled_isend(void* comm, void* data, size_t size, int tag, void* mhandle,
                                       void* parent_event, void** request) noexcept {
  if (!parent_event) return isend(comm, data, size, tag, mhandle, request);
  return send_with_event(comm, data, size, tag, mhandle, parent_event, request);
}

[[gnu::flatten]] Result profiled_irecv(void* comm, int count, void** data, size_t* sizes, int* tags,
                                       void** mhandles, void** parent_events,
                                       void** request) noexcept {
  if (!parent_events || count < 1 || (count == 1 && !*parent_events))
    return irecv(comm, count, data, sizes, tags, mhandles, request);
  return receive_with_events(comm, count, data, sizes, tags, mhandles, parent_events, request);
}

Result iflush(void* comm, int count, void** /*data*/, int* sizes, void** mhandles,
              void** request) noexcept {
  if (!comm) return refuse_null_comm(request);
  auto& receiver = static_cast<engine::Receiver&>(*static_cast<Comm*>(comm));
  return begin_request(receiver, Direction::flush, request,
                       [&] { return receiver.flush(count, sizes, mhandles); });
}

// A request that an earlier poll finished is reported without any further call.
Result test(void* opaque, int* done, int* sizes) noexcept {
  if (!opaque) {
    *done = 0;
    return refuse_null("request");
  }
  Request& request = *static_cast<Request*>(opaque);
  SpinLock& lock = request.comm->worker().lock;
  if (!lock.try_lock()) return wait_then_test(request, done, sizes);
  if (request.pending != 0 || request.event_count != 0) return poll_then_test(request, done, sizes);
  hand_back(request, done, sizes);
  lock.unlock();
  return Result::ok;
}

}  // namespace weft::nccl
