// Event queues, for the errors that belong to no operation.
#include <cstdio>

#include "tests/sim/traffic.h"
#include "weft/base/text.h"

namespace weft::sim {
namespace {

ssize_t read_event(fid_eq* handle, uint32_t* /*event*/, void* /*entry*/, size_t /*bytes*/,
                   uint64_t /*flags*/) {
  const Locked lock;
  return static_cast<EventQueue*>(handle)->errors.empty() ? -FI_EAGAIN : -FI_EAVAIL;
}

// As on EFA, the entry does not say which endpoint it is about.
ssize_t read_event_error(fid_eq* handle, fi_eq_err_entry* entry, uint64_t flags) {
  const Locked lock;
  auto& errors = static_cast<EventQueue*>(handle)->errors;
  if (errors.empty()) return -FI_EAGAIN;
  void* const room = entry->err_data_size != 0 ? entry->err_data : nullptr;
  *entry = {};
  entry->err = entry->prov_errno = errors.front();
  entry->err_data = room;
  if (!(flags & FI_PEEK)) errors.pop_front();
  return sizeof *entry;
}

const char* describe_event(fid_eq* /*eq*/, int error, const void* /*data*/, char* text,
                           size_t bytes) {
  if (text) std::snprintf(text, bytes, "%s", fi_strerror(error));
  return fi_strerror(error);
}

int close_event_queue(fid* handle) {
  const Locked lock;
  auto& eq = as<EventQueue>(handle);
  if (eq.endpoints != 0) return refuse_close("an event queue", eq.endpoints);
  --eq.fabric->children;
  --world().counts[WEFT_SIM_EQS];
  delete &eq;
  return 0;
}

}  // namespace

void raise_error(Endpoint& endpoint, int error) {
  if (endpoint.eq) {
    endpoint.eq->errors.push_back(error);
  } else if (endpoint.domain->defects.needs_event_queue) {
    world().breach(WEFT_SIM_RULE_DEFECT,
                   format("with no event queue to take \"%s\", the provider calls abort()",
                          fi_strerror(error)));
  }
}

int open_event_queue(fid_fabric* fabric, fi_eq_attr* attr, fid_eq** result, void* context) {
  static fi_ops fid_ops = make_fid_ops(close_event_queue);
  static auto ops = make_table<fi_ops_eq>([](auto& table) {
    table.read = read_event;
    table.readerr = read_event_error;
    table.write = Unsupported();
    table.sread = Unsupported();
    table.strerror = describe_event;
  });
  const Locked lock;
  if (const int error = world().enter(WEFT_SIM_EQ_OPEN)) return error;
  if (attr->wait_obj != FI_WAIT_NONE && attr->wait_obj != FI_WAIT_UNSPEC) return -FI_ENOSYS;
  auto* eq = new EventQueue{};
  eq->fid = {FI_CLASS_EQ, context, &fid_ops};
  eq->ops = &ops;
  eq->fabric = static_cast<Fabric*>(fabric);
  ++eq->fabric->children;
  ++world().counts[WEFT_SIM_EQS];
  *result = eq;
  return 0;
}

}  // namespace weft::sim
