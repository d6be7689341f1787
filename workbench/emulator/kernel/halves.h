// NVIDIA's headers give the host the half types with their conversions and arithmetic. This is the rest.

#define WORKBENCH_HALF_FUNCTION(One, Two, name, ...)           \
  WORKBENCH_INLINE One h##name(One given) {                    \
    float x = given;                                           \
    return __VA_ARGS__;                                        \
  }                                                            \
  WORKBENCH_1(Two, h2##name, Two, Two(h##name(x.x), h##name(x.y)))

#define WORKBENCH_HALF(One, Two)                                                                         \
  WORKBENCH_HALF_FUNCTION(One, Two, exp, expf(x))                                                        \
  WORKBENCH_HALF_FUNCTION(One, Two, exp2, exp2f(x))                                                      \
  WORKBENCH_HALF_FUNCTION(One, Two, exp10, exp10f(x))                                                    \
  WORKBENCH_HALF_FUNCTION(One, Two, log, logf(x))                                                        \
  WORKBENCH_HALF_FUNCTION(One, Two, log2, log2f(x))                                                      \
  WORKBENCH_HALF_FUNCTION(One, Two, log10, log10f(x))                                                    \
  WORKBENCH_HALF_FUNCTION(One, Two, sqrt, sqrtf(x))                                                      \
  WORKBENCH_HALF_FUNCTION(One, Two, rsqrt, rsqrtf(x))                                                    \
  WORKBENCH_HALF_FUNCTION(One, Two, rcp, 1 / x)                                                          \
  WORKBENCH_HALF_FUNCTION(One, Two, sin, sinf(x))                                                        \
  WORKBENCH_HALF_FUNCTION(One, Two, cos, cosf(x))                                                        \
  WORKBENCH_HALF_FUNCTION(One, Two, tanh, tanhf(x))                                                      \
  WORKBENCH_HALF_FUNCTION(One, Two, floor, floorf(x))                                                    \
  WORKBENCH_HALF_FUNCTION(One, Two, ceil, ceilf(x))                                                      \
  WORKBENCH_HALF_FUNCTION(One, Two, rint, rintf(x))                                                      \
  WORKBENCH_HALF_FUNCTION(One, Two, trunc, truncf(x))                                                    \
  WORKBENCH_3(One, __hfma, One, One((double)(float)x * (float)y + (float)z))                             \
  WORKBENCH_3(One, __hfma_relu, One, __hmax_nan(__hfma(x, y, z), One(0.0f)))                             \
  WORKBENCH_3(Two, __hfma2, Two, Two(__hfma(x.x, y.x, z.x), __hfma(x.y, y.y, z.y)))                      \
  WORKBENCH_3(Two, __hfma2_relu, Two, Two(__hfma_relu(x.x, y.x, z.x), __hfma_relu(x.y, y.y, z.y)))

WORKBENCH_HALF(__half, __half2)
WORKBENCH_HALF(__nv_bfloat16, __nv_bfloat162)
