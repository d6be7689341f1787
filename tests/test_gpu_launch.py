"""`wb.cuda` on a real GPU."""

import ctypes
import struct
import threading

import pytest
import torch

import workbench as wb

pytestmark = pytest.mark.gpu

SOURCE = """
#define WIDTH 32
struct Pair { int a; double b; };
__global__ void scalars(double* out, bool b, char c, int i, size_t n, float f, double d,
                        half h, __nv_bfloat16 g, Pair p) {
  double values[] = {(double)b, (double)c, (double)i, (double)n, f, d, (float)h, (float)g, (double)p.a, p.b};
  for (int k = 0; k < 10; k++) out[k] = values[k];
}
extern "C" __global__ void copy4(const float4* x, float4* y) { y[threadIdx.x] = x[threadIdx.x]; }
__global__ void pairs(__nv_bfloat162* x) { x[threadIdx.x] = __hadd2(x[threadIdx.x], x[threadIdx.x]); }
template <class T, int N> __global__ void fill(T* x) { x[threadIdx.x] = N; }
__global__ void which(float* x) { *x = 1; }
__global__ void which(int* x) { *x = 2; }
__global__ void shape(int* out) {
  extern __shared__ int big[];
  big[15000] = gridDim.y * 100 + blockDim.z;
  __syncthreads();
  *out = big[15000];
}
__global__ void __launch_bounds__(64) bounded() {}
"""


@pytest.fixture(scope="module")
def kernels():
    return wb.cuda(SOURCE)


def zeros(count, dtype=torch.float32):
    return torch.zeros(count, dtype=dtype, device="cuda")


def test_every_kind_of_scalar_arrives(kernels):
    out = zeros(10, torch.float64)
    kernels.scalars[1, 1](out, True, -3, -(2**31), 2**40, 2, 0.1, 1.5, -2.5, struct.pack("id", 7, 0.25))
    assert out.tolist() == [1, -3, -(2**31), 2**40, 2, 0.1, 1.5, -2.5, 7, 0.25]


def test_tensors_bind_to_vector_pointers(kernels):
    x, y, halves = torch.rand(128, device="cuda"), zeros(128), zeros(64, torch.bfloat16) + 1
    kernels.copy4[1, kernels.WIDTH](x, ctypes.c_void_p(y.data_ptr()))
    kernels.pairs[1, 32](halves)
    assert torch.equal(x, y) and halves.tolist() == [2] * 64


def test_templates_and_overloads(kernels):
    x, n = zeros(4), zeros(4, torch.int32)
    kernels.fill.of("float", 64)[1, 4](x)
    kernels.fill.of(torch.int32, 7)[1, 4](n)
    kernels.which[1, 1](x)
    kernels.which[1, 1](n)
    assert (x.tolist(), n.tolist()) == ([1, 64, 64, 64], [2, 7, 7, 7])


def test_three_dimensions_and_more_than_48_kib_of_shared_memory(kernels):
    out = zeros(1, torch.int32)
    kernels.shape[(1, 3), (1, 1, 2), 64 * 1024](out)
    assert out.item() == 302


def test_a_launch_is_on_the_current_stream_and_works_from_any_thread(kernels):
    x, graph = zeros(1), torch.cuda.CUDAGraph()
    thread = threading.Thread(target=kernels.which[1, 1], args=(x,))
    thread.start()
    thread.join()
    assert x.item() == 1
    with torch.cuda.graph(graph):
        kernels.which[1, 1](x)
    assert x.zero_().item() == 0
    graph.replay()
    assert x.item() == 1


@pytest.mark.parametrize(
    ("launch", "message"),
    [
        (lambda k: k.copy4[1, 1](zeros(4)), "takes 2 arguments"),
        (lambda k: k.copy4[1, 1](zeros(4), zeros(4, torch.float16)), "Argument 2 .*`float4\\* y`.* float32"),
        (lambda k: k.copy4[1, 1](torch.zeros(4), zeros(4)), "on cpu"),
        (lambda k: k.copy4[1, 1](zeros(8)[1:], zeros(4)), "multiple of 16"),
        (lambda k: k.copy4[1, 1](zeros(8)[::2], zeros(4)), "not contiguous"),
        (lambda k: k.copy4[1, 1](4, zeros(4)), "needs a tensor"),
        (lambda k: k.scalars[1, 1](None, 0, 0, 2**31, *[0] * 6), "cannot hold"),
        (lambda k: k.scalars[1, 1](None, 0, 0, 1.5, *[0] * 6), "needs an integer"),
        (lambda k: k.scalars[1, 1](None, *[0] * 9), "16 bytes"),
        (lambda k: k.bounded[4 / 2, 1](), "Divide with //"),
        (lambda k: k.bounded[0, 1](), "cannot launch"),
        (lambda k: k.bounded[1, (64, 64)](), "4096 threads"),
        (lambda k: k.bounded[1, 128](), "allow 64 threads"),
        (lambda k: k.bounded[1, 1, 2**20](), "bytes of shared memory"),
        (lambda k: k.bounded[1](), "kernel\\[grid, block\\]"),
        (lambda k: k.bounded(), "needs a grid"),
        (lambda k: k.fill[1, 1](zeros(1)), "is a template"),
    ],
)
def test_a_wrong_launch_is_refused_before_it_can_do_harm(kernels, launch, message):
    with pytest.raises((ValueError, TypeError), match=message):
        launch(kernels)
    torch.cuda.synchronize()
