#include "heuristics/tuning.h"

#include <algorithm>
#include <numeric>

#include "core/embedded.h"
#include "core/error.h"

namespace kjit {
namespace {

constexpr int kMostCuts = 2000;

bool more_specific(const Table& a, const Table& b) {
  return std::pair(!a.gpu.empty(), !a.archs.empty()) > std::pair(!b.gpu.empty(), !b.archs.empty());
}

// What `explain` names for a choice that no table made.
const Rule& default_rule() {
  static const Rule* const rule = new Rule{.origin = "the description's default"};
  return *rule;
}

Route default_route(const Problem& problem, const Target& target) {
  std::vector<std::string> reasons;
  for (Choice choice : problem.op->default_choices()) {
    const std::string why = problem.op->legalize(problem, target, choice);
    if (why.empty()) return {&default_rule(), choice, {}};
    reasons.push_back(format("{}: {}", choice.variant->name, why));
  }
  if (reasons.empty())
    fail(KJ_ERROR_INTERNAL, "no tuning rule covers {} on {}", describe(problem), target.arch);
  refuse("no variant serves {} on {} ({})", describe(problem), target.arch,
         join(std::span(reasons).subspan(1), "; "));
}

bool is_ruled_out(const Rule& rule, const Problem& problem) {
  return problem.op->is_batch_invariant(problem) &&
         std::any_of(rule.when.begin(), rule.when.end(),
                     [](const Condition& condition) { return condition.field->follows_batch; });
}

// A field takes its extremes at the range's corners, because each size moves it one way only.
std::pair<double, double> extremes(const Field& field, const ProblemRange& range, int sms) {
  if (field.stage == Field::Stage::size) return {field.value(range.smallest), field.value(range.largest)};
  std::pair<double, double> found{HUGE_VAL, -HUGE_VAL};
  Problem corner = range.smallest;
  for (unsigned bits = 0; bits < 1U << corner.sizes.size(); ++bits) {
    for (size_t i = 0; i < corner.sizes.size(); ++i) {
      corner.sizes[i] = ((bits >> i & 1) != 0 ? range.largest : range.smallest).sizes[i];
    }
    const double value = field.value(corner, sms);
    found = {std::min(found.first, value), std::max(found.second, value)};
  }
  return found;
}

// The widest of the range's sizes that the field depends on.
size_t size_to_halve(const Field& field, const ProblemRange& range) {
  size_t widest = 0;
  int64_t greatest_width = 0;
  for (size_t i = 0; i < range.smallest.sizes.size(); ++i) {
    const int64_t width = range.largest.sizes[i] - range.smallest.sizes[i];
    Problem shrunk = range.largest;
    shrunk.sizes[i] = range.smallest.sizes[i];
    if (width <= greatest_width || field.value(shrunk) == field.value(range.largest)) continue;
    widest = i;
    greatest_width = width;
  }
  return widest;
}

// Cuts a range until one route takes all of a piece, or the piece has none to offer that is not reached
// already.
class Reach {
 public:
  Reach(std::span<const Route> routes, GpuSize gpu_size, std::vector<bool>& reached)
      : routes_(routes), gpu_size_(gpu_size), reached_(reached) {}

  // A border through several sizes can be very long: once the cuts are spent, what may be reached counts.
  void mark(const ProblemRange& range, std::span<const size_t> candidates) {
    const Condition* contested =
        nullptr;  // what the first route that takes only a part of the range turns on
    std::vector<size_t> possible;
    for (const size_t position : candidates) {
      const Condition* undecided = nullptr;
      bool up_to_gpu = false;
      const bool some = std::ranges::all_of(routes_[position].remaining, [&](const Condition* condition) {
        const Field& field = *condition->field;
        const bool of_waves = field.derive_for_sms != nullptr;
        if (gpu_size_ == GpuSize::any ? of_waves || field.per_sm
                                      : of_waves && range.smallest != range.largest)
          return up_to_gpu = true;
        const auto [low, high] = extremes(field, range, routes_[position].sms);
        if (!condition->holds_for_all(low, high)) undecided = condition;
        return condition->holds_for_some(low, high);
      });
      if (!some) continue;
      if (contested == nullptr) contested = undecided;
      if (contested == nullptr || cuts_left_ == 0) reached_[position] = true;
      possible.push_back(position);
      if (undecided == nullptr && !up_to_gpu) break;
    }
    // What follows the last route that is still sought can hide none of them.
    while (!possible.empty() && reached_[possible.back()]) possible.pop_back();
    if (possible.empty()) return;

    --cuts_left_;
    const auto [size, last_of_lower] = cut_for(*contested, range);
    ProblemRange lower = range;
    ProblemRange upper = range;
    lower.largest.sizes[size] = last_of_lower;
    upper.smallest.sizes[size] = last_of_lower + 1;
    mark(lower, possible);
    mark(upper, possible);
  }

 private:
  // At the condition's own border if it bounds a size, and else in half.
  static std::pair<size_t, int64_t> cut_for(const Condition& condition, const ProblemRange& range) {
    const Field& field = *condition.field;
    const size_t size = field.stage == Field::Stage::size ? field.slot : size_to_halve(field, range);
    const int64_t low = range.smallest.sizes[size];
    if (field.stage != Field::Stage::size || !condition.values.empty())
      return {size, std::midpoint(low, range.largest.sizes[size])};
    const double last =
        condition.min > static_cast<double>(low) ? std::ceil(condition.min) - 1 : condition.max;
    return {size, static_cast<int64_t>(last)};
  }

