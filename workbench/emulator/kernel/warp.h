// Shuffles, votes and reductions, each from the values that the lanes of a mask hand to the runtime.
namespace workbench {

// As in CUDA's overloads, a small integer travels as an int.
template <class T>
using Carried = std::conditional_t<std::is_integral_v<T> && sizeof(T) < 4, int, T>;

template <class T>
WORKBENCH_UNWATCHED uint64_t packed(T value) {
  static_assert(sizeof value <= sizeof(uint64_t));
  uint64_t bits = 0;
  __builtin_memcpy(&bits, &value, sizeof value);
  return bits;
}

// A lane that is not there gives an undefined value on a GPU. Here it gives NaN, which shows whether it is used.
template <class T>
WORKBENCH_INLINE T shuffled(unsigned mask, T value, unsigned source) {
  const Gathered& all = gather(mask, packed(value));
  uint64_t bits = all.values[source];
  if (!(all.present >> source & 1)) read_absent_lane(), bits = ~0ull;
  __builtin_memcpy((void*)&value, &bits, sizeof value);
  return value;
}

WORKBENCH_UNWATCHED unsigned lanes_with(const Gathered& all, uint64_t value) {
  unsigned lanes = 0;
  for (int other = 0; other < kWarp; other++) lanes |= (unsigned)(all.values[other] == value) << other;
  return lanes & all.present;
}

template <class T, class Combine>
WORKBENCH_UNWATCHED T combined(const Gathered& all, T value, Combine combine) {
  for (unsigned others = all.present & ~(1u << lane()); others; others &= others - 1)
    value = combine(value, (T)all.values[__builtin_ctz(others)]);
  return value;
}

}  // namespace workbench

// `first` and `last` are the ends of this lane's group of `width`.
#define WORKBENCH_SHUFFLE(name, ...)                                                             \
  template <class T>                                                                             \
  WORKBENCH_INLINE auto name(unsigned mask, T value, int given, int width = warpSize) {          \
    int own = workbench::lane(), first = own & -width, last = first + width - 1, n = given & 31; \
    return workbench::shuffled<workbench::Carried<T>>(mask, value, (__VA_ARGS__) & 31);          \
  }
WORKBENCH_SHUFFLE(__shfl_sync, first + n % width)
WORKBENCH_SHUFFLE(__shfl_up_sync, own - n < first ? own : own - n)
WORKBENCH_SHUFFLE(__shfl_down_sync, own + n > last ? own : own + n)
WORKBENCH_SHUFFLE(__shfl_xor_sync, (own ^ n) > last ? own : own ^ n)

WORKBENCH_INLINE void __syncwarp(unsigned mask = ~0u) { workbench::gather(mask, 0); }
WORKBENCH_INLINE unsigned __activemask(int line = __builtin_LINE()) { return workbench::converged_lanes(line); }
WORKBENCH_INLINE unsigned __ballot_sync(unsigned mask, int p) { return lanes_with(workbench::gather(mask, p != 0), 1); }
WORKBENCH_INLINE int __any_sync(unsigned mask, int p) { return __ballot_sync(mask, p) != 0; }
WORKBENCH_INLINE int __all_sync(unsigned mask, int p) { return !__any_sync(mask, !p); }

template <class T>
WORKBENCH_INLINE unsigned __match_any_sync(unsigned mask, T value) {
  return lanes_with(workbench::gather(mask, workbench::packed(value)), workbench::packed(value));
}
template <class T>
WORKBENCH_INLINE unsigned __match_all_sync(unsigned mask, T value, int* same) {
  const workbench::Gathered& all = workbench::gather(mask, workbench::packed(value));
  return (*same = lanes_with(all, workbench::packed(value)) == all.present) ? mask : 0;
}

#define WORKBENCH_REDUCE_OF(T, name, ...)                                                                 \
  WORKBENCH_INLINE T __reduce_##name##_sync(unsigned mask, T value) {                                     \
    return combined(workbench::gather(mask, value), value, [](T x, T y) { return __VA_ARGS__; });         \
  }
#define WORKBENCH_REDUCE(...) WORKBENCH_REDUCE_OF(int, __VA_ARGS__) WORKBENCH_REDUCE_OF(unsigned, __VA_ARGS__)
WORKBENCH_REDUCE(add, x + y)
WORKBENCH_REDUCE(min, min(x, y))
WORKBENCH_REDUCE(max, max(x, y))
WORKBENCH_REDUCE_OF(unsigned, and, x & y)
WORKBENCH_REDUCE_OF(unsigned, or, x | y)
WORKBENCH_REDUCE_OF(unsigned, xor, x ^ y)
