// What emulated kernels and the runtime know of each other.
#pragma once
#include <cuda_runtime.h>

#include <cstdint>

namespace workbench {

constexpr int kWarp = 32;
constexpr int kMostSharedBytes = 256 << 10;
extern char dynamic_shared[];

struct Tally {
  int arrived, agreeing;
};
// `line` tells barriers apart: their addresses would not, since g++ may copy a call.
Tally barrier(int line, bool predicate);

struct Gathered {
  unsigned present;
  uint64_t values[kWarp];
};
// Waits for the living lanes of `mask`. The result holds until this thread next waits.
const Gathered& gather(unsigned mask, uint64_t value);
unsigned converged_lanes(int line);
unsigned lane();
void read_absent_lane();

// A plain read beside a `retry` atomic is the usual first guess of a loop, and no race.
enum class Atomic { sum, retry, exchange };
void atomic(const void* address, int bytes, Atomic kind);
void fence();
[[noreturn]] void trap();

using Call = void (*)(const void* kernel, void** arguments);

// A kernel, or a variable if `call` is null.
struct Export {
  const void* address;
  Call call;
};

}  // namespace workbench
