import torch
from torch.utils.cpp_extension import load_inline

source = """
__global__ void soft_plus_kernel(const float* x, float* y, int count) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) y[i] = __logf(1 + __expf(x[i]));
}

torch::Tensor soft_plus(torch::Tensor x) {
  auto y = torch::empty_like(x);
  int count = x.numel();
  soft_plus_kernel<<<(count + 255) / 256, 256>>>(x.data_ptr<float>(), y.data_ptr<float>(), count);
  return y;
}
"""
extension = load_inline("soft_plus", "torch::Tensor soft_plus(torch::Tensor x);", source, functions=["soft_plus"])


class ModelNew(torch.nn.Module):
    def forward(self, x):
        return extension.soft_plus(x)
