// The entry point that libfabric loads, fabrics and domains.
#include <rdma/providers/fi_prov.h>

#include <cstring>

#include "tests/sim/objects.h"
#include "weft/base/text.h"

namespace weft::sim {
namespace {

fi_provider provider{};

int close_domain(fid* handle) {
  const Locked lock;
  auto& domain = as<Domain>(handle);
  if (domain.children != 0) return refuse_close("a domain", domain.children);
  --domain.fabric->children;
  --world().counts[WEFT_SIM_DOMAINS];
  delete &domain;
  return 0;
}

int open_domain(fid_fabric* handle, fi_info* info, fid_domain** result, void* context) {
  static fi_ops fid_ops = make_fid_ops(close_domain);
  static auto ops = make_table<fi_ops_domain>([](auto& table) {
    table.av_open = open_address_vector;
    table.cq_open = open_completion_queue;
    table.endpoint = open_endpoint;
    table.scalable_ep = Unsupported();
    table.cntr_open = Unsupported();
    table.poll_open = Unsupported();
    table.stx_ctx = Unsupported();
    table.srx_ctx = Unsupported();
    table.query_atomic = Unsupported();
  });
  const Locked lock;
  if (const int error = world().enter(WEFT_SIM_DOMAIN)) return error;
  auto& fabric = *static_cast<Fabric*>(handle);
  const int nic = find_nic(*fabric.profile, info->domain_attr->name);
  if (nic < 0 || std::strcmp(info->fabric_attr->name, fabric.interface->fabric) != 0) {
    return -FI_EINVAL;
  }
  auto* domain = new Domain{};
  domain->fid = {FI_CLASS_DOMAIN, context, &fid_ops};
  domain->ops = &ops;
  domain->mr = region_ops();
  domain->fabric = &fabric;
  domain->profile = fabric.profile;
  domain->interface = fabric.interface;
  domain->defects = defects_of(*fabric.profile, *fabric.interface, world().settings.release);
  domain->nic = nic;
  domain->mr_mode = info->domain_attr->mr_mode | fabric.interface->mr_mode;
  domain->hmem = info->caps & FI_HMEM;
  ++fabric.children;
  ++world().counts[WEFT_SIM_DOMAINS];
  *result = domain;
  return 0;
}

int close_fabric(fid* handle) {
  const Locked lock;
  auto& fabric = as<Fabric>(handle);
  if (fabric.children != 0) return refuse_close("a fabric", fabric.children);
  --world().counts[WEFT_SIM_FABRICS];
  delete &fabric;
  return 0;
}

int open_fabric(fi_fabric_attr* attr, fid_fabric** result, void* context) {
  static fi_ops fid_ops = make_fid_ops(close_fabric);
  static auto ops = make_table<fi_ops_fabric>([](auto& table) {
    table.domain = open_domain;
    table.passive_ep = Unsupported();
    table.eq_open = open_event_queue;
    table.wait_open = Unsupported();
    table.trywait = Unsupported();
  });
  const Locked lock;
  if (const int error = world().enter(WEFT_SIM_FABRIC)) return error;
  const Profile* profile = world().settings.profile;
  for (const Interface* interface : profile->interfaces) {
    if (std::strcmp(attr->name, interface->fabric) != 0) continue;
    auto* fabric = new Fabric{};
    fabric->fid = {FI_CLASS_FABRIC, context, &fid_ops};
    fabric->ops = &ops;
    fabric->profile = profile;
    fabric->interface = interface;
    ++world().counts[WEFT_SIM_FABRICS];
    *result = fabric;
    return 0;
  }
  return -FI_ENODATA;
}

// libfabric has chosen between providers of one name by now, and copies the version to each entry.
int get_info_of_release(uint32_t version, const char* node, const char* service, uint64_t flags,
                        const fi_info* hints, fi_info** found) {
  {
    const Locked lock;
    const uint32_t wanted = provider_version(*world().settings.profile, world().settings.release);
    if (provider.version != wanted) provider.version = wanted;  // libfabric reads it unlocked
  }
  return get_info(version, node, service, flags, hints, found);
}

}  // namespace

fi_ops make_fid_ops(int (*close)(fid*), int (*bind)(fid*, fid*, uint64_t),
                    int (*control)(fid*, int, void*)) {
  return make_table<fi_ops>([&](auto& table) {
    table.close = close;
    table.bind = bind;
    table.control = control;
    table.ops_open = Unsupported();
  });
}

int refuse_close(const char* what, size_t dependents) {
  world().breach(14, format("%s was closed while %zu objects depend on it", what, dependents));
  return -FI_EBUSY;
}

}  // namespace weft::sim

extern "C" [[gnu::visibility("default")]] fi_provider* fi_prov_ini() {
  using namespace weft::sim;
  const Locked lock;
  // High versions, so that it replaces a built-in provider of the name and serves any API.
  provider.version = provider.fi_version = FI_VERSION(999, 0);
  provider.name = world().settings.profile->efa ? "efa" : "cxi";
  provider.getinfo = get_info_of_release;
  provider.fabric = open_fabric;
  provider.cleanup = [] {};
  return &provider;
}
