#include "offline/rule_fit.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "dispatch/field_json.h"
#include "offline/timing.h"

namespace kjit {
namespace {

// In logarithms of time. Two timings of one kernel differ by about the first, so a lone rule needs a gain of
// 2%.
constexpr double kNoise = 0.01;
constexpr double kRuleCost = 0.01;
// A rule that reaches unmeasured problems must be right for several measured ones: the more so, the more axes
// there are to fit noise with.
constexpr double kGeneralRuleCost = 0.06;
// One that overrules a suggestion takes problems whose waves may be quite different.
constexpr double kOverrulingCost = 1;
// Bounds the search. A longer run of widths with one best choice just takes a second rule.
constexpr size_t kLongestRun = 48;
constexpr size_t kNoRule = SIZE_MAX;

// The square keeps a rule from sacrificing one problem to many small gains.
double cost_of(double loss) { return loss / 10 + std::max(loss - kNoise, 0.0) + 10 * loss * loss; }

bool is_axis(const Field& field) { return field.required && field.type == Field::Type::integer; }

std::vector<const Field*> axes_of(const Op& op, bool generalize) {
  std::vector<const Field*> axes;
  if (generalize) {
    for (const std::string_view name : op.general_axes())
      axes.push_back(&*std::ranges::find(op.fields(), name, &Field::name));
    if (!axes.empty()) return axes;
  }
  for (const Field& field : op.fields()) {
    if (is_axis(field)) axes.push_back(&field);
  }
  return axes;
}

// An integer that cannot be 0, as opposed to an option that can be off.
bool is_extent(const Field& field) { return field.type == Field::Type::integer && field.min > 0; }

struct Point {
  Problem problem;
  ProblemRange range;
  std::vector<double> losses;  // of each recipe against the best: infinite where it cannot serve
  double current_loss = 0;
  // What serves it with no rule of its own: the tables as they are, or the recipe that its facts suggest.
  double fallback_loss = 0;

  [[nodiscard]] double loss(size_t recipe) const {
    return recipe == kNoRule ? fallback_loss : recipe < losses.size() ? losses[recipe] : HUGE_VAL;
  }
};
using Points = std::vector<const Point*>;

// The problems that differ only along their op's axes, such as cols and rows.
struct Group {
  const Op* op;
  Json when;
  std::vector<Choice> recipes;
  std::vector<Point> points;
};

// The values that a general rule treats like this one.
Json values_like(const Field& field, int64_t value, int64_t plain) {
  if (field.type == Field::Type::integer) {
    return value < plain ? Json{{"max", plain - 1}} : Json{{"min", plain + 1}};
  }
  if (field.type != Field::Type::dtype) return value_json(field, value);
  Json alike = Json::array();
  for (const kj_dtype other : field.dtypes.members()) {
    // u8 stands for 4-bit weights.
    if (dtype_size(other) == dtype_size(static_cast<kj_dtype>(value)) &&
        (other == KJ_U8) == (value == KJ_U8)) {
      alike.push_back(value_json(field, other));
    }
  }
  return alike.size() == 1 ? alike[0] : alike;
}

Json conditions_of(const ProblemRange& range, bool generalize) {
  const Problem& problem = range.smallest;
  // An odd width is no plain call's, so its alignment has to show as an option too.
  Problem round = problem;
  for (const Field& field : problem.op->fields()) {
    if (is_axis(field)) field.set(round, 1024);
  }
  const Problem plain = plain_problem(round);
  // A flag that the sizes set, as one query does `causal`, is no option of the call.
  round.sizes = range.largest.sizes;
  const Problem implied = problem.op->general_axes().empty() ? plain : plain_problem(round);
  Json when = Json::object();
  for (const Field& field : problem.op->fields()) {
    if (field.stage != Field::Stage::compiled || is_axis(field)) continue;
    if (generalize && (field.is_minor || (is_extent(field) && !problem.op->general_axes().empty()))) continue;
    const int64_t value = field.get(problem);
    // A batch-invariant problem would pass over a rule that tested these.
    if (field.follows_batch && problem.op->is_batch_invariant(problem)) continue;
    if (!generalize) {
      when[std::string(field.name)] = value_json(field, value);
    } else if (field.required || value != field.get(field.type == Field::Type::flag ? implied : plain)) {
      when[std::string(field.name)] = values_like(field, value, field.required ? -1 : field.get(plain));
    }
  }
  return when;
}

// The facts of whole waves that are not 0, as a rule's conditions.
template <class ValueOf>
Json wave_conditions(const Op& op, ValueOf value_of) {
  Json when = Json::object();
  for (const Field& field : op.fields()) {
    if (field.of_recipe != nullptr) when[std::string(field.name)] = static_cast<int64_t>(value_of(field));
  }
  return std::ranges::all_of(when, [](const Json& value) { return value == 0; }) ? Json::object() : when;
}

Json suggesting(const Op& op, const Choice& recipe) {
  return wave_conditions(op, [&](const Field& field) { return field.of_recipe(recipe); });
}

class Fitter {
 public:
  Fitter(const Group& group, bool generalize, int sms)
      : group_(group), generalize_(generalize), sms_(sms), axes_(axes_of(*group.op, generalize)) {
    if (group.op->is_batch_invariant(group.points.front().problem))
      std::erase_if(axes_, [](const Field* axis) { return axis->follows_batch; });
  }

