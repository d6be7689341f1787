#define TILE 32
#define ROWS 8

__global__ void naive(const float* x, float* y, int rows, int cols) {
  int col = blockIdx.x * TILE + threadIdx.x;
  for (int row = blockIdx.y * TILE + threadIdx.y; row < (blockIdx.y + 1) * TILE; row += ROWS)
    y[col * rows + row] = x[row * cols + col];
}

template <int PAD>
__device__ void through_tile(const float* x, float* y, int rows, int cols) {
  __shared__ float tile[TILE][TILE + PAD];
  for (int i = threadIdx.y; i < TILE; i += ROWS)
    tile[i][threadIdx.x] = x[(blockIdx.y * TILE + i) * cols + blockIdx.x * TILE + threadIdx.x];
  __syncthreads();
  for (int i = threadIdx.y; i < TILE; i += ROWS)
    y[(blockIdx.x * TILE + i) * rows + blockIdx.y * TILE + threadIdx.x] = tile[threadIdx.x][i];
}
__global__ void tiled(const float* x, float* y, int rows, int cols) { through_tile<0>(x, y, rows, cols); }
__global__ void padded(const float* x, float* y, int rows, int cols) { through_tile<1>(x, y, rows, cols); }

__global__ void strided(const float* x, float* y, int stride) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  y[i] = x[i * stride];
}

def forward(self, x):
    rows, cols = x.shape
    y = x.new_empty(cols, rows)
    strided[x.numel() // 1024, 256](x, y, 3)
    for kernel in (naive, tiled, padded):
        kernel[(cols // TILE, rows // TILE), (TILE, ROWS)](x, y, rows, cols)
    return y
