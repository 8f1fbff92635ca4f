// The exported tables, and the adapters from each version's signatures to ours.
#include <type_traits>

#include "weft/nccl/calls.h"

namespace weft::nccl {
namespace {

template <class Properties>
Result get_properties_as(int device, Properties* out) noexcept {
  PropertiesV12 all{};
  const Result result = get_properties(device, out ? &all : nullptr);
  if (result != Result::ok || !out) return result;
  *out = {};
  out->name = all.name;
  out->pci_path = all.pci_path;
  out->guid = all.guid;
  out->pointer_support = all.pointer_support;
  out->speed_mbps = all.speed_mbps;
  out->port = all.port;
  out->latency_us = all.latency_us;
  out->max_comms = all.max_comms;
  out->max_recvs = all.max_recvs;
  if constexpr (requires { out->registration_is_global; })
    out->registration_is_global = all.registration_is_global;
  if constexpr (requires { out->members; }) {
    out->members = {1, {device}};
    out->max_p2p_bytes = all.max_p2p_bytes;
    out->max_collective_bytes = all.max_collective_bytes;
  }
  if constexpr (requires { out->max_multi_request_size = 1; })
    out->max_multi_request_size = all.max_multi_request_size;
  return result;
}

template <class Size>
Result reg_mr(void* comm, void* data, Size size, int type, void** mhandle) noexcept {
  return reg_mr_dmabuf(comm, data, static_cast<size_t>(size), type, 0, -1, mhandle);
}

// NCCL marks the loopback pair that only holds registrations by passing no place for a GPU side.
Result connect_in(void* context, int device, void* handle, void** comm,
                  DeviceHandle** gpu_side) noexcept {
  return connect(context, device, handle, comm, gpu_side == nullptr);
}

Result accept_v7(void* listener, void** comm, DeviceHandle** gpu_side) noexcept {
  return accept(listener, comm, gpu_side == nullptr);
}

// The reference table.
NetV8 make_v8() {
  return {.name = network_name(),
          .init = [](Logger logger) { return init(nullptr, logger, nullptr); },
          .devices = devices,
          .get_properties = get_properties_as<PropertiesV8>,
          .listen = [](int device, void* handle,
                       void** listener) { return listen(nullptr, device, handle, listener); },
          .connect =
              [](int device, void* handle, void** comm, DeviceHandle** gpu_side) {
                return connect_in(nullptr, device, handle, comm, gpu_side);
              },
          .accept = accept_v7,
          .reg_mr = reg_mr<size_t>,
          .reg_mr_dmabuf = reg_mr_dmabuf,
          .dereg_mr = dereg_mr,
          .isend = isend<int>,
          .irecv = irecv<int>,
          .iflush = iflush,
          .test = test,
          .close_send = close_comm,
          .close_recv = close_comm,
          .close_listen = close_listener,
          .get_device_mr = nullptr,
          .irecv_consumed = nullptr};
}

// Takes from the reference table every entry whose signature is unchanged.
template <class Table>
Table derive() {
  const NetV8 reference = make_v8();
  Table table{};
  const auto inherit = [](auto& entry, auto from) {
    if constexpr (requires { entry = from; }) entry = from;
  };
  table.name = reference.name;
  inherit(table.init, reference.init);
  table.devices = reference.devices;
  table.get_properties = get_properties_as;
  inherit(table.listen, reference.listen);
  inherit(table.connect, reference.connect);
  inherit(table.accept, reference.accept);
  table.reg_mr = reg_mr;
  table.reg_mr_dmabuf = reference.reg_mr_dmabuf;
  table.dereg_mr = reference.dereg_mr;
  inherit(table.isend, reference.isend);
  inherit(table.irecv, reference.irecv);
  table.iflush = reference.iflush;
  table.test = reference.test;
  table.close_send = reference.close_send;
  table.close_recv = reference.close_recv;
  table.close_listen = reference.close_listen;
  return table;
}

NetV6 make_v6() {
  auto table = derive<NetV6>();
  table.connect = [](int device, void* handle, void** comm) {
    return connect(nullptr, device, handle, comm, false);
  };
  table.accept = [](void* listener, void** comm) { return accept(listener, comm, false); };
  return table;
}

NetV9 make_v9() {
  auto table = derive<NetV9>();
  table.isend = isend<size_t>;
  table.irecv = irecv<size_t>;
  return table;
}

NetV10 make_v10() {
  auto table = derive<NetV10>();
  table.init = [](Logger logger, Profiler profiler) { return init(nullptr, logger, profiler); };
  table.connect = [](int device, CommConfig*, void* handle, void** comm, DeviceHandle** gpu_side) {
    return connect_in(nullptr, device, handle, comm, gpu_side);
  };
  table.isend = profiled_isend;
  table.irecv = profiled_irecv;
  return table;
}

template <class Table>
Table make_with_contexts() {
  auto table = derive<Table>();
  table.init = [](void** context, uint64_t, CommConfig*, Logger logger, Profiler profiler) {
    return init(context, logger, profiler);
  };
  table.listen = listen;
  table.connect = connect_in;
  table.isend = profiled_isend;
  table.irecv = profiled_irecv;
  table.finalize = finalize;
  if constexpr (std::is_same_v<Table, NetV12>) table.get_properties = get_properties;
  return table;
}

}  // namespace

// NCCL compares a table's name with NCCL_NET before it calls init, so they are filled on loading.
extern "C" {
[[gnu::visibility("default")]] NetV6 ncclNetPlugin_v6 = make_v6();
[[gnu::visibility("default")]] NetV7 ncclNetPlugin_v7 = derive<NetV7>();
[[gnu::visibility("default")]] NetV8 ncclNetPlugin_v8 = make_v8();
[[gnu::visibility("default")]] NetV9 ncclNetPlugin_v9 = make_v9();
[[gnu::visibility("default")]] NetV10 ncclNetPlugin_v10 = make_v10();
[[gnu::visibility("default")]] NetV11 ncclNetPlugin_v11 = make_with_contexts<NetV11>();
[[gnu::visibility("default")]] NetV12 ncclNetPlugin_v12 = make_with_contexts<NetV12>();
}

}  // namespace weft::nccl
