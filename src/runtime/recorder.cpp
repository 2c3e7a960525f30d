#include "runtime/recorder.h"

#include <algorithm>
#include <bit>

#include "core/error.h"
#include "core/file_lock.h"
#include "runtime/busy_scope.h"

namespace kjit {
namespace {

constexpr std::chrono::seconds kRecordLockPatience{5};

bool has_new_sizes(const Plan& plan, const Problem& problem) {
  for (size_t i = 0; i < problem.sizes.size(); ++i) {
    if (problem.sizes[i] < plan.recorded_min[i].load(std::memory_order_relaxed) ||
        problem.sizes[i] > plan.recorded_max[i].load(std::memory_order_relaxed)) {
      return true;
    }
  }
  return false;
}

bool same_magnitudes(const Problem& a, const Problem& b) {
  return std::equal(a.sizes.begin(), a.sizes.end(), b.sizes.begin(),
                    [](uint64_t x, uint64_t y) { return std::bit_width(x) == std::bit_width(y); });
}

}  // namespace

Recorder::~Recorder() {
  if (unwritten_) write();
}

void Recorder::note(Plan& plan, Slot& slot, const Problem& problem) {
  if (slot.recorded.load(std::memory_order_relaxed) && !has_new_sizes(plan, problem)) return;
  const BusyScope busy;
  const std::scoped_lock lock(mutex_);
  const auto [position, added] = positions_.try_emplace(&plan, seen_.size());
  if (added) seen_.push_back({problem, problem});
  if (std::ranges::find(ops_, problem.op) == ops_.end()) ops_.insert(ops_.begin(), problem.op);
  ProblemRange& range = seen_[position->second];
  const ProblemRange before = range;
  range.widen({problem, problem});
  for (size_t i = 0; i < problem.sizes.size(); ++i) {
    plan.recorded_min[i].store(range.smallest.sizes[i], std::memory_order_relaxed);
    plan.recorded_max[i].store(range.largest.sizes[i], std::memory_order_relaxed);
  }
  unwritten_ = true;
  if (!slot.recorded.exchange(true) || !same_magnitudes(before.smallest, range.smallest) ||
      !same_magnitudes(before.largest, range.largest)) {
    write();
  }
}

// A file that is there but is no workload is left as it is.
void Recorder::write() {
  try {
    make_directories(parent_of(path_));
    const FileLock lock(path_ + ".lock", 0, kRecordLockPatience);
    revalidate_directory(parent_of(path_));
    const bool has_contents = is_file(path_) && !read_file(path_, 1).empty();
    Workload all = has_contents ? read_workloads({path_}, ops_) : Workload{};
    all.insert(all.end(), seen_.begin(), seen_.end());
    replace_file(path_, workload_text(merge_ranges(all)));
    unwritten_ = false;
  } catch (const std::exception& error) {
    if (!std::exchange(warned_, true)) log_(KJ_LOG_WARN, "cannot record the workload: {}", error.what());
  }
}

}  // namespace kjit
