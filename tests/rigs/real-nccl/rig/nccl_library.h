// Loads the real NCCL into this process and points its CUDA calls at the stand-ins.
#pragma once

#include <nccl.h>

#include <string>

#include "rig/failure.h"

// clang-format off
#define RIG_NCCL_FUNCTIONS(X) \
  X(GetVersion) X(GetErrorString) X(GetUniqueId) X(CommInitRank) X(CommInitRankConfig) \
  X(CommInitAll) X(CommSplit) X(CommDestroy) X(CommAbort) X(CommCount) X(CommUserRank) \
  X(CommGetAsyncError) X(CommRegister) X(CommDeregister) X(GroupStart) X(GroupEnd) X(Send) \
  X(Recv) X(AllReduce)
// clang-format on

namespace rig {

struct NcclLibrary {
#define RIG_DECLARE(name) decltype(&nccl##name) name;
  RIG_NCCL_FUNCTIONS(RIG_DECLARE)
#undef RIG_DECLARE
  int version;
};

inline NcclLibrary nccl;  // filled in by load_nccl()

// NCCL has reported an error.
struct NcclError : Failure {
  using Failure::Failure;
};

void load_nccl(const std::string& path);
void check(ncclResult_t result, const char* call);  // throws NcclError

}  // namespace rig

#define NCCL(call) ::rig::check(::rig::nccl.call, "nccl" #call)
