// The mathematical and integer intrinsics. The fast ones have about the GPU's accuracy, but not its very bits.

template <class To, class From>
WORKBENCH_INLINE To workbench_bits(From from) {
  static_assert(sizeof(To) == sizeof(From));
  return __builtin_bit_cast(To, from);
}
#define WORKBENCH_1(Result, name, Type, ...) WORKBENCH_INLINE Result name(Type x) { return __VA_ARGS__; }
#define WORKBENCH_2(Result, name, Type, ...) WORKBENCH_INLINE Result name(Type x, Type y) { return __VA_ARGS__; }
#define WORKBENCH_3(Result, name, Type, ...) \
  WORKBENCH_INLINE Result name(Type x, Type y, Type z) { return __VA_ARGS__; }

// The C library has declared these names for its own use.
#define __expf(x) exp2f((float)(x) * 1.44269504f)
#define __exp10f(x) exp2f((float)(x) * 3.32192809f)
#define __powf(x, y) exp2f((float)(y) * log2f(x))
#define __logf logf
#define __log2f log2f
#define __log10f log10f
#define __sinf sinf
#define __cosf cosf
#define __tanf tanf
#define __tanhf tanhf
#define __sincosf sincosf
#define __isnanf isnan
#define __isinff isinf

WORKBENCH_1(float, __saturatef, float, fminf(fmaxf(x, 0), 1))
WORKBENCH_1(float, __frcp_rn, float, 1 / x)
WORKBENCH_1(float, __fsqrt_rn, float, sqrtf(x))
WORKBENCH_1(float, __frsqrt_rn, float, rsqrtf(x))
WORKBENCH_1(float, rcbrtf, float, 1 / cbrt((double)x))
WORKBENCH_1(double, normcdf, double, erfc(-x * M_SQRT1_2) / 2)
WORKBENCH_1(float, normcdff, float, normcdf(x))
WORKBENCH_1(float, sinpif, float, sin(M_PI * x))
WORKBENCH_1(float, cospif, float, cos(M_PI * x))
WORKBENCH_INLINE void sincospif(float x, float* sine, float* cosine) { *sine = sinpif(x), *cosine = cospif(x); }
WORKBENCH_2(float, __fadd_rn, float, x + y)
WORKBENCH_2(float, __fsub_rn, float, x - y)
WORKBENCH_2(float, __fmul_rn, float, x * y)
WORKBENCH_2(float, __fdiv_rn, float, x / y)
WORKBENCH_2(float, fdividef, float, x / y)
WORKBENCH_2(float, __fdividef, float, fabsf(y) > 0x1p126f ? x * 0 : x / y)
WORKBENCH_2(double, __dadd_rn, double, x + y)
WORKBENCH_2(double, __dsub_rn, double, x - y)
WORKBENCH_2(double, __dmul_rn, double, x * y)
WORKBENCH_2(double, __ddiv_rn, double, x / y)
WORKBENCH_3(float, __fmaf_rn, float, fmaf(x, y, z))
WORKBENCH_3(double, __fma_rn, double, fma(x, y, z))

// By bisection: it is rare, and erf is 1 to a float well before 6.
WORKBENCH_INLINE float erfinvf(float x) {
  double low = 0, high = 6;
  if (!(fabsf(x) < 1)) return fabsf(x) == 1 ? x * INFINITY : NAN;
  for (int i = 0; i < 100; i++) (erf((low + high) / 2) < fabsf(x) ? low : high) = (low + high) / 2;
  return copysign(low, x);
}

WORKBENCH_1(int, __float_as_int, float, workbench_bits<int>(x))
WORKBENCH_1(unsigned, __float_as_uint, float, workbench_bits<unsigned>(x))
WORKBENCH_1(float, __int_as_float, int, workbench_bits<float>(x))
WORKBENCH_1(float, __uint_as_float, unsigned, workbench_bits<float>(x))
WORKBENCH_1(long long, __double_as_longlong, double, workbench_bits<long long>(x))
WORKBENCH_1(double, __longlong_as_double, long long, workbench_bits<double>(x))
WORKBENCH_1(float, __int2float_rn, int, x)
WORKBENCH_1(float, __uint2float_rn, unsigned, x)
WORKBENCH_1(float, __ll2float_rn, long long, x)
WORKBENCH_1(float, __double2float_rn, double, x)

