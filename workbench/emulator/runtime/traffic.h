// A model of what the memory system does with each warp's request.
//
// Lanes run one after another, so a request is put together afterwards: from the nth time that each lane ran an
// instruction since the warp last met.
namespace workbench {
namespace {

constexpr int kSectorBytes = 32, kBanks = 32, kBankBytes = 4;
constexpr size_t kMostPendingRequests = 1 << 15;  // of one site; a loop that runs longer is counted this far

// `cost` is in sectors or in wavefronts, and `ideal` the least that the same bytes could cost.
struct Traffic {
  long long requests, cost, ideal;
};
struct TrafficKey {
  int kernel;
  uint16_t site;
  bool is_shared;
  bool operator<(const TrafficKey& other) const {
    return std::tie(kernel, site, is_shared) < std::tie(other.kernel, other.site, other.is_shared);
  }
};
std::map<TrafficKey, Traffic> traffic;
std::vector<uint16_t> pending_sites;
bool is_counting = true;

inline void log_request(uint16_t number, const char* address, int width, bool is_shared) {
  Site& site = sites[number];
  unsigned own = current->number % kWarp, nth = site.executions[own];
  if (nth == kMostPendingRequests) return;
  if (site.requests.empty()) pending_sites.push_back(number), site.width = width, site.is_shared = is_shared;
  if (is_shared != site.is_shared) return;
  if (site.executions[own]++ == site.requests.size()) site.requests.emplace_back();
  site.requests[nth].lanes |= 1u << own;
  site.requests[nth].addresses[own] = (uintptr_t)address;
}

// The different multiples of `unit` that some lanes use.
int distinct(const Request& request, unsigned lanes, int unit, uintptr_t (&found)[kWarp]) {
  int count = 0;
  for (lanes &= request.lanes; lanes; lanes &= lanes - 1)
    found[count++] = request.addresses[__builtin_ctz(lanes)] / unit;
  std::sort(found, found + count);
  return std::unique(found, found + count) - found;
}

void count_global(const Request& request, int width, Traffic& total) {
  uintptr_t found[kWarp];
  total.cost += distinct(request, ~0u, kSectorBytes, found);
  total.ideal += (distinct(request, ~0u, width, found) * width + kSectorBytes - 1) / kSectorBytes;
}

// A wavefront moves one word of each bank, so a wide access is served a half or a quarter of the warp at a time.
void count_shared(const Request& request, int width, Traffic& total) {
  int unit = std::max(width, kBankBytes), group = kBanks * kBankBytes / unit;
  for (int first = 0; first < kWarp; first += group) {
    uintptr_t found[kWarp];
    int in_bank[kBanks] = {}, count = distinct(request, ~0u >> (kWarp - group) << first, unit, found);
    for (int i = 0; i < count; i++) in_bank[found[i] % group]++;
    total.cost += *std::max_element(in_bank, in_bank + kBanks);
    total.ideal += count > 0;
  }
}

void count_pending_requests() {
  for (uint16_t number : pending_sites) {
    Site& site = sites[number];
    Traffic& total = traffic[{launch.kernel->number, number, site.is_shared}];
    for (const Request& request : site.requests)
      (site.is_shared ? count_shared : count_global)(request, site.width, total);
    total.requests += site.requests.size();
    site.requests.clear();
    std::fill_n(site.executions, kWarp, 0);
  }
  pending_sites.clear();
}

}  // namespace
}  // namespace workbench
