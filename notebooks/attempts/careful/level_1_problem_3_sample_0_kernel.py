import torch


class ModelNew(torch.nn.Module):
    def forward(self, x):
        return x @ x.new_ones(x.shape[1])