  std::span<const Route> routes_;
  GpuSize gpu_size_;
  std::vector<bool>& reached_;
  int cuts_left_ = kMostCuts;
};

}  // namespace

std::vector<size_t> reachable_routes(std::span<const Route> routes, const ProblemRange& range,
                                     GpuSize gpu_size) {
  std::vector<bool> reached(routes.size());
  const auto positions_where = [&](auto test) {
    std::vector<size_t> positions;
    for (size_t i = 0; i < routes.size(); ++i) {
      if (test(i)) positions.push_back(i);
    }
    return positions;
  };
  Reach(routes, gpu_size, reached).mark(range, positions_where([](size_t) { return true; }));
  const std::vector<size_t> without_workspace =
      positions_where([&](size_t i) { return !routes[i].prefers_workspace; });
  if (without_workspace.size() < routes.size())
    Reach(routes, gpu_size, reached).mark(range, without_workspace);
  return positions_where([&](size_t i) { return reached[i]; });
}

Tuning::Tuning(const std::vector<std::string>& user_files, OpList ops) : user_count_(user_files.size()) {
  for (const std::string& path : user_files) tables_.push_back(read_table(JsonNode::read(path), ops));
  // A user's op may hide a later built-in one of its name, but not from the shipped tables.
  const std::vector built_in_first(ops.rbegin(), ops.rend());
  for (const EmbeddedFile& file : embedded_tables()) {
    tables_.push_back(read_table(JsonNode::parse(std::string(file.text), format("built-in {}", file.name)),
                                 built_in_first));
  }
  const auto shipped = tables_.begin() + static_cast<ptrdiff_t>(user_count_);
  std::stable_sort(tables_.begin(), shipped, more_specific);
  std::stable_sort(shipped, tables_.end(), more_specific);
}

std::vector<const Table*> Tuning::tables_for(const Target& target) const {
  std::vector<const Table*> tables;
  for (const Table& table : tables_) {
    Target gpu = target;
    if (gpu.gpu.empty()) gpu.gpu = table.gpu;
    if (table.applies_to(gpu)) tables.push_back(&table);
  }
  return tables;
}

std::vector<const Rule*> Tuning::rules_for(const Op& op, const Target& target) const {
  std::vector<const Rule*> rules;
  for (const Table& table : tables_) {
    if (!table.applies_to(target)) continue;
    for (const Rule& rule : table.rules) {
      if (rule.op == &op) rules.push_back(&rule);
    }
  }
  return rules;
}

std::vector<Route> Tuning::routes(const Problem& problem, const Target& target) const {
  std::vector<Route> found;
  for (const Rule* rule : rules_for(*problem.op, target)) {
    Route route{.rule = rule, .choice = rule->choice, .remaining = {}, .sms = target.multiprocessors};
    bool matches = !is_ruled_out(*rule, problem);
    for (const Condition& condition : rule->when) {
      if (condition.field->stage == Field::Stage::compiled) {
        matches = matches && condition.holds(condition.field->value(problem));
      } else {
        route.remaining.push_back(&condition);
      }
    }
    if (!matches || !problem.op->legalize(problem, target, route.choice).empty()) continue;
    route.prefers_workspace = problem.op->prefers_workspace(route.choice);
    found.push_back(route);
    if (route.remaining.empty() && !route.prefers_workspace) return found;
  }
  found.push_back(default_route(problem, target));
  return found;
}

std::vector<ProblemRange> Tuning::with_companions(std::span<const ProblemRange> ranges,
                                                  const Target& target) const {
  std::vector<ProblemRange> all;
  for (const ProblemRange& range : ranges) {
    all.push_back(range);
    const ptrdiff_t own = std::ssize(all);
    const std::vector<Route> candidates = routes(range.smallest, target);
    for (const size_t position : reachable_routes(candidates, range)) {
      for (const ProblemRange& other : range.smallest.op->companions(range, candidates[position].choice)) {
        if (std::find(all.begin() + own, all.end(), other) == all.end()) all.push_back(other);
      }
    }
  }
  return all;
}

Explanation Tuning::explain(const Problem& problem, const Target& target) const {
  Facts facts(problem);
  const std::vector<Route> candidates = routes(problem, target);
  Explanation explanation{
      *std::find_if(candidates.begin(), candidates.end(),
                    [&](const Route& route) { return route.takes(facts, /*has_workspace=*/true); }),
      {}};
  const auto value_for = [&](const Condition& condition) {
    return condition.field->value(problem, target.multiprocessors);
  };
  for (const Rule* rule : rules_for(*problem.op, target)) {
    if (rule == explanation.route.rule) break;
    const auto failed = std::find_if(rule->when.begin(), rule->when.end(), [&](const Condition& condition) {
      return !condition.holds(value_for(condition));
    });
    Choice choice = rule->choice;
    explanation.earlier.push_back(
        {rule, failed != rule->when.end() ? describe_mismatch(*failed, value_for(*failed))
               : is_ruled_out(*rule, problem)
                   ? "it tests what the batch decides, and the call is batch_invariant"
                   : "not legal: " + problem.op->legalize(problem, target, choice)});
  }
  return explanation;
}

}  // namespace kjit
