%%cuda exercise
#include "rows.cuh"
#define BLOCK 256
#define SLICE (BLOCK * SHARE)

// A block takes slice blockIdx.y of row blockIdx.x. `summaries` gets its maximum as x, and its sum as y.
__global__ void summarise(const float* x, float2* summaries, int cols) {
  Share mine;
  load(mine, own_row(x, cols) + blockIdx.y * SLICE, cols - blockIdx.y * SLICE, -INFINITY);
  float largest = -INFINITY, sum = 0.0f;
  for (float value : mine) largest = fmaxf(largest, value);
  largest = across_block(largest, Max());
  for (float value : mine) sum += expf(value - largest);
  sum = across_block(sum, Sum());
  if (threadIdx.x == 0) own_row(summaries, gridDim.y)[blockIdx.y] = {largest, sum};
}

__global__ void write_slice(const float* x, const float2* summaries, float* y, int cols) {
  float largest = -INFINITY, sum = 0.0f;

  summaries = own_row(summaries, gridDim.y);
  for (int i = threadIdx.x; i < gridDim.y; i += BLOCK) largest = fmaxf(largest, summaries[i].x);
  largest = across_block(largest, Max());
  for (int i = threadIdx.x; i < gridDim.y; i += BLOCK) sum += summaries[i].y * expf(summaries[i].x - largest);

  float scale = 1.0f / across_block(sum, Sum());
  Share mine;
  load(mine, own_row(x, cols) + blockIdx.y * SLICE, cols - blockIdx.y * SLICE);
  for (float& value : mine) value = expf(value - largest) * scale;
  store(mine, own_row(y, cols) + blockIdx.y * SLICE, cols - blockIdx.y * SLICE);
}

def forward(self, x):
    rows, cols = x.shape
    slices = -(-cols // SLICE)
    summaries, y = x.new_empty(rows, slices, 2), torch.empty_like(x)
    summarise[(rows, slices), BLOCK](x, summaries, cols)
    write_slice[(rows, slices), BLOCK](x, summaries, y, cols)
    return y
