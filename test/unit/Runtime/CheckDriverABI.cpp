// Compiles only if DriverABI.h agrees with NVIDIA's header.
#include "DriverABI.h"

#include <cuda.h>
#include <type_traits>

using namespace qgemm::runtime::cuda;

static_assert(kSuccess == CUDA_SUCCESS);
static_assert(kUnsupportedPTXVersion == CUDA_ERROR_UNSUPPORTED_PTX_VERSION);
static_assert(kNotReady == CUDA_ERROR_NOT_READY);
static_assert(kAttributeSmCount == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
static_assert(kAttributeMajor == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
static_assert(kAttributeMinor == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
static_assert(kAttributeSharedBytes ==
              CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
static_assert(kFunctionDynamicSharedBytes ==
              CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);
static_assert(kJitErrorLog == CU_JIT_ERROR_LOG_BUFFER);
static_assert(kJitErrorLogBytes == CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES);
static_assert(kLaunchCluster == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION);
static_assert(kLaunchDependent ==
              CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION);
static_assert(kInterleaveNone == CU_TENSOR_MAP_INTERLEAVE_NONE);
static_assert(kFillZero == CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
static_assert(kNotCapturing == CU_STREAM_CAPTURE_STATUS_NONE);
static_assert(kCaptureThreadLocal == CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
static_assert(kCaptureRelaxed == CU_STREAM_CAPTURE_MODE_RELAXED);
static_assert(kHostMapped == CU_MEMHOSTALLOC_DEVICEMAP);
static_assert(kStreamNonBlocking == CU_STREAM_NON_BLOCKING);

static_assert(getTensorMapPromotion(128) == CU_TENSOR_MAP_L2_PROMOTION_L2_128B);
static_assert(getTensorMapPromotion(256) == CU_TENSOR_MAP_L2_PROMOTION_L2_256B);
static_assert(getTensorMapType(1) == CU_TENSOR_MAP_DATA_TYPE_UINT8);
static_assert(getTensorMapType(2) == CU_TENSOR_MAP_DATA_TYPE_UINT16);
static_assert(getTensorMapType(4) == CU_TENSOR_MAP_DATA_TYPE_UINT32);
static_assert(getTensorMapType(8) == CU_TENSOR_MAP_DATA_TYPE_UINT64);
#if CUDA_VERSION >= 12080
static_assert(getTensorMapType(1, 4) == CU_TENSOR_MAP_DATA_TYPE_16U4_ALIGN16B);
static_assert(getTensorMapType(1, 6) == CU_TENSOR_MAP_DATA_TYPE_16U6_ALIGN16B);
#endif
static_assert(getTensorMapSwizzle(0) == CU_TENSOR_MAP_SWIZZLE_NONE);
static_assert(getTensorMapSwizzle(32) == CU_TENSOR_MAP_SWIZZLE_32B);
static_assert(getTensorMapSwizzle(64) == CU_TENSOR_MAP_SWIZZLE_64B);
static_assert(getTensorMapSwizzle(128) == CU_TENSOR_MAP_SWIZZLE_128B);

static_assert(alignof(TensorMap) % alignof(CUtensorMap) == 0);
static_assert(offsetof(LaunchAttribute, values) ==
              offsetof(CUlaunchAttribute, value));
static_assert(sizeof(LaunchAttribute) == sizeof(CUlaunchAttribute));
static_assert(offsetof(LaunchConfig, block) ==
              offsetof(CUlaunchConfig, blockDimX));
static_assert(offsetof(LaunchConfig, sharedBytes) ==
              offsetof(CUlaunchConfig, sharedMemBytes));
static_assert(offsetof(LaunchConfig, stream) ==
              offsetof(CUlaunchConfig, hStream));
static_assert(offsetof(LaunchConfig, attributes) ==
              offsetof(CUlaunchConfig, attrs));
static_assert(offsetof(LaunchConfig, numAttributes) ==
              offsetof(CUlaunchConfig, numAttrs));

/// Equal sizes, also of what is pointed to, unless we leave that opaque.
template <typename Ours, typename Theirs>
constexpr bool isPassedAlike() {
  if constexpr (std::is_pointer_v<Ours> &&
                !std::is_void_v<std::remove_pointer_t<Ours>>)
    return std::is_pointer_v<Theirs> &&
           isPassedAlike<std::remove_pointer_t<Ours>,
                         std::remove_pointer_t<Theirs>>();
  else
    return sizeof(Ours) == sizeof(Theirs);
}

template <typename Ours, typename Theirs>
constexpr bool kIsCalledAlike = false;
template <typename... Ours, typename... Theirs>
constexpr bool kIsCalledAlike<Status(Ours...), CUresult(Theirs...)> =
    (isPassedAlike<Ours, Theirs>() && ...);

// The driver still has this version, which CUDA 12.0 needs.
#if CUDA_VERSION >= 13000
CUresult cuStreamGetCaptureInfo_v2(CUstream, CUstreamCaptureStatus *,
                                   cuuint64_t *, CUgraph *,
                                   const CUgraphNode **, size_t *);
#endif

#define CHECK_FUNCTION(name, suffix, ...)                                      \
  static_assert(kIsCalledAlike<Status(__VA_ARGS__), decltype(name##suffix)>);
QGEMM_CUDA_FUNCTIONS(CHECK_FUNCTION)
