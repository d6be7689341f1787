// Takes over PyTorch's CPU allocator, and so knows every tensor's exact bytes, whether Python or C++ made it.
namespace workbench {
namespace {

constexpr size_t kGapBytes = 16 << 10;  // on either side, so that an overrun does not land in a neighbour
constexpr size_t kAlignment = 512;      // as on a GPU

struct Allocation {
  size_t bytes;
  bool is_on_host = false;
};
std::map<const char*, Allocation>& allocations = *new std::map<const char*, Allocation>;  // tensors outlive statics
std::mutex allocations_lock;

void* allocate(size_t bytes) {
  void* memory;
  if (posix_memalign(&memory, kAlignment, bytes + 2 * kGapBytes)) throw std::bad_alloc();
  std::lock_guard guard(allocations_lock);
  char* begin = (char*)memory + kGapBytes;
  allocations[begin] = {bytes};
  return begin;
}

void release(void* begin) {
  std::lock_guard guard(allocations_lock);
  if (allocations.erase((char*)begin)) free((char*)begin - kGapBytes);
}

// The allocation that holds an address, or that has it in one of its gaps; else a null one.
std::pair<const char*, Allocation> allocation_near(const char* address) {
  std::lock_guard guard(allocations_lock);
  auto after = allocations.upper_bound(address + kGapBytes);
  if (after == allocations.begin()) return {};
  auto [begin, found] = *--after;
  return address < begin + found.bytes + kGapBytes ? std::pair(begin, found) : std::pair<const char*, Allocation>{};
}

struct TensorAllocator : c10::Allocator {
  c10::DataPtr allocate(size_t bytes) override {
    void* memory = bytes ? workbench::allocate(bytes) : nullptr;
    return {memory, memory, release, c10::DeviceType::CPU};
  }
  c10::DeleterFnPtr raw_deleter() const override { return release; }
  void copy_data(void* to, const void* from, size_t bytes) const override { memcpy(to, from, bytes); }
};

}  // namespace
}  // namespace workbench
