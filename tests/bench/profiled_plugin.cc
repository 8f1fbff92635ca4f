// A net plugin that passes every call to the one in INNER_PLUGIN, but fails unless its caller
// treats profiler events as NCCL does when no profiler is loaded.
#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>

#include "weft/nccl/abi.h"

namespace {

using weft::Status;
using namespace weft::nccl;

NetV12 inner;
Profiler callback;

bool declines_event(void* parent) {
  void* event = &inner;
  return parent && callback(&event, 0, parent, 0, nullptr) == Status::ok && event == &inner;
}

Status init(void** context, uint64_t communicator, CommConfig* config, Logger logger,
            Profiler profiler) {
  callback = profiler;
  if (!profiler) return Status::invalid_usage;
  return inner.init(context, communicator, config, logger, profiler);
}

Status isend(void* comm, void* data, size_t size, int tag, void* mhandle, void* parent,
             void** request) {
  if (!declines_event(parent)) return Status::invalid_usage;
  return inner.isend(comm, data, size, tag, mhandle, parent, request);
}

Status irecv(void* comm, int count, void** data, size_t* sizes, int* tags, void** mhandles,
             void** parents, void** request) {
  if (!std::all_of(parents, parents + count, declines_event)) return Status::invalid_usage;
  return inner.irecv(comm, count, data, sizes, tags, mhandles, parents, request);
}

}  // namespace

extern "C" {
[[gnu::visibility("default")]] NetV12 ncclNetPlugin_v12 = [] {
  void* library = dlopen(getenv("INNER_PLUGIN"), RTLD_NOW);
  NetV12 table = inner = *static_cast<NetV12*>(dlsym(library, "ncclNetPlugin_v12"));
  table.init = init;
  table.isend = isend;
  table.irecv = irecv;
  return table;
}();
}
