%%cuda exercise --study study
#define TILE 128
#define DEPTH 8
#define OWN 8  // a thread's outputs along each side

// Along one side of the tile, where the j-th output of this group of threads lies.
__device__ int place(int group, int j) { return j * (TILE / OWN) + group; }

__global__ void __launch_bounds__(256) matmul(const float* a, const float* b, float* c, int n, int k) {
  __shared__ float a_tile[TILE][DEPTH], b_tile[DEPTH][TILE];
  int top = blockIdx.y * TILE, left = blockIdx.x * TILE;
  int down = threadIdx.x / (TILE / OWN), across = threadIdx.x % (TILE / OWN);
  float sums[OWN][OWN] = {};

  for (int step = 0; step < k; step += DEPTH) {
    for (int first = 0; first < TILE * DEPTH; first += 256) {
      int at = first + threadIdx.x;
      a_tile[at / DEPTH][at % DEPTH] = a[(top + at / DEPTH) * k + step + at % DEPTH];
      b_tile[at / TILE][at % TILE] = b[(step + at / TILE) * n + left + at % TILE];
    }
    __syncthreads();  // both tiles are there
    for (int i = 0; i < DEPTH; i++) {
      float a_column[OWN], b_row[OWN];
      for (int j = 0; j < OWN; j++) a_column[j] = a_tile[place(down, j)][i], b_row[j] = b_tile[i][place(across, j)];
      for (int row = 0; row < OWN; row++)
        for (int col = 0; col < OWN; col++) sums[row][col] += a_column[row] * b_row[col];
    }
    __syncthreads();  // everyone is done with them
  }
  for (int row = 0; row < OWN; row++)
    for (int col = 0; col < OWN; col++) c[(top + place(down, row)) * n + left + place(across, col)] = sums[row][col];
}

def forward(self, a, b):
    (m, k), n = a.shape, b.shape[1]
    c = a.new_empty(m, n)
    matmul[(n // TILE, m // TILE), 256](a, b, c, n, k)
    return c
