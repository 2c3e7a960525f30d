// The path of a call: validate, find the kernels in the memo, launch. A miss goes by the policy.
// Functions on that path are marked hot, which puts them side by side: the driver's launch leaves little of
// them in the CPU's caches.
#pragma once

#include "runtime/kernel_store.h"
#include "runtime/memo.h"
#include "runtime/recorder.h"
#include "runtime/worker.h"

namespace kjit {

// Calls that were checked and listed, but not run.
struct Trace {
  Target target;  // that they are meant for
  std::vector<Problem> problems{};
};

class Runtime {
 public:
  Runtime(Settings settings, OpList ops);

  void call(const Op& op, kj_device device, const Call& call);
  [[nodiscard]] static size_t workspace_size(const Op& op, kj_device device, const Call& call);

  void preload(Device& device, const Workload& workload);
  void freeze() { frozen_ = true; }
  void wait();

  // From now on calls go into `trace`, and touch no memory. Such a runtime serves one thread.
  void trace_into(Trace& trace) { trace_ = &trace; }
  // What a call on this device is meant for.
  [[nodiscard]] const Target& target_of(kj_device device) const {
    return trace_ != nullptr ? trace_->target : find_device(device).target();
  }

  // For tools, which force a choice: its kernels, or an error if the policy does not allow getting them.
  Kernels load(Device& device, const Solution& solution);

  [[nodiscard]] const Settings& settings() const { return settings_; }
  [[nodiscard]] const Tuning& tuning() const { return tuning_; }
  [[nodiscard]] kj_counters counters() const { return counters_.snapshot(); }
  KernelStore& store() { return store_; }

 private:
  Plan& plan_for(Device& device, const Problem& problem);
  void record(Recorder& recorder, Device& device, Plan* plan, const CheckedCall& checked);
  Slot* generic_slot(Device& device, const Problem& problem);
  [[nodiscard]] bool past_cap() const;

  Slot& serve_miss(Device& device, const Problem& problem, Slot* wanted, void* stream);
  Slot& require(Slot& slot, const Problem& problem);
  std::optional<Kernels> try_load(Device& device, const Solution& solution);
  bool share_parents_kernels(Slot* slot);
  bool fill(Slot& slot);
  void fill_in_background(Slot& slot);
  [[noreturn]] void fail_not_ready(const Device& device, const Problem& problem, bool frozen);

  Settings settings_;
  Tuning tuning_;
  Counters counters_;
  KernelStore store_;
  Memo memo_;
  Memo only_recorded_;
  Trace* trace_ = nullptr;
  std::optional<Recorder> recorder_;
  std::atomic<bool> frozen_{false};
  std::atomic<bool> warned_of_cap_{false};
  Worker worker_;  // last, so that its job ends before anything it uses
};

// Queues a call on kernels that were loaded for `choice`.
void launch(Device& device, const Op& op, const Call& call, const Choice& choice, const Kernels& kernels);

}  // namespace kjit
