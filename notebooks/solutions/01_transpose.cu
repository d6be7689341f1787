%%cuda exercise
#define TILE 32
#define WARPS 4

// Where the tile keeps the value of this row and column.
__device__ int place(int row, int col) { return row * TILE + (col ^ row); }

__global__ void transpose(const float* x, float* y, int rows, int cols) {
  __shared__ float tile[TILE * TILE];
  int top = blockIdx.y * TILE, left = blockIdx.x * TILE, lane = threadIdx.x;

  for (int first = 0; first < TILE; first += WARPS) {
    int row = first + threadIdx.y;
    if (top + row < rows && left + lane < cols) tile[place(row, lane)] = x[(size_t)(top + row) * cols + left + lane];
  }
  __syncthreads();  // the whole tile is there
  for (int first = 0; first < TILE; first += WARPS) {
    int col = first + threadIdx.y;
    if (top + lane < rows && left + col < cols) y[(size_t)(left + col) * rows + top + lane] = tile[place(lane, col)];
  }
}

def forward(self, x):
    rows, cols = x.shape
    y = x.new_empty(cols, rows)
    transpose[((cols + TILE - 1) // TILE, (rows + TILE - 1) // TILE), (32, WARPS)](x, y, rows, cols)
    return y