  // Adds the rules, and returns the sum of their losses.
  double write(const Points& points, size_t axis, const Json& when, std::vector<Json>& rules) const {
    if (axis == axes_.size()) return write_rule(points, when, rules);
    const std::vector<Points> slices = slices_of(points, *axes_[axis]);
    const std::vector<size_t> cuts = best_cuts(slices, axis).second;
    double loss = 0;
    for (size_t run = 0; run + 1 < cuts.size(); ++run) {
      Json narrowed = when;
      const Json bounds = bounds_of(*axes_[axis], slices, cuts[run], cuts[run + 1]);
      if (!bounds.empty()) narrowed[std::string(axes_[axis]->name)] = bounds;
      loss += write(joined(slices, cuts[run], cuts[run + 1]), axis + 1, narrowed, rules);
    }
    return loss;
  }

 private:
  [[nodiscard]] std::vector<Points> slices_of(const Points& points, const Field& axis) const {
    std::map<double, Points> by_value;
    for (const Point* point : points) by_value[axis.value(point->problem, sms_)].push_back(point);
    std::vector<Points> slices;
    for (auto& [value, slice] : by_value) slices.push_back(std::move(slice));
    return slices;
  }

  static Points joined(const std::vector<Points>& slices, size_t begin, size_t end) {
    Points all;
    for (size_t i = begin; i < end; ++i) all.insert(all.end(), slices[i].begin(), slices[i].end());
    return all;
  }

  // The cost and the recipe, which is kNoRule if none is worth a rule.
  [[nodiscard]] std::pair<double, size_t> best_recipe(const Points& points) const {
    const auto cost = [&](size_t recipe, double sum) {
      for (auto point = points.begin(); point != points.end() && sum < HUGE_VAL; ++point) {
        sum += cost_of((*point)->loss(recipe));
      }
      return std::pair(sum, recipe);
    };
    const bool has_fallback =
        std::ranges::any_of(points, [](const Point* point) { return point->fallback_loss < HUGE_VAL; });
    std::pair<double, size_t> best = cost(kNoRule, 0);
    for (size_t recipe = 0; recipe < group_.recipes.size(); ++recipe) {
      best = std::min(best,
                      cost(recipe, !generalize_   ? kRuleCost
                                   : has_fallback ? kOverrulingCost
                                                  : kGeneralRuleCost *
                                                        std::max(static_cast<double>(axes_.size()) - 1, 1.0)),
                      [](auto a, auto b) { return a.first < b.first; });
    }
    return best;
  }

