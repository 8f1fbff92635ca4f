// Lets a binary run on a libfabric older than the one it was built with.
//
// libfabric gives these three functions a new symbol version whenever fi_info or an attribute
// grows at its end, and the loader refuses a binary that asks for a version the library lacks.
// NCCL would then fall back to sockets. These private definitions take their place at link time
// and call whichever version the loaded library has. That is sound as long as callers let the
// library allocate every fi_info, and touch a field only if fi_version() is new enough to have it.
#include <dlfcn.h>
#include <rdma/fabric.h>

namespace {

// Keeps libfabric linked under --as-needed, even to a program that calls only the three.
[[gnu::used]] const auto kAnchor = &fi_version;

// Never null: every release has the three.
template <typename Function>
Function* loaded(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_DEFAULT, name));
}

}  // namespace

extern "C" {

[[gnu::visibility("hidden")]] int fi_getinfo(uint32_t version, const char* node,
                                             const char* service, uint64_t flags,
                                             const fi_info* hints, fi_info** info) {
  return loaded<decltype(fi_getinfo)>("fi_getinfo")(version, node, service, flags, hints, info);
}

[[gnu::visibility("hidden")]] fi_info* fi_dupinfo(const fi_info* info) {
  return loaded<decltype(fi_dupinfo)>("fi_dupinfo")(info);
}

[[gnu::visibility("hidden")]] void fi_freeinfo(fi_info* info) {
  loaded<decltype(fi_freeinfo)>("fi_freeinfo")(info);
}

}  // extern "C"
