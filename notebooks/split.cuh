// fp32 products on fp16 tensor cores. Each value is split into two halves, high + low, and
//   x · w  =  x_low · w_high  +  x_high · w_low  +  x_high · w_high
// leaves out only x_low · w_low, which is about as small as fp32's own rounding. With a row's three parts laid end to
// end, that is one ordinary product, three times as long. The small terms come first, so that they are not rounded
// against the large one.
#pragma once
#include "rows.cuh"

// Four halves, for one 8-byte store.
__device__ inline uint2 packed(half2 first, half2 second) { return {*(unsigned*)&first, *(unsigned*)&second}; }

// Writes this block's row as 3 * cols halves, and what one unit of them is worth.
__device__ inline void store_split(const Share& mine, half* parts, float* units, int cols, bool is_weight) {
  // fp16 ends at 65,504, and loses bits below 6e-5. A power of two, which rounds nothing, brings the row to the top.
  float largest = 1e-30f;
  for (float value : mine) largest = fmaxf(largest, fabsf(value));
  float unit = __int_as_float(__float_as_int(across_block(largest, Max())) & 0x7f800000) / 16384.0f;
  if (threadIdx.x == 0) units[blockIdx.x] = unit;

  uint2* row = (uint2*)own_row(parts, 3 * cols);
  float scale = 1.0f / unit;
  for (int i = 0; i < SHARE; i += 4) {
    if (column_of(i) >= cols) continue;
    float a = mine[i] * scale, b = mine[i + 1] * scale, c = mine[i + 2] * scale, d = mine[i + 3] * scale;
    half2 ab = __floats2half2_rn(a, b), cd = __floats2half2_rn(c, d);
    uint2 high = packed(ab, cd), low = packed(__floats2half2_rn(a - __low2float(ab), b - __high2float(ab)),
                                              __floats2half2_rn(c - __low2float(cd), d - __high2float(cd)));
    row[(column_of(i) + (is_weight ? cols : 0)) / 4] = low;
    row[(column_of(i) + (is_weight ? 0 : cols)) / 4] = high;
    row[(column_of(i) + 2 * cols) / 4] = high;
  }
}

__global__ void split_rows(const float* x, half* parts, float* units, int cols, bool is_weight) {
  Share mine;
  load(mine, own_row(x, cols), cols);
  store_split(mine, parts, units, cols, is_weight);
}

// This block's row of a linear layer's output, from the product of the parts.
__device__ inline void load_product(Share& mine, const float* product, const float* x_units, const float* w_units,
                                    const float* bias, int cols) {
  Share w_unit, shift;
  load(mine, own_row(product, cols), cols);
  load(w_unit, w_units, cols);
  load(shift, bias, cols);
  float x_unit = x_units[blockIdx.x];
  for (int i = 0; i < SHARE; i++) mine[i] = mine[i] * x_unit * w_unit[i] + shift[i];
}
