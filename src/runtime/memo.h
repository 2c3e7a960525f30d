// What a repeated call finds its kernels in. Reading takes no lock, because nothing is ever removed.
#pragma once

#include <atomic>

#include "backend/device.h"
#include "heuristics/tuning.h"

namespace kjit {

using Kernels = std::vector<KernelHandle>;

// One route of a plan, and how far its kernels have got.
struct Slot {
  Slot() = default;
  Slot(const Slot&) = delete;
  Slot& operator=(const Slot&) = delete;
  ~Slot() { delete kernels.load(); }

  [[nodiscard]] bool ready() const { return kernels.load(std::memory_order_acquire) != nullptr; }
  // The first thread's kernels stay.
  void publish(Kernels loaded);

  Device* device = nullptr;
  Problem problem;
  const Route* route = nullptr;
  std::atomic<const Kernels*> kernels{nullptr};  // set once
  std::atomic<uint32_t> queued_in{0};            // the process generation whose worker has it
  std::atomic<bool> given_up{false};             // it could not be had, and the generic kernel serves
  std::atomic<bool> asked_parent{false};         // for kernels that the device's parent has loaded
  std::atomic<bool> recorded{false};
};

// All that one device needs for the problems with one set of compiled fields.
class Plan {
 public:
  Plan(Device& device, const Problem& problem, std::vector<Route> routes);

  Slot& slot_for(const Problem& problem, bool has_workspace) {
    Slot* slot = slots.data();
    Facts facts(problem);
    while (!slot->route->takes(facts, has_workspace)) ++slot;
    return *slot;
  }

  const std::vector<Route> routes;
  std::vector<Slot> slots;
  // The sizes that the recorder has been told of.
  std::array<std::atomic<int64_t>, std::tuple_size_v<decltype(Problem::sizes)>> recorded_min{},
      recorded_max{};

 private:
  friend class Memo;
  Plan* next_ = nullptr;
};

class Memo {
 public:
  Memo() = default;
  Memo(const Memo&) = delete;
  Memo& operator=(const Memo&) = delete;
  ~Memo();

  [[nodiscard]] Plan* find(const Device& device, const Problem& problem) const;
  // Gives the plan that another thread added first, if one did.
  Plan& add(Device& device, const Problem& problem, std::vector<Route> routes);
  [[nodiscard]] size_t size() const { return size_.load(std::memory_order_relaxed); }

 private:
  static constexpr int kBucketBits = 10;
  static size_t bucket_of(const Device& device, const Problem& problem);
  static Plan* search(Plan* first, const Device& device, const Problem& problem);

  std::array<std::atomic<Plan*>, size_t{1} << kBucketBits> buckets_{};
  std::atomic<size_t> size_{0};
};

}  // namespace kjit
