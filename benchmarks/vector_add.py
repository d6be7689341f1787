"""The smallest usual load_inline file."""

from torch.utils.cpp_extension import load_inline

source = """
#include <torch/extension.h>

__global__ void add_kernel(const float* a, const float* b, float* sum, int count) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) sum[i] = a[i] + b[i];
}

torch::Tensor add(torch::Tensor a, torch::Tensor b) {
  auto sum = torch::empty_like(a);
  int count = a.numel();
  add_kernel<<<(count + 255) / 256, 256>>>(a.data_ptr<float>(), b.data_ptr<float>(), sum.data_ptr<float>(), count);
  return sum;
}
"""
extension = load_inline("add", "torch::Tensor add(torch::Tensor a, torch::Tensor b);", source, functions=["add"])