  // The cheapest way to cut the slices into runs, each of which is cut along the later axes in turn.
  [[nodiscard]] std::pair<double, std::vector<size_t>> best_cuts(const std::vector<Points>& slices,
                                                                 size_t axis) const {
    std::vector<std::pair<double, size_t>> best(
        slices.size() + 1);  // of the first n: the cost, and where the last run begins
    for (size_t end = 1; end <= slices.size(); ++end) {
      best[end] = {HUGE_VAL, end - 1};
      for (size_t begin = end - std::min(end, kLongestRun); begin < end; ++begin) {
        const Points run = joined(slices, begin, end);
        const double own = axis + 1 == axes_.size()
                               ? best_recipe(run).first
                               : best_cuts(slices_of(run, *axes_[axis + 1]), axis + 1).first;
        if (best[begin].first + own < best[end].first) best[end] = {best[begin].first + own, begin};
      }
    }
    std::vector<size_t> cuts{slices.size()};
    while (cuts.front() != 0) cuts.insert(cuts.begin(), best[cuts.front()].second);
    return {best.back().first, cuts};
  }

  // Along the batch, neighbouring runs meet at the geometric mean of their nearest values. A width between
  // two goes with the wider, whose threads are known to hold it.
  [[nodiscard]] Json bounds_of(const Field& axis, const std::vector<Points>& slices, size_t begin,
                               size_t end) const {
    const auto value = [&](size_t slice) { return axis.value(slices[slice].front()->problem, sms_); };
    const auto border = [&](size_t slice) {
      return axis.follows_batch && !axis.rounds_up ? std::sqrt(value(slice - 1) * value(slice))
                                                   : value(slice - 1);
    };
    const auto before = [&](size_t slice) { return static_cast<int64_t>(border(slice)); };
    if (axis.derive_for_sms != nullptr) {  // a value that was not measured says nothing of its neighbours
      Json values = Json::array();
      for (size_t slice = begin; slice < end; ++slice) values.push_back(static_cast<int64_t>(value(slice)));
      // Where all are 0 the field does not apply, and many with one choice show that it does not matter.
      constexpr size_t kMany = 4;
      if (values.size() == slices.size() && (values.size() >= kMany || values.back() == 0))
        return Json::object();
      return values.size() == 1 ? values[0] : values;
    }
    if (generalize_) {
      // Narrow rows behave so differently that they are left to other rules unless some were measured.
      constexpr int64_t kNarrow = 64;
      Json bounds = Json::object();
      const auto least = static_cast<int64_t>(value(0));
      const bool is_width = !axis.follows_batch || (axis.derive != nullptr && !axis.per_sm);
      if (is_width && least > kNarrow) bounds["min"] = least / 2 + 1;
      const auto last_before = [&](size_t slice) {
        return axis.per_sm ? Json(std::ceil(100 * border(slice)) / 100) : Json(before(slice));
      };
      // Where every run gets a rule, the one before has taken what lies below.
      if (begin > 0 && std::ranges::any_of(joined(slices, 0, begin), [](const Point* point) {
            return point->fallback_loss < HUGE_VAL;
          }))
        bounds["min"] = axis.per_sm ? last_before(begin) : Json(before(begin) + 1);
      if (end < slices.size()) bounds["max"] = last_before(end);
      return bounds;
    }

    int64_t min = axis.max;
    int64_t max = axis.min;
    for (const Point* point : joined(slices, begin, end)) {
      min = std::min(min, axis.get(point->range.smallest));
      max = std::max(max, axis.get(point->range.largest));
    }
    if (begin > 0) min = std::max(min, before(begin) + 1);
    if (end < slices.size()) max = std::min(max, before(end));
    if (min == max) return min;
    Json bounds = Json::object();
    if (min > axis.min) bounds["min"] = min;
    if (max < axis.max) bounds["max"] = max;
    return bounds;
  }

  // A choice may fall off a cliff past the width that it holds, so wider problems go on to later rules.
  void stop_at_widest(const Points& points, Json& when) const {
    for (const Field* axis : axes_) {
      if (!axis->rounds_up) continue;
      double own = 0;
      for (const Point* point : points) own = std::max(own, axis->value(point->problem, sms_));
      const auto is_wider = [&](const Point& point) { return axis->value(point.problem, sms_) > own; };
      if (std::ranges::any_of(group_.points, is_wider))
        when[std::string(axis->name)]["max"] = static_cast<int64_t>(own);
    }
  }

