// For kernels that give each row of a matrix to one block.
#pragma once

struct Sum { __device__ float operator()(float a, float b) const { return a + b; } };
struct Max { __device__ float operator()(float a, float b) const { return fmaxf(a, b); } };

// Combines one value from each thread of the block. Every thread gets the result.
template <class Op>
__device__ float across_block(float value, Op op) {
  __shared__ float of_warp[32];
  for (int distance = 16; distance > 0; distance /= 2) value = op(value, __shfl_xor_sync(~0u, value, distance));
  __syncthreads();  // every thread has read the last call's results
  if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = value;
  __syncthreads();  // every warp has written its result
  value = of_warp[0];
  for (int warp = 1; warp < blockDim.x / 32; warp++) value = op(value, of_warp[warp]);
  return value;
}

// A thread's share of a row, held in registers. The row's length must be a multiple of 4.
#define SHARE 16
using Share = float[SHARE];

// Shares are dealt four values at a time, so that a warp's 16-byte loads lie side by side.
__device__ inline int column_of(int i) { return (i / 4 * blockDim.x + threadIdx.x) * 4 + i % 4; }

// Where this block's row starts.
template <class T>
__device__ T* own_row(T* matrix, int cols) { return matrix + (size_t)blockIdx.x * cols; }

__device__ inline void load(Share& mine, const float* row, int cols, float beyond_the_end = 0.0f) {
  for (int i = 0; i < SHARE; i += 4) {
    float4 four = {beyond_the_end, beyond_the_end, beyond_the_end, beyond_the_end};
    if (column_of(i) < cols) four = *(const float4*)(row + column_of(i));
    mine[i] = four.x, mine[i + 1] = four.y, mine[i + 2] = four.z, mine[i + 3] = four.w;
  }
}

__device__ inline void store(const Share& mine, float* row, int cols) {
  for (int i = 0; i < SHARE; i += 4) {
    float4 four = {mine[i], mine[i + 1], mine[i + 2], mine[i + 3]};
    if (column_of(i) < cols) *(float4*)(row + column_of(i)) = four;
  }
}

// Layer normalisation, in place. The variance is taken around the mean, so nothing large cancels.
__device__ inline void normalise(Share& mine, const float* weight, const float* bias, float epsilon, int cols) {
  float sum = 0.0f, squares = 0.0f;
  for (float value : mine) sum += value;
  float mean = across_block(sum, Sum()) / cols;
  for (int i = 0; i < SHARE; i++) {
    mine[i] = column_of(i) < cols ? mine[i] - mean : 0.0f;
    squares += mine[i] * mine[i];
  }
  float inverse_deviation = rsqrtf(across_block(squares, Sum()) / cols + epsilon);
  Share scale, shift;
  load(scale, weight, cols);
  load(shift, bias, cols);
  for (int i = 0; i < SHARE; i++) mine[i] = mine[i] * inverse_deviation * scale[i] + shift[i];
}
