// Kernels that each spend their time waiting for one thing. All copy `x` to `y`; `zero` is 0 at run time.

__global__ void on_memory(const float* x, float* y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  size_t scattered = (size_t)i * 8191 % n;
  y[i] = x[i] + 0.0f * x[scattered];  // waits: memory
}

__global__ void on_barriers(const float* x, float* y, float zero) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  float value = x[i];
  for (int round = 0; round < 16; ++round) {
    if (threadIdx.x / 32 == round % 8)
      for (int step = 0; step < 256; ++step) value = fmaf(value, zero, value);
    __syncthreads();  // waits: barrier
  }
  y[i] = value;
}

__global__ void on_banks(const float* x, float* y, float zero) {
  __shared__ float tile[32][32];
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  float value = x[i];
  for (int at = threadIdx.x; at < 1024; at += blockDim.x) tile[at / 32][at % 32] = zero;
  __syncthreads();
#pragma unroll 1
  for (int column = 0; column < 32; ++column) {
    value += tile[threadIdx.x % 32][column];  // waits: banks
  }
  y[i] = value;
}