  double write_rule(const Points& points, const Json& when, std::vector<Json>& rules) const {
    const size_t recipe = best_recipe(points).second;
    if (recipe != kNoRule) {
      Json& rule = rules.emplace_back(Json{{"op", group_.op->name()}, {"when", when}});
      rule.update(choice_json(group_.recipes[recipe]));
      if (generalize_) stop_at_widest(points, rule["when"]);
    }
    double loss = 0;
    for (const Point* point : points) loss += point->loss(recipe);
    return loss;
  }

  const Group& group_;
  bool generalize_;
  int sms_;
  std::vector<const Field*> axes_;
};

void add_point(Group& group, Point point, const Times& times, const Tuning& current, const Target& target,
               bool generalize) {
  const Problem& problem = point.problem;
  double best = HUGE_VAL;
  for (const auto& [choice, seconds] : times.seconds) best = std::min(best, seconds);
  const auto loss_of = [&](const Choice& choice) {
    const auto found = times.seconds.find(key_of(choice));
    return found == times.seconds.end() ? HUGE_VAL : std::log(found->second / best);
  };
  point.current_loss = loss_of(current.explain(problem, target).route.choice);
  for (const Choice& recipe : problem.op->recipes(problem, target)) {
    if (std::find(group.recipes.begin(), group.recipes.end(), recipe) == group.recipes.end()) {
      group.recipes.push_back(recipe);
    }
  }
  for (Choice choice : group.recipes) {
    point.losses.push_back(problem.op->legalize(problem, target, choice).empty() ? loss_of(choice)
                                                                                 : HUGE_VAL);
  }
  point.fallback_loss = generalize ? HUGE_VAL : point.current_loss;
  const Json facts = wave_conditions(
      *problem.op, [&](const Field& field) { return field.value(problem, target.multiprocessors); });
  for (size_t i = 0; generalize && !facts.empty() && i < group.recipes.size(); ++i) {
    if (suggesting(*problem.op, group.recipes[i]) == facts) point.fallback_loss = point.losses[i];
  }
  group.points.push_back(std::move(point));
}

// After the rules that overrule them, for measured problems and others alike.
void write_suggestions(const Group& group, std::vector<Json>& rules) {
  if (std::ranges::none_of(group.points, [](const Point& point) { return point.fallback_loss < HUGE_VAL; }))
    return;
  for (const Choice& recipe : group.recipes) {
    Json when = group.when;
    when.update(suggesting(*group.op, recipe));
    if (when != group.when)
      rules.emplace_back(Json{{"op", group.op->name()}, {"when", when}}).update(choice_json(recipe));
  }
}

}  // namespace

Fit fit_rules(const Workload& workload, const std::function<const Times&(const Problem&)>& times_of,
              const Tuning& current, const Target& target, bool generalize) {
  std::vector<Group> groups;
  for (const ProblemRange& range : workload) {
    const Json when = conditions_of(range, generalize);
    for (const Problem& problem : samples_of(range)) {
      if (times_of(problem).seconds.empty()) continue;
      auto group = std::find_if(groups.begin(), groups.end(), [&](const Group& other) {
        return other.op == problem.op && other.when == when;
      });
      if (group == groups.end()) group = groups.insert(group, {problem.op, when, {}, {}});
      add_point(*group, {problem, range, {}}, times_of(problem), current, target, generalize);
    }
  }
  // A group with an option goes before the plain one, whose general rules would take its problems too.
  std::stable_sort(groups.begin(), groups.end(), [](const Group& a, const Group& b) {
    return std::pair(a.op->name(), b.when.size()) < std::pair(b.op->name(), a.when.size());
  });

  Fit fit{{}, 0, 0};
  double count = 0;
  for (const Group& group : groups) {
    Points points;
    for (const Point& point : group.points) {
      points.push_back(&point);
      fit.before += point.current_loss;
      ++count;
    }
    fit.after += Fitter(group, generalize, target.multiprocessors).write(points, 0, group.when, fit.rules);
    if (generalize) write_suggestions(group, fit.rules);
  }
  fit.before = std::exp(fit.before / std::max(count, 1.0));
  fit.after = std::exp(fit.after / std::max(count, 1.0));
  return fit;
}

}  // namespace kjit
