// NCCL's net plugin interface, versions 6 to 12, as laid out in memory.
#pragma once

#include <cstddef>
#include <cstdint>

#include "weft/base/error.h"
#include "weft/base/log.h"

namespace weft::nccl {

using Result = Status;
using Logger = log::Sink;
using Profiler = Result (*)(void** event, int action, void* parent, int64_t plugin_id, void* data);

constexpr size_t kHandleSize = 128;
constexpr int kMaxRequests = 32;

// Bits of `pointer_support`, and the `type` of a registration.
constexpr int kHostMemory = 1;
constexpr int kCudaMemory = 2;
constexpr int kDmaBuf = 4;

struct DeviceHandle;  // for plugins with a GPU side
struct Attributes;    // advice on peer and flow counts

struct CommConfig {
  int traffic_class;
};

template <int N>
struct Members {
  int count;
  int devices[N];
};

struct PropertiesV6 {
  const char* name;
  const char* pci_path;
  uint64_t guid;
  int pointer_support;
  int speed_mbps;
  int port;
  float latency_us;
  int max_comms;
  int max_recvs;
};

struct PropertiesV7 {
  const char* name;
  const char* pci_path;
  uint64_t guid;
  int pointer_support;
  int speed_mbps;
  int port;
  float latency_us;
  int max_comms;
  int max_recvs;
  int device_type;
  int device_version;
};

struct PropertiesV8 {
  const char* name;
  const char* pci_path;
  uint64_t guid;
  int pointer_support;
  int registration_is_global;
  int speed_mbps;
  int port;
  float latency_us;
  int max_comms;
  int max_recvs;
  int device_type;
  int device_version;
};

template <int>
struct Absent {};  // members of one empty type could not share an address

// From version 9 on, the properties differ only in their tail.
template <int kMembers, class MultiRequest, class RailId, class PlaneId>
struct LaterProperties {
  const char* name;
  const char* pci_path;
  uint64_t guid;
  int pointer_support;
  int registration_is_global;
  int force_flush;
  int speed_mbps;
  int port;
  float latency_us;
  int max_comms;
  int max_recvs;
  int device_type;
  int device_version;
  Members<kMembers> members;
  size_t max_p2p_bytes;
  size_t max_collective_bytes;
  [[no_unique_address]] MultiRequest max_multi_request_size;
  [[no_unique_address]] RailId rail_id;
  [[no_unique_address]] PlaneId plane_id;
};
using PropertiesV9 = LaterProperties<4, Absent<0>, Absent<1>, Absent<2>>;  // and version 10
using PropertiesV11 = LaterProperties<4, int, Absent<1>, Absent<2>>;
using PropertiesV12 = LaterProperties<8, int, int16_t, int16_t>;

// Entries that several versions share.
namespace entry {
using Devices = Result (*)(int* count);
using Listen = Result (*)(int device, void* handle, void** listener);
using Connect = Result (*)(int device, void* handle, void** comm, DeviceHandle** gpu_side);
using Accept = Result (*)(void* listener, void** comm, DeviceHandle** gpu_side);
template <class Size>
using RegMr = Result (*)(void* comm, void* data, Size size, int type, void** mhandle);
using RegMrDmaBuf = Result (*)(void* comm, void* data, size_t size, int type, uint64_t offset,
                               int fd, void** mhandle);
using DeregMr = Result (*)(void* comm, void* mhandle);
template <class Size>
using Isend = Result (*)(void* comm, void* data, Size size, int tag, void* mhandle, void** request);
template <class Size>
using Irecv = Result (*)(void* comm, int count, void** data, Size* sizes, int* tags,
                         void** mhandles, void** request);
using ProfiledIsend = Result (*)(void* comm, void* data, size_t size, int tag, void* mhandle,
                                 void* parent_event, void** request);
using ProfiledIrecv = Result (*)(void* comm, int count, void** data, size_t* sizes, int* tags,
                                 void** mhandles, void** parent_events, void** request);
using Iflush = Result (*)(void* comm, int count, void** data, int* sizes, void** mhandles,
                          void** request);
using Test = Result (*)(void* request, int* done, int* sizes);
using Close = Result (*)(void* object);
using GetDeviceMr = Result (*)(void* comm, void* mhandle, void** gpu_mhandle);
using IrecvConsumed = Result (*)(void* comm, int count, void* request);
template <int N>
using MakeVDevice = Result (*)(int* device, Members<N>* members);
}  // namespace entry

struct NetV6 {
  const char* name;
  Result (*init)(Logger logger);
  entry::Devices devices;
  Result (*get_properties)(int device, PropertiesV6* properties);
  entry::Listen listen;
  Result (*connect)(int device, void* handle, void** comm);
  Result (*accept)(void* listener, void** comm);
  entry::RegMr<int> reg_mr;
  entry::RegMrDmaBuf reg_mr_dmabuf;
  entry::DeregMr dereg_mr;
  entry::Isend<int> isend;
  entry::Irecv<int> irecv;
  entry::Iflush iflush;
  entry::Test test;
  entry::Close close_send, close_recv, close_listen;
};

template <class Properties, class RegistrationSize>
struct NetV7OrV8 {
  const char* name;
  Result (*init)(Logger logger);
  entry::Devices devices;
  Result (*get_properties)(int device, Properties* properties);
  entry::Listen listen;
  entry::Connect connect;
  entry::Accept accept;
  entry::RegMr<RegistrationSize> reg_mr;
  entry::RegMrDmaBuf reg_mr_dmabuf;
  entry::DeregMr dereg_mr;
  entry::Isend<int> isend;
  entry::Irecv<int> irecv;
  entry::Iflush iflush;
  entry::Test test;
  entry::Close close_send, close_recv, close_listen;
  entry::GetDeviceMr get_device_mr;
  entry::IrecvConsumed irecv_consumed;
};
using NetV7 = NetV7OrV8<PropertiesV7, int>;
using NetV8 = NetV7OrV8<PropertiesV8, size_t>;

template <class Init, class Connect, class Isend, class Irecv>
struct NetV9OrV10 {
  const char* name;
  Init init;
  entry::Devices devices;
  Result (*get_properties)(int device, PropertiesV9* properties);
  entry::Listen listen;
  Connect connect;
  entry::Accept accept;
  entry::RegMr<size_t> reg_mr;
  entry::RegMrDmaBuf reg_mr_dmabuf;
  entry::DeregMr dereg_mr;
  Isend isend;
  Irecv irecv;
  entry::Iflush iflush;
  entry::Test test;
  entry::Close close_send, close_recv, close_listen;
  entry::GetDeviceMr get_device_mr;
  entry::IrecvConsumed irecv_consumed;
  entry::MakeVDevice<4> make_vdevice;
};
using NetV9 = NetV9OrV10<Result (*)(Logger logger), entry::Connect, entry::Isend<size_t>,
                         entry::Irecv<size_t>>;
using NetV10 = NetV9OrV10<Result (*)(Logger logger, Profiler profiler),
                          Result (*)(int device, CommConfig* config, void* handle, void** comm,
                                     DeviceHandle** gpu_side),
                          entry::ProfiledIsend, entry::ProfiledIrecv>;

// From version 11, each communicator has a context.
template <class Properties, int kMembers>
struct NetV11OrV12 {
  const char* name;
  Result (*init)(void** context, uint64_t communicator, CommConfig* config, Logger logger,
                 Profiler profiler);
  entry::Devices devices;
  Result (*get_properties)(int device, Properties* properties);
  Result (*listen)(void* context, int device, void* handle, void** listener);
  Result (*connect)(void* context, int device, void* handle, void** comm, DeviceHandle** gpu_side);
  entry::Accept accept;
  entry::RegMr<size_t> reg_mr;
  entry::RegMrDmaBuf reg_mr_dmabuf;
  entry::DeregMr dereg_mr;
  entry::ProfiledIsend isend;
  entry::ProfiledIrecv irecv;
  entry::Iflush iflush;
  entry::Test test;
  entry::Close close_send, close_recv, close_listen;
  entry::GetDeviceMr get_device_mr;
  entry::IrecvConsumed irecv_consumed;
  entry::MakeVDevice<kMembers> make_vdevice;
  Result (*finalize)(void* context);
  Result (*set_attributes)(void* context, Attributes* attributes);
};
using NetV11 = NetV11OrV12<PropertiesV11, 4>;
using NetV12 = NetV11OrV12<PropertiesV12, 8>;

}  // namespace weft::nccl
