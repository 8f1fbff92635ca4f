// A comm's registrations, and its close, which ends them. Any thread may call these, with no lock
// held; none waits for a peer. They throw on failure.
#pragma once

#include "weft/engine/comm.h"

namespace weft::engine {

memory::Handle* register_memory(Comm& comm, memory::Registration request);

// Either of these is an abort if a request is still using the buffer. When they return, nothing
// touches it any more.
void deregister_memory(memory::Handle& handle);
void close_comm(Comm& comm);

}  // namespace weft::engine
