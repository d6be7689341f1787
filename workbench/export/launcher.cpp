#include <cuda_runtime.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

extern const void* exported_kernels[];

void launch(int kernel, std::array<unsigned, 3> grid, std::array<unsigned, 3> block, int shared_bytes,
            uintptr_t stream, std::vector<std::string> arguments) {
  std::vector<void*> addresses;
  for (std::string& argument : arguments) addresses.push_back(argument.data());
  const void* function = exported_kernels[kernel];
  // A kernel must ask before its static and dynamic shared memory pass 48 KiB.
  if (shared_bytes) cudaFuncSetAttribute(function, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes);
  cudaError_t status = cudaLaunchKernel(function, dim3(grid[0], grid[1], grid[2]), dim3(block[0], block[1], block[2]),
                                        addresses.data(), shared_bytes, reinterpret_cast<cudaStream_t>(stream));
  if (status != cudaSuccess) throw std::runtime_error(std::string("CUDA error: ") + cudaGetErrorString(status));
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("launch", &launch); }
