%%cuda exercise
def product(x, weight):
    return torch.mm(x, weight.T, out_dtype=torch.float32)

def split(matrix):
    high = matrix.bfloat16()
    return high, (matrix - high).bfloat16()

def forward(self, x):
    (x_high, x_low), (w_high, w_low) = split(x), split(self.gemm.weight)
    y = product(x_low, w_high) + product(x_high, w_low) + product(x_high, w_high)
    return torch.nn.functional.leaky_relu((y + self.gemm.bias) * self.multiplier, self.negative_slope)
