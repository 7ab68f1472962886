// The part of the CUDA driver's binary interface that the runtime uses, so that
// it builds without CUDA. test/unit/Runtime/CheckDriverABI.cpp compares it with
// cuda.h.
#ifndef QGEMM_LIB_RUNTIME_DRIVERABI_H
#define QGEMM_LIB_RUNTIME_DRIVERABI_H

#include <cstddef>
#include <cstdint>

namespace qgemm::runtime::cuda {

using Status = int;
/// A context, module, function, stream, graph or event.
using Handle = void *;
using Address = void *;

constexpr int kOldestDriver = 12000;
constexpr Status kSuccess = 0;
constexpr Status kUnsupportedPTXVersion = 222;
constexpr Status kNotReady = 600;
constexpr int kAttributeSmCount = 16;
constexpr int kAttributeMajor = 75;
constexpr int kAttributeMinor = 76;
constexpr int kAttributeSharedBytes = 97;
constexpr int kFunctionDynamicSharedBytes = 8;
constexpr int kJitErrorLog = 5;
constexpr int kJitErrorLogBytes = 6;
constexpr int kLaunchCluster = 4;
constexpr int kLaunchDependent = 6;
constexpr int kInterleaveNone = 0;
constexpr int kFillZero = 0;
constexpr int kNotCapturing = 0;
constexpr int kCaptureThreadLocal = 1;
constexpr int kCaptureRelaxed = 2;
constexpr unsigned kStreamNonBlocking = 1;
constexpr unsigned kHostMapped = 2;

/// The unsigned type of that width: a copy needs to know nothing more. Packed
/// codes have types that pad each 16 of them to 16 bytes.
constexpr int getTensorMapType(int64_t elementBytes, int64_t packedBits = 0) {
  if (packedBits)
    return packedBits == 4 ? 14 : 15;
  return static_cast<int>(elementBytes / 2);
}

constexpr int getTensorMapSwizzle(int64_t swizzleBytes) {
  return swizzleBytes == 128 ? 3 : static_cast<int>(swizzleBytes / 32);
}

constexpr int getTensorMapPromotion(int64_t fetchBytes) {
  return fetchBytes == 256 ? 3 : 2;
}

struct alignas(128) TensorMap {
  uint64_t opaque[16];
};

/// Bit 85 of a tensor map, in its second word.
constexpr uint64_t kLargeTensorBit = uint64_t{1} << 21;

struct LaunchAttribute {
  int id;
  alignas(8) unsigned values[16];
};

struct LaunchConfig {
  unsigned grid[3];
  unsigned block[3];
  unsigned sharedBytes;
  Handle stream;
  LaunchAttribute *attributes;
  unsigned numAttributes;
};

} // namespace qgemm::runtime::cuda

/// X(name, suffix of its symbol, parameter types...)
#define QGEMM_CUDA_FUNCTIONS(X)                                                \
  X(cuDriverGetVersion, , int *)                                               \
  X(cuGetErrorName, , int, const char **)                                      \
  X(cuGetErrorString, , int, const char **)                                    \
  X(cuInit, , unsigned)                                                        \
  X(cuDeviceGetCount, , int *)                                                 \
  X(cuDeviceGet, , int *, int)                                                 \
  X(cuDeviceGetName, , char *, int, int)                                       \
  X(cuDeviceGetAttribute, , int *, int, int)                                   \
  X(cuDevicePrimaryCtxRetain, , Handle *, int)                                 \
  X(cuCtxGetCurrent, , Handle *)                                               \
  X(cuCtxGetDevice, , int *)                                                   \
  X(cuCtxGetId, , Handle, unsigned long long *)                                \
  X(cuCtxPushCurrent, _v2, Handle)                                             \
  X(cuCtxPopCurrent, _v2, Handle *)                                            \
  X(cuModuleLoadDataEx, , Handle *, const void *, unsigned, int *, void **)    \
  X(cuModuleUnload, , Handle)                                                  \
  X(cuModuleGetFunction, , Handle *, Handle, const char *)                     \
  X(cuFuncSetAttribute, , Handle, int, int)                                    \
  X(cuTensorMapEncodeTiled, , TensorMap *, int, uint32_t, void *,              \
    const uint64_t *, const uint64_t *, const uint32_t *, const uint32_t *,    \
    int, int, int, int)                                                        \
  X(cuLaunchKernelEx, , const LaunchConfig *, Handle, void **, void **)        \
  X(cuMemAlloc, _v2, Address *, size_t)                                        \
  X(cuMemFree, _v2, Address)                                                   \
  X(cuMemAllocAsync, , Address *, size_t, Handle)                              \
  X(cuMemFreeAsync, , Address, Handle)                                         \
  X(cuMemHostAlloc, , void **, size_t, unsigned)                               \
  X(cuMemFreeHost, , void *)                                                   \
  X(cuMemcpyHtoD, _v2, Address, const void *, size_t)                          \
  X(cuMemcpyDtoH, _v2, void *, Address, size_t)                                \
  X(cuMemcpyDtoD, _v2, Address, Address, size_t)                               \
  X(cuMemcpyDtoDAsync, _v2, Address, Address, size_t, Handle)                  \
  X(cuMemcpyHtoDAsync, _v2, Address, const void *, size_t, Handle)             \
  X(cuMemcpyDtoHAsync, _v2, void *, Address, size_t, Handle)                   \
  X(cuMemsetD8, _v2, Address, unsigned char, size_t)                           \
  X(cuStreamCreate, , Handle *, unsigned)                                      \
  X(cuStreamDestroy, _v2, Handle)                                              \
  X(cuStreamQuery, , Handle)                                                   \
  X(cuStreamSynchronize, , Handle)                                             \
  X(cuStreamBeginCapture, _v2, Handle, int)                                    \
  X(cuStreamGetCaptureInfo, _v2, Handle, int *, uint64_t *, Handle *,          \
    const Handle **, size_t *)                                                 \
  X(cuStreamIsCapturing, , Handle, int *)                                      \
  X(cuThreadExchangeStreamCaptureMode, , int *)                                \
  X(cuStreamEndCapture, , Handle, Handle *)                                    \
  X(cuGraphInstantiateWithFlags, , Handle *, Handle, unsigned long long)       \
  X(cuGraphLaunch, , Handle, Handle)                                           \
  X(cuGraphDestroy, , Handle)                                                  \
  X(cuGraphExecDestroy, , Handle)                                              \
  X(cuEventCreate, , Handle *, unsigned)                                       \
  X(cuEventDestroy, _v2, Handle)                                               \
  X(cuEventRecord, , Handle, Handle)                                           \
  X(cuEventElapsedTime, , float *, Handle, Handle)

#endif // QGEMM_LIB_RUNTIME_DRIVERABI_H
