// The emulator's runtime. It is one unit, so that all that happens at a load or a store is inlined.
#include <c10/core/Allocator.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <deque>
#include <map>
#include <mutex>
#include <set>
#include <sstream>
#include <vector>

#include "../kernel/calls.h"

extern "C" {
uint3 threadIdx, blockIdx;
dim3 blockDim, gridDim;
}

#include "state.h"      // the launch that is running
#include "findings.h"   // what went wrong in it
#include "tensors.h"    // which memory a kernel may use
#include "races.h"      // who last used each byte of it
#include "traffic.h"    // sectors and bank conflicts
#include "accesses.h"   // g++'s hooks, which feed those three
#include "scheduler.h"  // threads as fibers; barriers and warp operations
#include "cuda_api.h"   // what launchers call
#include "cublas.h"
#include "python_api.h"
