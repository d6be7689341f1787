import torch
from torch.utils.cpp_extension import load_inline

source = """
__global__ void gated_kernel(const float* x, float* y, int count, const float* gain, int cols) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) y[i] = x[i] / (1 + expf(-x[i])) * gain[i % cols];
}

torch::Tensor gated(torch::Tensor x, torch::Tensor gain) {
  auto y = torch::empty_like(x);
  int count = x.numel();
  gated_kernel<<<(count + 255) / 256, 256>>>(x.data_ptr<float>(), y.data_ptr<float>(), count, gain.data_ptr<float>(), x.size(1));
  return y;
}
"""
extension = load_inline("gated", "torch::Tensor gated(torch::Tensor x, torch::Tensor gain);", source, functions=["gated"])


class ModelNew(torch.nn.Module):
    def __init__(self, cols):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.ones(cols))

    def forward(self, x):
        return extension.gated(x, self.gain)
