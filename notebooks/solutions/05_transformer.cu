%%cuda exercise
#include "gelu.cuh"

__global__ void apply_gelu(float4* x, int count) {
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x) {
    float4 four = x[i];
    four = {gelu(four.x), gelu(four.y), gelu(four.z), gelu(four.w)};
    x[i] = four;
  }
}

def forward(self, x):
    x = x + self.attn(self.ln_1(x))
    hidden = self.mlp.c_fc(self.ln_2(x))
    apply_gelu[hidden.numel() // 4096, 256](hidden, hidden.numel() // 4)
    return x + self.mlp.c_proj(hidden)
