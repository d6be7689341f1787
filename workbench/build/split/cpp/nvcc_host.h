// What nvcc gives to the host code of a .cu file, and g++ does not.
#include <cuda_runtime.h>
#include <math.h>
#include <stdlib.h>

#undef __grid_constant__
#define __grid_constant__

// A stub's address names its kernel to CUDA, so the optimiser must neither fold nor drop it.
#define WORKBENCH_STUB __attribute__((noipa, used))

extern "C" {
unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block = 1, size_t shared_bytes = 0, cudaStream_t stream = 0);
cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared_bytes, void* stream);
}

namespace workbench {

template <class... Argument>
__attribute__((always_inline)) inline void launch(const void* kernel, Argument&... arguments) {
  void* addresses[] = {(void*)__builtin_addressof(arguments)..., nullptr};
  dim3 grid, block;
  size_t shared_bytes;
  cudaStream_t stream;
  // As with nvcc's own stubs, a refused launch is left for cudaGetLastError.
  if (__cudaPopCallConfiguration(&grid, &block, &shared_bytes, &stream) == cudaSuccess)
    cudaLaunchKernel(kernel, grid, block, addresses, shared_bytes, stream);
}

void register_device_code(const void* address_in_library);

// Before the user's own static initialisers, which may already need their kernels.
__attribute__((constructor(101))) static void on_load() { register_device_code((const void*)&on_load); }

}  // namespace workbench

// Without these, a symbol that is itself a pointer would be passed by value, silently.
template <class T>
static cudaError_t cudaMemcpyToSymbol(const T& symbol, const void* from, size_t bytes, size_t offset = 0,
                                      cudaMemcpyKind kind = cudaMemcpyHostToDevice) {
  return cudaMemcpyToSymbol((const void*)&symbol, from, bytes, offset, kind);
}
template <class T>
static cudaError_t cudaMemcpyToSymbolAsync(const T& symbol, const void* from, size_t bytes, size_t offset = 0,
                                           cudaMemcpyKind kind = cudaMemcpyHostToDevice, cudaStream_t stream = 0) {
  return cudaMemcpyToSymbolAsync((const void*)&symbol, from, bytes, offset, kind, stream);
}
template <class T>
static cudaError_t cudaMemcpyFromSymbol(void* to, const T& symbol, size_t bytes, size_t offset = 0,
                                        cudaMemcpyKind kind = cudaMemcpyDeviceToHost) {
  return cudaMemcpyFromSymbol(to, (const void*)&symbol, bytes, offset, kind);
}
template <class T>
static cudaError_t cudaMemcpyFromSymbolAsync(void* to, const T& symbol, size_t bytes, size_t offset = 0,
                                             cudaMemcpyKind kind = cudaMemcpyDeviceToHost, cudaStream_t stream = 0) {
  return cudaMemcpyFromSymbolAsync(to, (const void*)&symbol, bytes, offset, kind, stream);
}
template <class T>
static cudaError_t cudaGetSymbolAddress(void** address, const T& symbol) {
  return cudaGetSymbolAddress(address, (const void*)&symbol);
}
template <class T>
static cudaError_t cudaGetSymbolSize(size_t* bytes, const T& symbol) {
  return cudaGetSymbolSize(bytes, (const void*)&symbol);
}

template <class Kernel>
static cudaError_t cudaFuncSetAttribute(Kernel* kernel, cudaFuncAttribute attribute, int value) {
  return cudaFuncSetAttribute((const void*)kernel, attribute, value);
}
template <class Kernel>
static cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, Kernel* kernel) {
  return cudaFuncGetAttributes(attributes, (const void*)kernel);
}
template <class Kernel>
static cudaError_t cudaFuncSetCacheConfig(Kernel* kernel, cudaFuncCache preference) {
  return cudaFuncSetCacheConfig((const void*)kernel, preference);
}
