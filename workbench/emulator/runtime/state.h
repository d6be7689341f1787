// Blocks run one after another, and a block's threads take turns, so one set of globals describes a launch.
namespace workbench {

alignas(1024) char dynamic_shared[kMostSharedBytes];

namespace {

// Goes up at each barrier and each warp operation, and never goes back.
using Time = uint32_t;
Time now = 1, launch_began, block_began, last_barrier;

// One library of emulated kernels. Its shared arrays are at fixed distances from a thread-local anchor.
struct Module {
  const char *begin, *end;
  char* (*anchor)();
  std::map<ptrdiff_t, size_t> shared_arrays;
  std::vector<uint16_t> site_at;  // by offset in the library
};

struct Kernel {
  int number;
  Module* module;
  Export code;
  int most_threads, static_shared_bytes, most_shared_bytes, allowed_dynamic_bytes;
};

enum class State { ready, spinning, gathering, converging, at_barrier, ended };

struct Thread {
  jmp_buf resume;
  char* stack;
  uint3 index;
  int number;
  State state;
  unsigned key;  // while it waits: its mask, or its line
  uint64_t value;
  const void* waiting_at;
};

struct Warp {
  Gathered gathered;
  Time all_met, met[kWarp][kWarp];
};

constexpr int kMostThreads = 1024;
constexpr size_t kStackBytes = 640 << 10;  // CUDA allows a thread 512 KiB of local memory

struct Launch {
  Kernel* kernel;
  void** arguments;
  size_t dynamic_bytes;
  int threads;
  bool has_fence, has_flags;  // with volatile or atomic flags, fences can order threads
  std::vector<Time> blocks_began;
  double block_began_s;
} launch;

double budget_s;  // what is left for the launches of this call

double seconds() { return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count(); }

Thread threads[kMostThreads], *current;
Warp warps[kMostThreads / kWarp];
jmp_buf scheduler, abandon;

void yield(State state);

}  // namespace
}  // namespace workbench
