// The tool must start where libfabric is missing or broken, and must not decide which copy a plugin
// gets, so it does not link it. These stand in for the few functions that are not inline, and load
// the library at the first call. They throw Error if that fails.
#include <dlfcn.h>
#include <rdma/fabric.h>
#include <rdma/fi_errno.h>

#include "driver/net.h"
#include "weft/base/text.h"

namespace {

// Looking through Weft's plugin finds the very copy that the plugin would use.
void* open_libfabric() {
  void* library = dlopen(weft::driver::own_plugin_path().c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library) return library;
  throw weft::Error(weft::Status::system_error,
                    weft::format("cannot load libfabric: %s", dlerror()));
}

// Never null: every release has them all.
template <class Function>
Function* real(Function&, const char* name) {
  static void* const library = open_libfabric();
  return reinterpret_cast<Function*>(dlsym(library, name));
}

}  // namespace

uint32_t fi_version() { return real(fi_version, __func__)(); }

const char* fi_strerror(int errnum) { return real(fi_strerror, __func__)(errnum); }

int fi_getinfo(uint32_t version, const char* node, const char* service, uint64_t flags,
               const fi_info* hints, fi_info** info) {
  return real(fi_getinfo, __func__)(version, node, service, flags, hints, info);
}

fi_info* fi_dupinfo(const fi_info* info) { return real(fi_dupinfo, __func__)(info); }

void fi_freeinfo(fi_info* info) { real(fi_freeinfo, __func__)(info); }

int fi_fabric(fi_fabric_attr* attr, fid_fabric** fabric, void* context) {
  return real(fi_fabric, __func__)(attr, fabric, context);
}
