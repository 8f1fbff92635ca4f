// An endpoint's life: opening, binding, enabling and closing.
#include <rdma/fi_cm.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "tests/sim/calls.h"
#include "tests/sim/null.h"
#include "tests/sim/traffic.h"
#include "weft/base/text.h"

namespace weft::sim {
namespace {

int misuse(const char* what) {
  world().breach(WEFT_SIM_RULE_API, what);
  return -FI_EOPBADSTATE;
}

int bind_queue(Endpoint& endpoint, CompletionQueue& cq, uint64_t flags) {
  if (cq.domain != endpoint.domain) return misuse("an endpoint was bound to another domain's CQ");
  if (!(flags & (FI_TRANSMIT | FI_RECV))) return -FI_EBADFLAGS;
  if ((flags & FI_TRANSMIT && endpoint.tx_cq) || (flags & FI_RECV && endpoint.rx_cq)) {
    return misuse("an endpoint was bound to a second CQ");
  }
  const NullLock null_lock(cq);
  if (endpoint.tx_cq != &cq && endpoint.rx_cq != &cq) cq.endpoints.push_back(&endpoint);
  const uint64_t forced = flags & FI_SELECTIVE_COMPLETION ? 0 : FI_COMPLETION;
  if (flags & FI_TRANSMIT) {
    endpoint.tx_cq = &cq;
    endpoint.forced_tx_flags = forced;
  }
  if (flags & FI_RECV) {
    endpoint.rx_cq = &cq;
    endpoint.forced_rx_flags = forced;
  }
  return 0;
}

void bind_events(Endpoint& endpoint, EventQueue* eq) {
  if (endpoint.eq) --endpoint.eq->endpoints;
  endpoint.eq = eq;
  if (eq) ++eq->endpoints;
}

int bind_endpoint(fid* handle, fid* other, uint64_t flags) {
  const Locked lock;
  if (const int error = world().enter(WEFT_SIM_EP_BIND)) return error;
  auto& endpoint = as<Endpoint>(handle);
  if (endpoint.enabled) return misuse("an endpoint was bound after it was enabled");
  if (other->fclass == FI_CLASS_CQ) return bind_queue(endpoint, as<CompletionQueue>(other), flags);
  if (other->fclass == FI_CLASS_EQ) {
    bind_events(endpoint, &as<EventQueue>(other));
    return 0;
  }
  if (other->fclass != FI_CLASS_AV) return -FI_ENOSYS;
  auto& av = as<AddressVector>(other);
  if (endpoint.av || av.domain != endpoint.domain) {
    return misuse("an endpoint takes one address vector, of its own domain");
  }
  endpoint.av = &av;
  av.endpoints.push_back(&endpoint);
  return 0;
}

// Takes the NIC's lowest free slot.
int take_slot(Endpoint& endpoint) {
  Side& side = endpoint.side;
  const bool efa = endpoint.domain->profile->efa;
  Nic& nic = world().nics[side.nic];
  for (size_t number = 0; number < world().settings.endpoints; ++number) {
    const Address slot =
        world().wire.address_for((Address(side.nic) << kSlotBits | number) << kLifeBits);
    if (world().occupant(slot)) continue;
    endpoint.slot = &nic.slots[number];
    uint32_t& life = endpoint.slot->life;
    world().counts[WEFT_SIM_REUSED_SLOTS] += life != 0;
    life = life % ((1U << kLifeBits) - 1) + 1;
    side.address = slot | life;
    side.name = efa ? side.address : slot;
    endpoint.arrivals = std::exchange(endpoint.slot->cut_writes, {});
    world().endpoints[side.address] = &endpoint;
    endpoint.activity.opened = 1;
    return 0;
  }
  return efa ? -FI_ENOMEM : -FI_ENOSPC;
}

void leave_slot(Endpoint& endpoint) {
  world().forget_endpoint(endpoint.side.address);
  if (!endpoint.slot) return;
  endpoint.activity.closed = 1;
  endpoint.activity.closed_with_receives = endpoint.has_receives;
  world().nics[endpoint.side.nic].of_closed_endpoints[endpoint.side.peer] += endpoint.activity;
  for (const auto& [source, arrival] : endpoint.arrivals) {
    if (arrival.receive != 0 || arrival.inherited) continue;
    endpoint.slot->cut_writes[source] = {arrival.missing_bytes, 0, true};
  }
}

int control_endpoint(fid* handle, int command, void* /*argument*/) {
  if (command != FI_ENABLE) return -FI_ENOSYS;
  const Locked lock;
  if (const int error = world().enter(WEFT_SIM_EP_ENABLE)) return error;
  auto& endpoint = as<Endpoint>(handle);
  if (endpoint.enabled) return 0;
  if (!endpoint.av || !endpoint.tx_cq || !endpoint.rx_cq) {
    return misuse("an endpoint was enabled without an address vector or CQ");
  }
  endpoint.side.serial = ++world().last_endpoint;
  if (endpoint.domain->profile->unchecked) {
    if (endpoint.tx_cq != endpoint.rx_cq) return -FI_ENOSYS;
    if (endpoint.side.serial >> kSerialBits) fatal("out of endpoint addresses");
    open_null(endpoint, endpoint.side.serial);
    endpoint.side.name = endpoint.side.address;
  } else if (const int error = take_slot(endpoint)) {
    return error;
  }
  endpoint.enabled = true;
  ++endpoint.domain->endpoints;
  return 0;
}

int get_name(fid* handle, void* name, size_t* bytes) {
  const Locked lock;
  if (const int error = world().enter(WEFT_SIM_GETNAME)) return error;
  const auto& endpoint = as<Endpoint>(handle);
  if (!endpoint.enabled) return misuse("an endpoint has no name until it is enabled");
  const size_t room = std::exchange(*bytes, endpoint.interface->name_bytes);
  if (room != 0)
    std::memcpy(name, name_of(*endpoint.domain, endpoint.side.name).data(), std::min(room, *bytes));
  return room < *bytes ? -FI_ETOOSMALL : 0;
}

// Its unread completions may vanish, or stay and name contexts that their owner has freed.
void leave_queue(Endpoint& endpoint, CompletionQueue& cq, unsigned loss_percent) {
  const NullLock null_lock(cq);
  std::erase(cq.endpoints, &endpoint);
  cq.completions.filter([&](Completion& completion) {
    if (completion.endpoint != &endpoint) return true;
    if (completion.queue_use) cq.domain->busy_contexts.erase(completion.entry.op_context);
    completion.endpoint = nullptr;
    completion.queue_use = nullptr;
    const bool lost = world().chance(loss_percent);
    world().counts[WEFT_SIM_LOST_COMPLETIONS] += lost;
    return !lost;
  });
}

// An unused endpoint draws no chance, so a seed repeats however many were opened for their number.
unsigned loss_percent(Settings::Close how, const CompletionQueue& cq) {
  if (how == Settings::Close::mixed && !cq.completions.empty()) return 50 * world().below(3);
  return how == Settings::Close::lose ? 100 : 0;
}

int close_endpoint(fid* handle) {
  const Locked lock;
  auto& endpoint = as<Endpoint>(handle);
  if (endpoint.bound_regions != 0) {
    world().breach(13,
                   format("an endpoint was closed before its %zu regions", endpoint.bound_regions));
    return -FI_EBUSY;
  }
  const Settings::Close how = world().settings.close;
  if (endpoint.enabled) {
    check_close(endpoint);
    leave_slot(endpoint);
  }
  turn_away_waiting(endpoint);
  discard_operations(endpoint, how == Settings::Close::cancel);
  flush_endpoint(endpoint.side);
  for (CompletionQueue* cq : {endpoint.tx_cq, endpoint.rx_cq}) {
    if (cq) leave_queue(endpoint, *cq, loss_percent(how, *cq));
  }
  close_null(endpoint);
  bind_events(endpoint, nullptr);
  if (endpoint.av) std::erase(endpoint.av->endpoints, &endpoint);
  --endpoint.domain->children;
  endpoint.domain->endpoints -= endpoint.enabled;
  --world().counts[WEFT_SIM_ENDPOINTS];
  delete &endpoint;
  return 0;
}

// The efa fabric leaves the NIC's RDMA off for callers of the old API, unless the user says.
bool device_rdma_by_default(const fi_info& info) {
  const char* choice = std::getenv("FI_EFA_USE_DEVICE_RDMA");
  return choice ? std::strcmp(choice, "1") == 0
                : info.fabric_attr->api_version >= FI_VERSION(1, 18);
}

int suffer_shortage(int nic) {
  Shortage& shortage = world().shortage;
  if (shortage.calls == 0 || !covers(shortage.nic, nic) || !covers(shortage.peer, current_peer())) {
    return 0;
  }
  --shortage.calls;
  ++world().counts[WEFT_SIM_FAILED_CALLS];
  return -shortage.error;
}

void configure(Endpoint& endpoint, const fi_info& info) {
  const Interface& interface = *endpoint.interface;
  const Settings& settings = world().settings;
  endpoint.side.peer = current_peer();
  endpoint.side.nic = endpoint.domain->nic;
  endpoint.dead = world().dead_peers.contains(endpoint.side.peer);
  endpoint.caps = info.caps;
  endpoint.traffic_class = info.tx_attr->tclass;
  endpoint.default_tx_flags = info.tx_attr->op_flags;
  endpoint.default_rx_flags = info.rx_attr->op_flags;
  endpoint.tx_depth = std::min({info.tx_attr->size, interface.tx_depth, settings.tx_depth});
  endpoint.rx_depth = std::min({info.rx_attr->size, interface.rx_depth, settings.rx_depth});
  endpoint.max_send_bytes = interface.max_send_bytes;
  if (!interface.direct && info.tx_attr->msg_order & FI_ORDER_SAS) {
    endpoint.send_delay = 1 + world().below(1 + std::min(settings.delay / 8, 1000U));
  }
  // Merely accepting the mode turns unsolicited writes off.
  endpoint.may_consume_receives = interface.direct && info.mode & FI_RX_CQ_DATA;
  endpoint.consumes_receives = endpoint.may_consume_receives;
  endpoint.device_rdma = interface.direct || device_rdma_by_default(info);
}

}  // namespace

int open_endpoint(fid_domain* handle, fi_info* info, fid_ep** result, void* context) {
  static fi_ops fid_ops = make_fid_ops(close_endpoint, bind_endpoint, control_endpoint);
  static auto cm_ops = make_table<fi_ops_cm>([](auto& table) {
    table.getname = get_name;
    table.setname = Unsupported();
    table.getpeer = Unsupported();
    table.connect = Unsupported();
    table.shutdown = Unsupported();
  });
  const Locked lock;
  if (const int error = world().enter(WEFT_SIM_ENDPOINT)) return error;
  auto& domain = *static_cast<Domain*>(handle);
  if (find_nic(*domain.profile, info->domain_attr->name) != domain.nic) return -FI_EINVAL;
  if (const int error = suffer_shortage(domain.nic)) return error;
  auto* endpoint = new Endpoint{};
  endpoint->fid = {FI_CLASS_EP, context, &fid_ops};
  endpoint->ops = option_ops();
  endpoint->cm = &cm_ops;
  if (domain.profile->unchecked) {
    install_null_calls(*endpoint);
  } else {
    Calls<post_strictly>::install(*endpoint);
  }
  endpoint->domain = &domain;
  endpoint->interface = domain.interface;
  configure(*endpoint, *info);
  ++domain.children;
  ++world().counts[WEFT_SIM_ENDPOINTS];
  *result = endpoint;
  return 0;
}

}  // namespace weft::sim
