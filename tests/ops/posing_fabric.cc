// Preloaded, this shows libfabric's tcp provider as verbs, in the release $WEFT_TEST_MINOR of 1.x.
#include <dlfcn.h>
#include <rdma/fabric.h>

#include <cstdlib>
#include <cstring>
#include <string_view>

namespace {

template <class Function>
Function* real(const char* name) {
  return reinterpret_cast<Function*>(dlsym(dlopen("libfabric.so.1", RTLD_NOW), name));
}

void rename_provider(const fi_info& info, const char* name) {
  std::free(info.fabric_attr->prov_name);
  info.fabric_attr->prov_name = strdup(name);
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

uint32_t fi_version() {
  return FI_VERSION(1, std::strtoul(std::getenv("WEFT_TEST_MINOR"), nullptr, 10));
}

int fi_getinfo(uint32_t /*version*/, const char* node, const char* service, uint64_t flags,
               const fi_info* hints, fi_info** info) {
  const bool poses = hints && hints->fabric_attr && hints->fabric_attr->prov_name &&
                     std::string_view(hints->fabric_attr->prov_name) == "verbs";
  if (poses) rename_provider(*hints, "tcp");
  const int result = real<decltype(fi_getinfo)>("fi_getinfo")(FI_VERSION(1, 17), node, service,
                                                              flags, hints, info);
  for (const fi_info* each = poses && result == 0 ? *info : nullptr; each; each = each->next)
    rename_provider(*each, "verbs;ofi_rxm");
  return result;
}
}
#pragma GCC visibility pop
