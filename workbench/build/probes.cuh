// Asks the compiler what only it knows: the mangled name of each specialisation spells out a kernel and its
// parameter types. Taking the kernel's address in device code would tell the same, but changes its registers.
template <int Index, class Type, Type Kernel>
__device__ char workbench_kernel;

#define WORKBENCH_KERNEL(index, ...)                          \
  void* workbench_instance_##index = (void*)&__VA_ARGS__;     \
  template <> __device__ char workbench_kernel<index, decltype(&__VA_ARGS__), &__VA_ARGS__> = 0;

#define WORKBENCH_DEFINE(name) __device__ long long workbench_define_##name = (name);
