%%cuda exercise
#define TILE 32

__global__ void matmul(const float* a, const float* b, float* c, int n, int k) {
  __shared__ float a_tile[TILE][TILE], b_tile[TILE][TILE];
  int row = threadIdx.y, col = threadIdx.x, top = blockIdx.y * TILE, left = blockIdx.x * TILE;
  float sum = 0.0f;
  for (int step = 0; step < k; step += TILE) {
    a_tile[row][col] = a[(top + row) * k + step + col];
    b_tile[row][col] = b[(step + row) * n + left + col];
    __syncthreads();  // both tiles are there
    for (int i = 0; i < TILE; i++) sum += a_tile[row][i] * b_tile[i][col];
    __syncthreads();  // everyone is done with them
  }
  c[(top + row) * n + left + col] = sum;
}

def forward(self, a, b):
    (m, k), n = a.shape, b.shape[1]
    c = a.new_empty(m, n)
    matmul[(n // TILE, m // TILE), (TILE, TILE)](a, b, c, n, k)
    return c
