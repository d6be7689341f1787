// Each way to declare and to launch a kernel writes one slot of `out`. test_launches.py holds the right values.
#include <ATen/cuda/CUDAContext.h>
#include <c10/cuda/CUDAGuard.h>
#include <cublas_v2.h>
#include <mma.h>

#include <cub/block/block_reduce.cuh>
#include <cuda/std/array>

#define ONE_THREAD(kernel, ...) kernel<<<1, 1, 0, at::cuda::getCurrentCUDAStream()>>>(__VA_ARGS__)
#define MAKE_KERNEL(name, value) \
  __global__ void name##_kernel(float* slot) { *slot = value; }

__constant__ float table[3];
__device__ float* indirect;
__device__ int counter = 40;

struct Odd {
  char small;
  double wide;
  __device__ float sum() const { return small + wide; }
  __host__ __device__ int twice() const { return 2 * small; }
};
enum class Sign { minus = -1, plus = 1 };

template <class T, int Step = 3>
__global__ void __launch_bounds__(64) stepped(T* slot, long times) { *slot = T(Step * times); }
template <Sign sign>
__global__ void signed_one(float* slot) { *slot = (int)sign; }
template <class... Term>
__global__ void summed(float* slot, Term... terms) { *slot = (0 + ... + terms); }
__global__ void overloaded(float* slot, int) { *slot = 1; }
__global__ void overloaded(float* slot, double) { *slot = 2; }
static __global__ void with_struct(float* slot, Odd odd, float scale = 2) { *slot = scale * odd.sum() + odd.twice(); }
namespace {
__global__ void converting(float* slot, short whole, float part) { *slot = whole + part; }
}
namespace outer::inner {
__global__ void nested(float* slot) { *slot = gridDim.y * 100 + blockDim.z; }
}
extern "C" __global__ void plain_c(float* slot) { *slot = table[2] + counter++; }
__global__ void through_symbol() { *indirect = 7; }
MAKE_KERNEL(pasted, 8)

__global__ void much_shared(float* slot, int count) {
  extern __shared__ float staged[];
  staged[count - 1] = 9;
  *slot = staged[count - 1];
}

__global__ void with_ptx(float* slot) {
  unsigned lane;
  asm volatile("mov.u32 %0, %%laneid;" : "=r"(lane));
  if (threadIdx.x == 37) *slot = lane;
}

__global__ void with_cub(float* slot) {
  using Reduce = cub::BlockReduce<int, 64>;
  __shared__ Reduce::TempStorage storage;
  int total = Reduce(storage).Sum(threadIdx.x);
  if (threadIdx.x == 0) *slot = total;
}

__global__ void with_wmma(float* slot) {
  using namespace nvcuda::wmma;
  fragment<matrix_a, 16, 16, 16, half, row_major> a;
  fragment<matrix_b, 16, 16, 16, half, col_major> b;
  fragment<accumulator, 16, 16, 16, float> c;
  fill_fragment(a, __float2half(2));
  fill_fragment(b, __float2half(3));
  fill_fragment(c, 0);
  mma_sync(c, a, b, c);
  *slot = c.x[0];
}

__global__ void by_pass(float* slot, int on_host) {
#ifdef __CUDA_ARCH__
  *slot = 10 + on_host;
#endif
}

std::tuple<torch::Tensor, torch::Tensor> launch_all(torch::Tensor like, int64_t four,
                                                    std::optional<torch::Tensor> none) {
  TORCH_CHECK(four == 4 && !none, "four must be 4");
  const c10::cuda::CUDAGuard guard(like.device());
  auto out = torch::zeros({20}, like.options().dtype(torch::kFloat32)), typed = torch::zeros_like(like);
  float* slot = out.data_ptr<float>();

  AT_DISPATCH_FLOATING_TYPES_AND_HALF(like.scalar_type(), "stepped", [&] {
    stepped<scalar_t><<<1, 1>>>(typed.data_ptr<scalar_t>(), four);
  });
  stepped<float, (8 >> 1)><<<four >> 2, min(1, 2u)>>>(slot++, 5);
  if (four < 0) signed_one<Sign::plus><<<1, 1>>>(slot++); else signed_one<Sign::minus><<<1, 1>>>(slot++);
  summed << <1, 1 >> > (slot++, 1, 2.5f, 'a');
  if (sizeof(float) == 3) stepped<float, 9><<<1, 1>>>(slot, 0);  // compiled, and then optimised away
  ONE_THREAD(overloaded, slot++, 'c');
  ONE_THREAD(overloaded, slot++, 1.0f);
  with_struct<<<1, 1>>>(slot++, Odd{3, 0.25});
  converting<<<1, 1>>>(slot++, 6.9, four);
  outer::inner::nested<<<dim3(1, 2), dim3(1, 1, 3)>>>(slot++);

  const cuda::std::array<float, 3> values = {0, 0, 0.5f};
  const int start = 50;
  cudaMemcpyToSymbol(table, values.data(), sizeof values);
  cudaMemcpyToSymbol(counter, &start, sizeof start);
  void (*chosen[])(float*) = {plain_c, pasted_kernel};
  for (int i = 0; i < 2; i++) chosen[i]<<<1, 1>>>(slot++);
  cudaMemcpyToSymbol(indirect, &slot, sizeof slot);
  through_symbol<<<1, 1>>>();
  slot++;

  cudaFuncSetAttribute(much_shared, cudaFuncAttributeMaxDynamicSharedMemorySize, 60000);
  much_shared<<<1, 1, 60000>>>(slot++, 15000);
  with_ptx<<<1, 64>>>(slot++);
  with_cub<<<1, 64>>>(slot++);
  with_wmma<<<1, 32>>>(slot++);
#ifdef __CUDA_ARCH__
  by_pass<<<1, 1>>>(slot++, 0);
#else
  by_pass<<<1, 1>>>(slot++, 1);
#endif
  void* arguments[] = {&slot};
  cudaLaunchKernel((void*)pasted_kernel, dim3(1), dim3(1), arguments, 0, 0);
  slot++;

  const float one = 1, zero = 0, *first = out.data_ptr<float>();
  cublasSgemm(at::cuda::getCurrentCUDABlasHandle(), CUBLAS_OP_N, CUBLAS_OP_N, 1, 1, 1, &one, first, 1, first, 1, &zero,
              slot++, 1);

  int counted;
  cudaMemcpyFromSymbol(&counted, counter, sizeof counted);
  out[18] = counted;
  pasted_kernel<<<1, 2000>>>(slot);
  out[19] = cudaGetLastError() != cudaSuccess;
  return {out, typed};
}