// These saturate, and make 0 of a NaN.
#define WORKBENCH_ROUNDING(mode, rounded)                                                                \
  WORKBENCH_1(int, __float2int_##mode, float, x != x ? 0 : fmin(fmax(rounded(x), INT_MIN), INT_MAX))     \
  WORKBENCH_1(unsigned, __float2uint_##mode, float, fmin(fmax(rounded(x), 0.0), UINT_MAX))
WORKBENCH_ROUNDING(rn, rint)
WORKBENCH_ROUNDING(rz, trunc)
WORKBENCH_ROUNDING(rd, floor)
WORKBENCH_ROUNDING(ru, ceil)

WORKBENCH_1(int, __popc, unsigned, __builtin_popcount(x))
WORKBENCH_1(int, __popcll, unsigned long long, __builtin_popcountll(x))
WORKBENCH_1(int, __ffs, int, __builtin_ffs(x))
WORKBENCH_1(int, __ffsll, long long, __builtin_ffsll(x))
WORKBENCH_1(int, __clz, int, x ? __builtin_clz(x) : 32)
WORKBENCH_1(int, __clzll, long long, x ? __builtin_clzll(x) : 64)
WORKBENCH_2(int, __mul24, int, (x << 8 >> 8) * (y << 8 >> 8))
WORKBENCH_2(unsigned, __umul24, unsigned, (x & 0xffffff) * (y & 0xffffff))
WORKBENCH_2(int, __mulhi, int, (int64_t)x * y >> 32)
WORKBENCH_2(unsigned, __umulhi, unsigned, (uint64_t)x * y >> 32)
WORKBENCH_2(unsigned long long, __umul64hi, unsigned long long, (unsigned __int128)x * y >> 64)
WORKBENCH_3(unsigned, __funnelshift_l, unsigned, ((uint64_t)y << 32 | x) << (z & 31) >> 32)
WORKBENCH_3(unsigned, __funnelshift_r, unsigned, ((uint64_t)y << 32 | x) >> (z & 31))

WORKBENCH_INLINE unsigned __brev(unsigned x) {
  unsigned reversed = 0;
  for (int bit = 0; bit < 32; bit++) reversed |= (x >> bit & 1) << (31 - bit);
  return reversed;
}
WORKBENCH_INLINE unsigned __byte_perm(unsigned x, unsigned y, unsigned selectors) {
  unsigned chosen = 0;
  for (int i = 0; i < 4; i++) chosen |= (((uint64_t)y << 32 | x) >> 8 * (selectors >> 4 * i & 7) & 0xff) << 8 * i;
  return chosen;
}
WORKBENCH_INLINE int __dp4a(int x, int y, int sum) {
  for (int shift = 0; shift < 32; shift += 8) sum += (int8_t)(x >> shift) * (int8_t)(y >> shift);
  return sum;
}
WORKBENCH_INLINE unsigned __dp4a(unsigned x, unsigned y, unsigned sum) {
  for (int shift = 0; shift < 32; shift += 8) sum += (x >> shift & 0xff) * (y >> shift & 0xff);
  return sum;
}

// A cache hint changes no value.
#define WORKBENCH_LOAD(name) template <class T> WORKBENCH_INLINE T name(const T* from) { return *from; }
#define WORKBENCH_STORE(name)                                \
  template <class T>                                         \
  WORKBENCH_INLINE void name(T* to, std::decay_t<T> value) { \
    *to = value;                                             \
  }
WORKBENCH_LOAD(__ldg) WORKBENCH_LOAD(__ldca) WORKBENCH_LOAD(__ldcg) WORKBENCH_LOAD(__ldcs) WORKBENCH_LOAD(__ldlu)
WORKBENCH_LOAD(__ldcv) WORKBENCH_STORE(__stwb) WORKBENCH_STORE(__stcg) WORKBENCH_STORE(__stcs) WORKBENCH_STORE(__stwt)
