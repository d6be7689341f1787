// CUDA's runtime, as far as launchers use it. The linker's --wrap sends their calls here. All work is done at once,
// so streams and events have nothing to order.
namespace workbench {
namespace {

constexpr int kMultiprocessors = 8;  // few, so that grids sized by them stay small
constexpr int kUnaskedSharedBytes = 48 << 10;

struct Variable {
  char* address;
  size_t bytes;
};

// By the addresses of their stand-ins in host code.
std::map<const void*, Kernel> kernels;
std::map<const void*, Variable> variables;

cudaDeviceProp properties;
cudaError_t last_error;

struct Configuration {
  dim3 grid, block;
  size_t shared_bytes;
};
thread_local std::vector<Configuration> configurations;

cudaError_t failed(cudaError_t error) { return last_error = error; }

cudaError_t unsupported(const void* code) {
  report("unsupported_call", code, nullptr);
  has_faulted = true;
  return failed(cudaErrorNotSupported);
}

cudaError_t copy(void* to, const void* from, size_t bytes) { return memmove(to, from, bytes), cudaSuccess; }

char* in_variable(const void* symbol, size_t offset, size_t bytes) {
  auto found = variables.find(symbol);
  return found != variables.end() && offset + bytes <= found->second.bytes ? found->second.address + offset : nullptr;
}

bool fits(dim3 size, const int (&most)[3]) {
  return size.x - 1 < (unsigned)most[0] && size.y - 1 < (unsigned)most[1] && size.z - 1 < (unsigned)most[2];
}

}  // namespace

#define WORKBENCH_WRAP_NAMED(name, ...) extern "C" cudaError_t __wrap_##name(__VA_ARGS__)
#define WORKBENCH_WRAP(...) WORKBENCH_WRAP_NAMED(__VA_ARGS__)
#define WORKBENCH_IDLE(name) WORKBENCH_WRAP(name) { return cudaSuccess; }
#define WORKBENCH_HANDLE(name) WORKBENCH_WRAP(name, void** made) { return *made = &properties, cudaSuccess; }
#define WORKBENCH_ALLOCATE(name) \
  WORKBENCH_WRAP(name, void** made, size_t bytes) { return *made = allocate(bytes), cudaSuccess; }
#define WORKBENCH_RELEASE(name) WORKBENCH_WRAP(name, void* memory) { return release(memory), cudaSuccess; }
// The further arguments of the asynchronous form are left unread.
#define WORKBENCH_BOTH(name, parameters, ...)                          \
  extern "C" cudaError_t __wrap_##name parameters { __VA_ARGS__ }      \
  extern "C" cudaError_t __wrap_##name##Async parameters { __VA_ARGS__ }

WORKBENCH_IDLE(cudaDeviceSynchronize) WORKBENCH_IDLE(cudaSetDevice) WORKBENCH_IDLE(cudaFuncSetCacheConfig)
WORKBENCH_IDLE(cudaStreamSynchronize) WORKBENCH_IDLE(cudaStreamDestroy) WORKBENCH_IDLE(cudaStreamWaitEvent)
WORKBENCH_IDLE(cudaEventRecord) WORKBENCH_IDLE(cudaEventSynchronize) WORKBENCH_IDLE(cudaEventDestroy)
WORKBENCH_HANDLE(cudaStreamCreate) WORKBENCH_HANDLE(cudaStreamCreateWithFlags)
WORKBENCH_HANDLE(cudaEventCreate) WORKBENCH_HANDLE(cudaEventCreateWithFlags)
WORKBENCH_ALLOCATE(cudaMalloc) WORKBENCH_ALLOCATE(cudaMallocAsync) WORKBENCH_ALLOCATE(cudaMallocManaged)
WORKBENCH_ALLOCATE(cudaMallocHost) WORKBENCH_ALLOCATE(cudaHostAlloc)
WORKBENCH_RELEASE(cudaFree) WORKBENCH_RELEASE(cudaFreeAsync) WORKBENCH_RELEASE(cudaFreeHost)

WORKBENCH_BOTH(cudaMemcpy, (void* to, const void* from, size_t bytes), return copy(to, from, bytes);)
WORKBENCH_BOTH(cudaMemset, (void* to, int value, size_t bytes), return memset(to, value, bytes), cudaSuccess;)
WORKBENCH_BOTH(cudaMemcpyToSymbol, (const void* symbol, const void* from, size_t bytes, size_t offset),
               char* to = in_variable(symbol, offset, bytes);
               return to ? copy(to, from, bytes) : failed(cudaErrorInvalidValue);)
WORKBENCH_BOTH(cudaMemcpyFromSymbol, (void* to, const void* symbol, size_t bytes, size_t offset),
               char* from = in_variable(symbol, offset, bytes);
               return from ? copy(to, from, bytes) : failed(cudaErrorInvalidValue);)
WORKBENCH_WRAP(cudaGetSymbolAddress, void** address, const void* symbol) {
  return (*address = in_variable(symbol, 0, 0)) ? cudaSuccess : failed(cudaErrorInvalidSymbol);
}

WORKBENCH_WRAP(cudaGetLastError) { return std::exchange(last_error, cudaSuccess); }
WORKBENCH_WRAP(cudaPeekAtLastError) { return last_error; }
WORKBENCH_WRAP(cudaGetDevice, int* device) { return *device = 0, cudaSuccess; }
WORKBENCH_WRAP(cudaGetDeviceCount, int* count) { return *count = 1, cudaSuccess; }
WORKBENCH_WRAP(cudaGetDeviceProperties, cudaDeviceProp* found) { return *found = properties, cudaSuccess; }
WORKBENCH_WRAP(cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, int* blocks) { return *blocks = 1, cudaSuccess; }

WORKBENCH_WRAP(cudaDeviceGetAttribute, int* value, cudaDeviceAttr attribute) {
  switch (attribute) {
    case cudaDevAttrMultiProcessorCount: *value = properties.multiProcessorCount; break;
    case cudaDevAttrMaxThreadsPerBlock: *value = properties.maxThreadsPerBlock; break;
    case cudaDevAttrMaxThreadsPerMultiProcessor: *value = properties.maxThreadsPerMultiProcessor; break;
    case cudaDevAttrMaxSharedMemoryPerBlock: *value = properties.sharedMemPerBlock; break;
    case cudaDevAttrMaxSharedMemoryPerBlockOptin: *value = properties.sharedMemPerBlockOptin; break;
    case cudaDevAttrComputeCapabilityMajor: *value = properties.major; break;
    case cudaDevAttrComputeCapabilityMinor: *value = properties.minor; break;
    case cudaDevAttrWarpSize: *value = kWarp; break;
    default: return unsupported(__builtin_return_address(0));
  }
  return cudaSuccess;
}

WORKBENCH_WRAP(cudaFuncSetAttribute, const void* stub, cudaFuncAttribute attribute, int value) {
  if (!kernels.count(stub)) return unsupported(__builtin_return_address(0));
  Kernel& kernel = kernels[stub];
  if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize) return cudaSuccess;
  if (kernel.static_shared_bytes + value > kernel.most_shared_bytes) return failed(cudaErrorInvalidValue);
  return kernel.allowed_dynamic_bytes = value, cudaSuccess;
}

