// The part of the CUDA driver's interface that the stand-in libcuda.so.1 has, for code that is
// built without CUDA's headers. Every function returns 0 or one of CUDA's error numbers.
#pragma once

#include <cstddef>

namespace weft::sim {
using DevicePointer = unsigned long long;
}

#pragma GCC visibility push(default)
extern "C" {
int cuInit(unsigned flags);
int cuDriverGetVersion(int* version);
int cuDeviceGetCount(int* count);
int cuDeviceGet(int* device, int ordinal);
int cuDeviceGetAttribute(int* value, int attribute, int device);
int cuDevicePrimaryCtxRetain(void** context, int device);
int cuDevicePrimaryCtxRelease_v2(int device);
int cuCtxSetCurrent(void* context);
int cuCtxSynchronize();
int cuThreadExchangeStreamCaptureMode(int* mode);
int cuPointerGetAttribute(void* value, int attribute, weft::sim::DevicePointer pointer);
int cuPointerSetAttribute(const void* value, int attribute, weft::sim::DevicePointer pointer);

// These need a current context.
int cuMemAlloc_v2(weft::sim::DevicePointer* pointer, size_t bytes);
int cuMemFree_v2(weft::sim::DevicePointer pointer);
int cuMemcpyHtoD_v2(weft::sim::DevicePointer to, const void* from, size_t bytes);
int cuMemcpyDtoH_v2(void* to, weft::sim::DevicePointer from, size_t bytes);
int cuMemsetD8_v2(weft::sim::DevicePointer to, unsigned char value, size_t bytes);
// `type` is 1, for a DMA-BUF descriptor. The range must be whole pages.
int cuMemGetHandleForAddressRange(void* fd, weft::sim::DevicePointer start, size_t bytes, int type,
                                  unsigned long long flags);

// The next two are not CUDA's.

// Maps anew some whole pages of an allocation, which become a segment with a buffer id of its own.
// If they are all of it they also get new contents, and old registrations keep the old.
int weft_sim_remap(weft::sim::DevicePointer start, size_t bytes);
// cuPointerGetAttribute refuses each attribute whose bit is set, as a lesser driver would.
void weft_sim_withhold_attributes(unsigned mask);
}
#pragma GCC visibility pop
