// Events for NCCL's profiler. NCCL always passes its callback and a parent, and only the callback
// knows whether anybody wants an event. So a comm that got none does not ask again for a
// while, unless the process has a profiler.
#pragma once

#include "weft/nccl/abi.h"
#include "weft/protocol/end.h"

namespace weft::nccl::profiler {

void set_callback(Profiler callback, bool before_v11);
void look_for_library();  // NCCL loads it after init, and before any comm

// How many calls go without an offer, by how many offers in a row were declined.
inline constexpr std::array<int32_t, 4> kPauses{0, 0, 15, 255};

// Only the calling thread touches a request's events, so these need no lock. There is a parent and
// a size for each buffer.
void offer_events(protocol::End& comm, protocol::Request& first, void* const* parents,
                  const size_t* sizes);
// A call that was refused has no request, and says nothing about the profiler.
inline void start_events(protocol::End& comm, protocol::Request* first, void* const* parents,
                         const size_t* sizes) {
  if (first) return offer_events(comm, *first, parents, sizes);
  comm.calls_until_profiled = kPauses[comm.events_declined];
}
void stop_event(protocol::Request& request);

}  // namespace weft::nccl::profiler
