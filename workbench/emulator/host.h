// What stands in for at::cuda and c10::cuda in an emulated launcher: one device, with one stream.
#include <c10/util/Exception.h>
#include <cuda_runtime.h>

struct cublasContext;

namespace workbench::cuda {

struct CUDAStream {
  cudaStream_t stream() const { return nullptr; }
  operator cudaStream_t() const { return nullptr; }
  void synchronize() const {}
};
inline CUDAStream getCurrentCUDAStream(int = -1) { return {}; }
inline CUDAStream getDefaultCUDAStream(int = -1) { return {}; }
inline CUDAStream getStreamFromPool(bool = false, int = -1) { return {}; }
inline void setCurrentCUDAStream(CUDAStream) {}

struct CUDAGuard {
  template <class... Any>
  explicit CUDAGuard(const Any&...) {}
  template <class Any>
  void set_device(const Any&) {}
};
using OptionalCUDAGuard = CUDAGuard;
using CUDAStreamGuard = CUDAGuard;

inline void check(cudaError_t status) { TORCH_CHECK(!status, "CUDA error: ", cudaGetErrorString(status)); }
inline int current_device() { return 0; }
inline int device_count() { return 1; }
inline bool is_available() { return true; }
inline void set_device(int) {}
inline void synchronize(int = -1) {}
inline void device_synchronize() {}
inline int warp_size() { return 32; }
inline cublasContext* getCurrentCUDABlasHandle() { return (cublasContext*)1; }

inline cudaDeviceProp* getDeviceProperties(int) {
  static cudaDeviceProp properties;
  cudaGetDeviceProperties(&properties, 0);
  return &properties;
}
inline cudaDeviceProp* getCurrentDeviceProperties() { return getDeviceProperties(0); }

}  // namespace workbench::cuda
