#define TILE 16

__global__ void layer_norm(const float* x, const float* weight, const float* bias, float* y, int cols) {
  /* EDIT */
  x += (size_t)blockIdx.x * cols, y += (size_t)blockIdx.x * cols;
  float mean = 0, variance = 0;
  for (int col = threadIdx.x; col < cols; col += 32) mean += x[col] / cols;
  for (int mask = 16; mask; mask /= 2) mean += __shfl_xor_sync(~0u, mean, mask);
  for (int col = threadIdx.x; col < cols; col += 32) variance += (x[col] - mean) * (x[col] - mean) / cols;
  for (int mask = 16; mask; mask /= 2) variance += __shfl_xor_sync(~0u, variance, mask);
  for (int col = threadIdx.x; col < cols; col += 32)
    y[col] = (x[col] - mean) * rsqrtf(variance + 1e-5f) * weight[col] + bias[col];
}

__global__ void product(const float* a, const float* b, float* c, int cols, int inner) {
  __shared__ float a_tile[TILE][TILE], b_tile[TILE][TILE];
  int row = blockIdx.y * TILE + threadIdx.y, col = blockIdx.x * TILE + threadIdx.x;
  float sum = 0;
  for (int start = 0; start < inner; start += TILE) {
    a_tile[threadIdx.y][threadIdx.x] = a[row * inner + start + threadIdx.x];
    b_tile[threadIdx.y][threadIdx.x] = b[(start + threadIdx.y) * cols + col];
    __syncthreads();
    for (int i = 0; i < TILE; i++) sum += a_tile[threadIdx.y][i] * b_tile[i][threadIdx.x];
    __syncthreads();
  }
  c[row * cols + col] = sum;
}

def normed(x, layer):
    y = torch.empty_like(x)
    layer_norm[x.numel() // x.shape[-1], 32](x, layer.weight, layer.bias, y, x.shape[-1])
    return y

def times(a, b):
    inner, cols = b.shape
    c = a.new_empty(*a.shape[:-1], cols)
    product[(cols // TILE, a.numel() // inner // TILE), (TILE, TILE)](a, b.contiguous(), c, cols, inner)
    return c

