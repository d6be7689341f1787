// Nothing but mma.sync, on operands that stay in registers. No kernel that is built on that instruction can be faster.
// On an H200 the rate is the same whichever operand successive instructions share.
#include "tensor_cores.cuh"
#define THREADS 256
#define SQUARES 4  // Each turn multiplies this many fragments of a with as many of b, so no product waits for another.

__global__ void __launch_bounds__(THREADS) only_mma(const uint4* values, float* out, int turns) {
  uint4 a[SQUARES], b[SQUARES];
  for (int i = 0; i < SQUARES; i++) a[i] = values[i * THREADS + threadIdx.x], b[i] = values[(SQUARES + i) * THREADS + threadIdx.x];
  float sums[SQUARES][SQUARES][4] = {}, total = 0;
  for (int turn = 0; turn < turns; turn++)
    for (int i = 0; i < SQUARES; i++)
      for (int j = 0; j < SQUARES; j++) mma(sums[i][j], &a[i].x, &b[j].x);
  for (auto& row : sums)
    for (auto& four : row) total += four[0] + four[1] + four[2] + four[3];
  out[blockIdx.x * THREADS + threadIdx.x] = total;
}
