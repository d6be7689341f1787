"""The kernel of softmax.cu as a load_inline file is usually written. The benchmark fills in its text."""

import torch
from torch.utils.cpp_extension import load_inline

source = """
#include <torch/extension.h>

/* KERNEL */

torch::Tensor softmax(torch::Tensor x) {
  auto y = torch::empty_like(x);
  softmax_rows<<<x.size(0), BLOCK>>>(x.data_ptr<float>(), y.data_ptr<float>(), x.size(1));
  return y;
}
"""
extension = load_inline("softmax", "torch::Tensor softmax(torch::Tensor x);", source, functions=["softmax"])


class ModelNew(torch.nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return extension.softmax(x)
