#define BLOCK 256

__device__ float block_reduce(float value, bool is_max) {
  __shared__ float of_warp[BLOCK / 32];
  for (int lane_mask = 16; lane_mask > 0; lane_mask /= 2) {
    float other = __shfl_xor_sync(0xffffffff, value, lane_mask);
    value = is_max ? fmaxf(value, other) : value + other;
  }
  if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = value;
  __syncthreads();
  value = of_warp[0];
  for (int warp = 1; warp < BLOCK / 32; warp++) value = is_max ? fmaxf(value, of_warp[warp]) : value + of_warp[warp];
  __syncthreads();
  return value;
}

__global__ void softmax_rows(const float* x, float* y, int cols) {
  /* EDIT */
  x += (size_t)blockIdx.x * cols;
  y += (size_t)blockIdx.x * cols;
  float largest = -INFINITY, sum = 0.0f;
  for (int col = threadIdx.x; col < cols; col += BLOCK) largest = fmaxf(largest, x[col]);
  largest = block_reduce(largest, true);
  for (int col = threadIdx.x; col < cols; col += BLOCK) sum += expf(x[col] - largest);
  sum = block_reduce(sum, false);
  for (int col = threadIdx.x; col < cols; col += BLOCK) y[col] = expf(x[col] - largest) / sum;
}

def forward(self, x):
    y = torch.empty_like(x)
    softmax_rows[len(x), BLOCK](x, y, x.shape[1])
    return y
