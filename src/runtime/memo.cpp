#include "runtime/memo.h"

#include <bit>
#include <utility>

namespace kjit {

void Slot::publish(Kernels loaded) {
  auto owned = std::make_unique<const Kernels>(std::move(loaded));
  const Kernels* none = nullptr;
  if (kernels.compare_exchange_strong(none, owned.get())) std::ignore = owned.release();
}

Plan::Plan(Device& device, const Problem& problem, std::vector<Route> all_routes)
    : routes(std::move(all_routes)), slots(routes.size()) {
  for (size_t i = 0; i < slots.size(); ++i) {
    slots[i].device = &device;
    slots[i].problem = problem;
    slots[i].route = &routes[i];
  }
}

Memo::~Memo() {
  for (std::atomic<Plan*>& bucket : buckets_) {
    for (Plan* plan = bucket.load(); plan != nullptr;) delete std::exchange(plan, plan->next_);
  }
}

size_t Memo::bucket_of(const Device& device, const Problem& problem) {
  constexpr uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;
  uint64_t mixed = reinterpret_cast<uintptr_t>(&device) ^ reinterpret_cast<uintptr_t>(problem.op);
  // The second half is mostly zeros, so it is added to the first and takes no rounds of its own.
  const auto pairs = std::bit_cast<std::array<uint64_t, kMaxCompiled / 2>>(problem.compiled);
  constexpr size_t kHalf = kMaxCompiled / 4;
  for (size_t i = 0; i < kHalf; ++i) mixed = std::rotl(mixed, 5) + pairs[i] + pairs[kHalf + i];
  return (mixed ^ mixed >> 32) * kGoldenRatio >> (64 - kBucketBits);
}

Plan* Memo::search(Plan* first, const Device& device, const Problem& problem) {
  for (Plan* plan = first; plan != nullptr; plan = plan->next_) {
    const Slot& any = plan->slots.front();
    if (any.device == &device && any.problem.op == problem.op && any.problem.compiled == problem.compiled) {
      return plan;
    }
  }
  return nullptr;
}

[[gnu::hot]] Plan* Memo::find(const Device& device, const Problem& problem) const {
  return search(buckets_[bucket_of(device, problem)].load(std::memory_order_acquire), device, problem);
}

Plan& Memo::add(Device& device, const Problem& problem, std::vector<Route> routes) {
  auto added = std::make_unique<Plan>(device, problem, std::move(routes));
  std::atomic<Plan*>& bucket = buckets_[bucket_of(device, problem)];
  added->next_ = bucket.load();
  do {
    if (Plan* first = search(added->next_, device, problem)) return *first;
  } while (!bucket.compare_exchange_weak(added->next_, added.get()));
  size_.fetch_add(1, std::memory_order_relaxed);
  return *added.release();
}

}  // namespace kjit
