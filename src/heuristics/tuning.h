// Which choice a problem gets: that of the first legal rule that matches it.
#pragma once

#include <utility>

#include "heuristics/table.h"

namespace kjit {

// A problem's fields on one GPU. A fact of whole waves takes a search, so it is kept for the next rule.
class Facts {
 public:
  explicit Facts(const Problem& problem) : problem_(problem) {}

  double of(const Field& field, int sms) {
    if (field.derive_for_sms == nullptr) return field.value(problem_, sms);
    auto& [known, value] = waves_[field.slot];
    if (!std::exchange(known, true)) value = field.value(problem_, sms);
    return value;
  }

 private:
  const Problem& problem_;
  std::array<std::pair<bool, double>, kMaxWaveFields> waves_{};
};

// A rule that is legal for a problem and matches what is compiled in. Its tests of sizes remain.
struct Route {
  const Rule* rule = nullptr;  // null for a generic kernel, which no table picks
  Choice choice;               // complete
  std::vector<const Condition*> remaining;
  bool prefers_workspace = false;  // a call with none passes over it
  int sms = 1;                     // of the GPU

  [[nodiscard]] bool takes(Facts& facts, bool has_workspace) const {
    if (prefers_workspace && !has_workspace) return false;
    for (const Condition* condition : remaining) {
      if (!condition->holds(facts.of(*condition->field, sms))) return false;
    }
    return true;
  }
};

// A cache is warmed for GPUs of any size, so there a rule on the SM count may or may not match.
enum class GpuSize : uint8_t { own, any };

// Those of `routes`, by position, that some problem in the range takes, with a workspace or without.
std::vector<size_t> reachable_routes(std::span<const Route> routes, const ProblemRange& range,
                                     GpuSize gpu_size = GpuSize::any);

struct Explanation {
  struct PassedOver {
    const Rule* rule;
    std::string why;
  };
  Route route;
  std::vector<PassedOver> earlier;
};

class Tuning {
 public:
  // The user's files, in their order, and then the shipped tables.
  Tuning(const std::vector<std::string>& user_files, OpList ops);

  // In the order searched: the user's before the shipped, and in each, GPU before arch before portable.
  [[nodiscard]] const std::vector<Table>& tables() const { return tables_; }
  [[nodiscard]] std::span<const Table> user_tables() const { return std::span(tables_).first(user_count_); }
  // Those for the target's GPU or, if it names none, for any GPU of its arch.
  [[nodiscard]] std::vector<const Table*> tables_for(const Target& target) const;

  // For the problem at any sizes, in order. The last takes every call.
  [[nodiscard]] std::vector<Route> routes(const Problem& problem, const Target& target) const;
  // The ranges, each with the companions of every choice that it can get.
  [[nodiscard]] std::vector<ProblemRange> with_companions(std::span<const ProblemRange> ranges,
                                                          const Target& target) const;
  [[nodiscard]] Explanation explain(const Problem& problem, const Target& target) const;

 private:
  [[nodiscard]] std::vector<const Rule*> rules_for(const Op& op, const Target& target) const;

  std::vector<Table> tables_;
  size_t user_count_;
};

}  // namespace kjit
