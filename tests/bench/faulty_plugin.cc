// A net plugin that passes every call to the one in INNER_PLUGIN, and commits the fault named in
// FAULT on the 50th message of 100 bytes that it receives.
#include <dlfcn.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <cstring>
#include <string_view>

#include "weft/nccl/abi.h"

namespace {

using weft::Status;

constexpr int kSize = 100;

weft::nccl::NetV8 inner;
weft::nccl::Logger logger;
std::string_view fault;
int receives;
char* previous_data;
char* victim_data;
void* victim;

Status irecv(void* comm, int count, void** data, int* sizes, int* tags, void** mhandles,
             void** request) {
  const Status status = inner.irecv(comm, count, data, sizes, tags, mhandles, request);
  if (*request && sizes[0] == kSize && ++receives <= 50) {
    previous_data = victim_data;
    victim_data = static_cast<char*>(data[0]);
    if (receives == 50) victim = *request;
  }
  if (fault == "slow") usleep(1000);
  return status;
}

Status test(void* request, int* done, int* sizes) {
  *done = 0;
  if (request == victim && fault == "stall") return Status::ok;
  const Status status = inner.test(request, done, sizes);
  if (request != victim || !*done) return status;
  victim = nullptr;
  if (fault == "flip") victim_data[kSize - 1] ^= 1;
  if (fault == "overrun") victim_data[kSize] ^= 1;
  if (fault == "repeat") std::memcpy(victim_data, previous_data, kSize);
  if (fault == "size") --sizes[0];
  if (fault == "die") raise(SIGKILL);
  if (fault == "hang") pause();
  if (fault != "error") return status;
  logger(weft::log::kWarn, 0, __FILE__, __LINE__, "the cable is %s", "cut");
  return Status::remote_error;
}

Status init(weft::nccl::Logger sink);

}  // namespace

extern "C" {
[[gnu::visibility("default")]] weft::nccl::NetV8 ncclNetPlugin_v8 = [] {
  weft::nccl::NetV8 table{};
  table.init = init;
  return table;
}();
}

namespace {

Status init(weft::nccl::Logger sink) {
  const char* path = getenv("INNER_PLUGIN");
  const char* wanted = getenv("FAULT");
  void* library = path && wanted ? dlopen(path, RTLD_NOW) : nullptr;
  if (!library) return Status::invalid_usage;
  logger = sink;
  fault = wanted;
  inner = *static_cast<weft::nccl::NetV8*>(dlsym(library, "ncclNetPlugin_v8"));
  ncclNetPlugin_v8 = inner;
  ncclNetPlugin_v8.name = "Faulty";
  ncclNetPlugin_v8.irecv = irecv;
  ncclNetPlugin_v8.test = test;
  return inner.init(sink);
}

}  // namespace
