// The net plugin in INNER_PLUGIN, with only one of its two ways to state facts: with MUTE the entry
// point, and otherwise the log.
#include <dlfcn.h>

#include <cstdlib>

#include "weft/nccl/abi.h"
#include "weft/nccl/facts.h"

namespace {

using namespace weft::nccl;

void* inner(const char* symbol) { return dlsym(dlopen(getenv("INNER_PLUGIN"), RTLD_NOW), symbol); }

NetV9 inner_table() { return *static_cast<NetV9*>(inner("ncclNetPlugin_v9")); }

}  // namespace

extern "C" {
[[gnu::visibility("default")]] NetV9 ncclNetPlugin_v9 = [] {
  NetV9 table = inner_table();
#ifdef MUTE
  table.init = [](Logger) { return inner_table().init(nullptr); };
#endif
  return table;
}();
}

#ifdef MUTE
[[gnu::visibility("default")]] const char* weftFact_v1(const char* name, unsigned index) noexcept {
  return reinterpret_cast<decltype(&weftFact_v1)>(inner("weftFact_v1"))(name, index);
}
#endif
