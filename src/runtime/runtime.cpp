#include "runtime/runtime.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "runtime/busy_scope.h"
#include "runtime/call_scope.h"

namespace kjit {
namespace {

class DeviceSink final : public LaunchSink {
 public:
  DeviceSink(Device& device, const Kernels& kernels, const Call& call)
      : device_(device), kernels_(kernels), call_(call) {}

  [[gnu::hot]] void submit(Launch launch) override {
    launch.dependent |= call_.has(KJ_DEPENDENT_LAUNCH);
    device_.launch(kernels_[launch.kernel], launch, call_.stream);
  }
  [[nodiscard]] int multiprocessors() const override { return device_.target().multiprocessors; }

 private:
  Device& device_;
  const Kernels& kernels_;
  const Call& call_;
};

void require_workspace(const Call& call, size_t bytes) {
  if (bytes == 0 || call.has_workspace(bytes)) return;
  refuse("workspace: this call needs {} bytes at a multiple of {}, and it has {} at {}", bytes,
         kWorkspaceAlignment, call.workspace_size, call.workspace);
}

// During a capture the values are not there yet, and a wait would end it.
[[gnu::cold, gnu::noinline]] void check_indices(Device& device, CheckedCall& checked) {
  void* stream = checked.call.stream;
  if (device.is_capturing(stream)) return;
  checked.problem.op->check_indices(checked, [&](void* destination, const void* source, size_t bytes) {
    if (bytes != 0) device.read(destination, source, bytes, stream);
  });
}

[[gnu::cold, gnu::noinline]] void note_problem(Trace& trace, const Problem& problem) {
  if (std::ranges::find(trace.problems, problem) == trace.problems.end()) trace.problems.push_back(problem);
}

}  // namespace

void launch(Device& device, const Op& op, const Call& call, const Choice& choice, const Kernels& kernels) {
  CheckedCall checked(op, call);
  DeviceSink sink(device, kernels, call);
  op.launch(checked, choice, sink);
}

Runtime::Runtime(Settings settings, OpList ops)
    : settings_(std::move(settings)), tuning_(settings_.tuning, ops), store_(settings_, counters_) {
  if (!settings_.record.empty()) recorder_.emplace(settings_.record, ops, settings_.log);
}

[[gnu::hot]] void Runtime::call(const Op& op, kj_device device_id, const Call& call) {
  CheckedCall checked(op, call);
  if (!checked.check_memory()) return;
  if (trace_ != nullptr) [[unlikely]]
    return note_problem(*trace_, checked.problem);
  // Not before: its atomic waits for the last launch's writes to the GPU, which validation hides.
  const CallScope scope;
  const Problem& problem = checked.problem;
  Device& device = find_device(device_id, call.stream);
  if (op.needs_workspace()) require_workspace(call, op.workspace_size(problem, device.target()));
  if (settings_.check_indices) check_indices(device, checked);

  Plan* plan = memo_.find(device, problem);
  if (plan == nullptr && !(past_cap() && op.generic(problem))) plan = &plan_for(device, problem);
  Slot* slot = plan == nullptr ? nullptr : &plan->slot_for(problem, call.workspace != nullptr);
  if (recorder_) record(*recorder_, device, plan, checked);
  if (slot == nullptr || !slot->ready()) slot = &serve_miss(device, problem, slot, call.stream);

  // Counted first: after the launch, an atomic would wait for the driver's writes to the GPU.
  counters_.add(&kj_counters::launches);
  if (slot->route->rule == nullptr) counters_.add(&kj_counters::generic_launches);
  DeviceSink sink(device, *slot->kernels.load(std::memory_order_acquire), call);
  op.launch(checked, slot->route->choice, sink);
}

size_t Runtime::workspace_size(const Op& op, kj_device device, const Call& call) {
  const CallScope scope;
  const CheckedCall checked(op, call);
  // Of the whole GPU, so that the answer also holds on any green context's stream.
  const Target& target = find_device(device).parent().target();
  return call.has(KJ_EXACT_WORKSPACE) ? op.workspace_size(checked.problem, target)
                                      : op.workspace_bound(checked.problem, target);
}

void Runtime::wait() {
  const CallScope scope;
  worker_.wait_until_idle();
}

void Runtime::preload(Device& device, const Workload& workload) {
  device.preload_for_partitions();
  for (const ProblemRange& range : tuning_.with_companions(workload, device.target())) {
    Plan& plan = plan_for(device, range.smallest);
    for (const size_t position : reachable_routes(plan.routes, range, GpuSize::own)) {
      if (!fill(plan.slots[position])) fail_not_ready(device, range.largest, /*frozen=*/false);
    }
    Slot* generic = generic_slot(device, range.smallest);
    if (generic != nullptr && !fill(*generic)) {
      settings_.log(KJ_LOG_WARN, "the generic kernel for {} is not cached", describe(range));
    }
  }
}

Kernels Runtime::load(Device& device, const Solution& solution) {
  const CallScope scope;
  std::optional<Kernels> kernels = try_load(device, solution);
  if (!kernels) fail_not_ready(device, solution.problem, /*frozen=*/false);
  return *std::move(kernels);
}

[[gnu::noinline]] Plan& Runtime::plan_for(Device& device, const Problem& problem) {
  if (Plan* known = memo_.find(device, problem)) return *known;
  const Target& target = device.target();
  for (const Table& table : tuning_.user_tables()) {
    if (table.applies_to(target)) continue;
    settings_.log(KJ_LOG_INFO, "skipping {} for {}: it is not for {} {}", table.origin, describe(problem),
                  target.arch, target.gpu);
  }
  return memo_.add(device, problem, tuning_.routes(problem, target));
}

// A problem past the cap has no plan. It gets one that only the recorder sees, so that it takes no kernel.
[[gnu::noinline]] void Runtime::record(Recorder& recorder, Device& device, Plan* plan,
                                       const CheckedCall& checked) {
  const Problem& problem = checked.problem;
  if (plan == nullptr) plan = only_recorded_.find(device, problem);
  if (plan == nullptr) plan = &only_recorded_.add(device, problem, tuning_.routes(problem, device.target()));
  recorder.note(*plan, plan->slot_for(problem, checked.call.workspace != nullptr), problem);
}

Slot* Runtime::generic_slot(Device& device, const Problem& problem) {
  const std::optional<Solution> generic = problem.op->generic(problem);
  if (!generic) return nullptr;
  Plan* plan = memo_.find(device, generic->problem);
  if (plan == nullptr) plan = &memo_.add(device, generic->problem, {Route{nullptr, generic->choice, {}}});
  return &plan->slots.front();
}

// Plans count as well, so that memory also stops growing when no kernel can be had for them.
bool Runtime::past_cap() const {
  return std::max<uint64_t>(memo_.size(), counters_.get(&kj_counters::loaded_kernels)) >=
         settings_.max_kernels;
}

// Where the generic kernel serves for the second time, this takes no lock and allocates nothing.
[[gnu::noinline]] Slot& Runtime::serve_miss(Device& device, const Problem& problem, Slot* wanted,
                                            void* stream) {
  Slot* generic = generic_slot(device, problem);
  if (&device.parent() != &device) {
    if (share_parents_kernels(wanted)) return *wanted;
    share_parents_kernels(generic);
  }
  if (generic == nullptr) return require(*wanted, problem);
  if (wanted == nullptr || counters_.get(&kj_counters::loaded_kernels) >= settings_.max_kernels) {
    if (!warned_of_cap_.exchange(true)) {
      settings_.log(KJ_LOG_WARN,
                    "past the cap of {} kernels (KERNJIT_MAX_KERNELS): generic kernels serve new problems",
                    settings_.max_kernels);
    }
    return require(*generic, problem);
  }
  if (wanted->given_up) return require(*generic, problem);

  // A graph would keep the generic kernel for good, so a capture waits if it may.
  const bool background = settings_.on_miss == KJ_ON_MISS_BACKGROUND;
  if (frozen_ || (background && generic->ready() && !device.is_capturing(stream))) {
    fill_in_background(*wanted);
    return require(*generic, problem);
  }

  if (fill(*wanted)) {
    if (background && !generic->ready()) fill_in_background(*generic);
    return *wanted;
  }
  require(*generic, problem);
  if (!wanted->given_up.exchange(true)) {
    settings_.log(KJ_LOG_WARN, "{} is not cached for {}: the generic kernel serves it", describe(problem),
                  device.target().arch);
  }
  return *generic;
}

Slot& Runtime::require(Slot& slot, const Problem& problem) {
  if (slot.ready()) return slot;
  const bool frozen = frozen_;
  if (frozen) fill_in_background(slot);
  if (frozen || !fill(slot)) fail_not_ready(*slot.device, problem, frozen);
  return slot;
}

std::optional<Kernels> Runtime::try_load(Device& device, const Solution& solution) {
  std::vector<Source> sources;
  for (const KernelSpec& spec : solution.problem.op->kernels(solution))
    sources.push_back(specialize(spec, device.target()));
  Kernels kernels;
  for (const Source& source : sources) {
    const auto later = std::span(sources).subspan(kernels.size() + 1);
    kernels.push_back(store_.load(device, source, settings_.on_miss != KJ_ON_MISS_NEVER, later));
    if (kernels.back() == nullptr) return std::nullopt;
  }
  return kernels;
}

// It loads nothing, so what was preloaded for the whole GPU serves a green context after a freeze too.
bool Runtime::share_parents_kernels(Slot* slot) {
  if (slot == nullptr) return false;
  if (slot->asked_parent) return slot->ready();
  Kernels kernels;
  for (const KernelSpec& spec : slot->problem.op->kernels({slot->problem, slot->route->choice})) {
    kernels.push_back(store_.find_loaded(*slot->device, specialize(spec, slot->device->target())));
  }
  if (std::ranges::find(kernels, nullptr) == kernels.end()) slot->publish(std::move(kernels));
  slot->asked_parent = true;
  return slot->ready();
}

bool Runtime::fill(Slot& slot) {
  if (slot.ready()) return true;
  std::optional<Kernels> loaded = try_load(*slot.device, {slot.problem, slot.route->choice});
  if (!loaded) return false;
  slot.publish(*std::move(loaded));
  return true;
}

void Runtime::fill_in_background(Slot& slot) {
  if (slot.queued_in.exchange(process_generation()) == process_generation()) return;
  worker_.submit([this, &slot] {
    try {
      if (!fill(slot)) fail_not_ready(*slot.device, slot.problem, /*frozen=*/false);
    } catch (const std::exception& error) {
      slot.given_up = true;
      settings_.log(KJ_LOG_WARN, "a background job failed, so the generic kernel stays: {}", error.what());
    }
  });
}

void Runtime::fail_not_ready(const Device& device, const Problem& problem, bool frozen) {
  const std::string& arch = device.target().arch;
  const std::string wanted = problem_json({problem, problem}).dump();
  if (frozen) {
    fail(KJ_ERROR_NOT_READY,
         "the runtime is frozen, and {} has no kernel for {}; preload a workload with it before freezing",
         device.name(), wanted);
  }
  const std::string advice = format(
      "no kernel is cached for {}; run `kernjit warm --target {}` on a workload with it", wanted, arch);
  if (settings_.on_miss == KJ_ON_MISS_NEVER) {
    fail(KJ_ERROR_NOT_READY, "the miss policy is never, and {}", advice);
  }
  const BusyScope busy;
  fail(KJ_ERROR_UNAVAILABLE, "{}. And {}", store_.compiler(device.target().backend).why_missing(), advice);
}

}  // namespace kjit
