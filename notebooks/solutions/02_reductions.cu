%%cuda exercise --study long
#include "rows.cuh"
#define BLOCK 256

__global__ void softmax_rows(const float* x, float* y, int cols) {
  x = own_row(x, cols);
  y = own_row(y, cols);
  float largest = -FLT_MAX, sum = 0.0f;  // two infinities would not subtract

  for (int col = threadIdx.x; col < cols; col += BLOCK) {
    float value = x[col], larger = fmaxf(largest, value);
    sum = sum * expf(largest - larger) + expf(value - larger);
    largest = larger;
  }
  float own_largest = largest;
  largest = across_block(largest, Max());
  sum *= expf(own_largest - largest);

  float scale = 1.0f / across_block(sum, Sum());
  for (int col = threadIdx.x; col < cols; col += BLOCK) y[col] = expf(x[col] - largest) * scale;
}

def forward(self, x):
    y = torch.empty_like(x)
    softmax_rows[len(x), BLOCK](x, y, x.shape[1])
    return y
