// The linker's --wrap sends the extension's calls here, and work for the default stream goes to PyTorch's current one.
#include <c10/cuda/CUDAStream.h>
#include <cuda_runtime.h>

#include <stdexcept>

static cudaStream_t exported_stream(cudaStream_t given = 0) {
  return given && given != cudaStreamLegacy ? given : c10::cuda::getCurrentCUDAStream().stream();
}

static bool exported_is_capturing() {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  cudaStreamIsCapturing(exported_stream(), &status);
  return status != cudaStreamCaptureStatusNone;
}

// The host may use its side of a blocking copy at once, so such a copy cannot be captured.
static cudaError_t exported_finish(cudaError_t status, cudaMemcpyKind kind) {
  if (status || kind == cudaMemcpyDeviceToDevice) return status;
  if (exported_is_capturing())
    throw std::runtime_error("A CUDA graph cannot hold a blocking copy to or from the host.");
  return cudaStreamSynchronize(exported_stream());
}

#define EXPORTED_WRAP(name, ...) \
  extern "C" cudaError_t __real_##name(__VA_ARGS__), __wrap_##name(__VA_ARGS__); \
  cudaError_t __wrap_##name(__VA_ARGS__)

EXPORTED_WRAP(__cudaPushCallConfiguration, dim3 grid, dim3 block, size_t shared, cudaStream_t stream) {
  return __real___cudaPushCallConfiguration(grid, block, shared, exported_stream(stream));
}
EXPORTED_WRAP(cudaLaunchKernel, const void* kernel, dim3 grid, dim3 block, void** values, size_t shared,
              cudaStream_t stream) {
  return __real_cudaLaunchKernel(kernel, grid, block, values, shared, exported_stream(stream));
}
EXPORTED_WRAP(cudaLaunchCooperativeKernel, const void* kernel, dim3 grid, dim3 block, void** values, size_t shared,
              cudaStream_t stream) {
  return __real_cudaLaunchCooperativeKernel(kernel, grid, block, values, shared, exported_stream(stream));
}
EXPORTED_WRAP(cudaLaunchKernelExC, const cudaLaunchConfig_t* given, const void* kernel, void** values) {
  cudaLaunchConfig_t configuration = *given;
  configuration.stream = exported_stream(given->stream);
  return __real_cudaLaunchKernelExC(&configuration, kernel, values);
}
EXPORTED_WRAP(cudaMemsetAsync, void* to, int value, size_t bytes, cudaStream_t stream) {
  return __real_cudaMemsetAsync(to, value, bytes, exported_stream(stream));
}
EXPORTED_WRAP(cudaMemset, void* to, int value, size_t bytes) {
  return __real_cudaMemsetAsync(to, value, bytes, exported_stream());
}
EXPORTED_WRAP(cudaMemcpyAsync, void* to, const void* from, size_t bytes, cudaMemcpyKind kind, cudaStream_t stream) {
  return __real_cudaMemcpyAsync(to, from, bytes, kind, exported_stream(stream));
}
EXPORTED_WRAP(cudaMemcpy, void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
  return exported_finish(__real_cudaMemcpyAsync(to, from, bytes, kind, exported_stream()), kind);
}
EXPORTED_WRAP(cudaMemcpyToSymbolAsync, const void* to, const void* from, size_t bytes, size_t offset,
              cudaMemcpyKind kind, cudaStream_t stream) {
  return __real_cudaMemcpyToSymbolAsync(to, from, bytes, offset, kind, exported_stream(stream));
}
EXPORTED_WRAP(cudaMemcpyToSymbol, const void* to, const void* from, size_t bytes, size_t offset, cudaMemcpyKind kind) {
  return exported_finish(__real_cudaMemcpyToSymbolAsync(to, from, bytes, offset, kind, exported_stream()), kind);
}

// A graph orders its own work, and waiting would end its capture.
EXPORTED_WRAP(cudaStreamSynchronize, cudaStream_t stream) {
  return exported_is_capturing() ? cudaSuccess : __real_cudaStreamSynchronize(exported_stream(stream));
}
EXPORTED_WRAP(cudaDeviceSynchronize) {
  return exported_is_capturing() ? cudaSuccess : __real_cudaDeviceSynchronize();
}