WORKBENCH_WRAP(__cudaPushCallConfiguration, dim3 grid, dim3 block, size_t shared_bytes) {
  return configurations.push_back({grid, block, shared_bytes}), cudaSuccess;
}
WORKBENCH_WRAP(__cudaPopCallConfiguration, dim3* grid, dim3* block, size_t* shared_bytes) {
  if (configurations.empty()) return failed(cudaErrorMissingConfiguration);
  const Configuration& last = configurations.back();
  *grid = last.grid, *block = last.block, *shared_bytes = last.shared_bytes;
  return configurations.pop_back(), cudaSuccess;
}

WORKBENCH_WRAP(cudaLaunchKernel, const void* stub, dim3 grid, dim3 block, void** arguments, size_t shared_bytes) {
  if (!kernels.count(stub)) return unsupported(__builtin_return_address(0));
  Kernel& kernel = kernels[stub];
  long long count = (long long)block.x * block.y * block.z;
  const char* refusal = !fits(grid, properties.maxGridSize) || !fits(block, properties.maxThreadsDim) ? "refused_shape"
                        : count > kernel.most_threads                         ? "refused_threads"
                        : shared_bytes > (size_t)kernel.allowed_dynamic_bytes ? "refused_shared"
                                                                              : nullptr;
  if (!refusal) return run(kernel, grid, block, shared_bytes, arguments), cudaSuccess;
  gridDim = grid, blockDim = block;
  report(refusal, stub, nullptr, {{"kernel", kernel.number}, {"most_threads", kernel.most_threads},
                                  {"bytes", (long long)shared_bytes}, {"most_bytes", kernel.allowed_dynamic_bytes}});
  return failed(cudaErrorInvalidConfiguration);
}

}  // namespace workbench
