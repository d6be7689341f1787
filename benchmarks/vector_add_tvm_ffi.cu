__global__ void add_kernel(const float* a, const float* b, float* sum, int count) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) sum[i] = a[i] + b[i];
}

void add(tvm::ffi::TensorView a, tvm::ffi::TensorView b, tvm::ffi::TensorView sum) {
  int count = a.size(0);
  add_kernel<<<(count + 255) / 256, 256>>>((float*)a.data_ptr(), (float*)b.data_ptr(), (float*)sum.data_ptr(), count);
}
