// The functions that nvcc gives to host and device code alike.

// Mixed signs compare as unsigned and mixed floats as double; of floats, a NaN loses.
#define WORKBENCH_INTEGER_PAIR(Result, A, B)                                          \
  static inline Result min(A a, B b) { return (Result)a < (Result)b ? a : b; }        \
  static inline Result max(A a, B b) { return (Result)a > (Result)b ? a : b; }
#define WORKBENCH_INTEGER(Signed)                                  \
  WORKBENCH_INTEGER_PAIR(Signed, Signed, Signed)                   \
  WORKBENCH_INTEGER_PAIR(unsigned Signed, Signed, unsigned Signed) \
  WORKBENCH_INTEGER_PAIR(unsigned Signed, unsigned Signed, Signed) \
  WORKBENCH_INTEGER_PAIR(unsigned Signed, unsigned Signed, unsigned Signed)
#define WORKBENCH_FLOAT_PAIR(Result, A, B)                                    \
  static inline Result min(A a, B b) { return fmin((Result)a, (Result)b); }   \
  static inline Result max(A a, B b) { return fmax((Result)a, (Result)b); }
WORKBENCH_INTEGER(int)
WORKBENCH_INTEGER(long)
WORKBENCH_INTEGER(long long)
WORKBENCH_FLOAT_PAIR(float, float, float)
WORKBENCH_FLOAT_PAIR(double, float, double)
WORKBENCH_FLOAT_PAIR(double, double, float)
WORKBENCH_FLOAT_PAIR(double, double, double)

static inline double rsqrt(double x) { return 1.0 / sqrt(x); }
static inline float rsqrtf(float x) { return (float)rsqrt((double)x); }
static inline float rsqrt(float x) { return rsqrtf(x); }
