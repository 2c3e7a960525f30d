#include "support/random_cases.h"

#include <cstring>
#include <random>
#include <set>

#include "offline/process_pool.h"
#include "offline/warm.h"
#include "ops/common/fields.h"
#include "ops/expression/expression.h"
#include "support/support.h"

namespace kjit::test {
namespace {

// The host runs each GPU thread as a fiber, and the reference is plain fp64.
constexpr double kMostBytes = 600e3;
constexpr double kMostFlops = 2e7;
constexpr int64_t kMostFibers = 1 << 16;
constexpr int kAttempts = 200'000;

// An extent has too many values to take them in pairs.
bool is_option(const Field& field) {
  return field.stage == Field::Stage::compiled &&
         (field.type != Field::Type::integer || (!field.required && field.max <= 16));
}

int32_t sample_epilogue() {
  return add_expression({.epilogue = "keep ? value * gain / divisor : shift",
                         .arguments = {"unused", "divisor"},
                         .tensors = {"bf16 gain", "bool keep", "f32 shift"}})
      .id;
}

// With addresses that lead nowhere: a problem takes only their alignment.
Call hollow_call(Example& example) {
  constexpr size_t kBase = 4096;
  Call call{.scalars = example.scalars,
            .options = example.options,
            .workspace = std::bit_cast<void*>(kBase),
            .workspace_size = SIZE_MAX};
  for (size_t i = 0; i < kMaxOperands; ++i) {
    std::optional<ExampleTensor>& tensor = example.tensors[i];
    if (!tensor) continue;
    tensor->view.data = std::bit_cast<void*>(kBase + tensor->misalignment);
    call.tensors[i] = &tensor->view;
  }
  return call;
}

struct ThreadCounter final : LaunchSink {
  int64_t threads = 0;

  void submit(Launch launch) override {
    threads += int64_t{launch.threads} * launch.blocks[0] * launch.blocks[1];
  }
  [[nodiscard]] int multiprocessors() const override { return 1; }
};

class Generator {
 public:
  Generator(const Op& op, const Target& target, uint64_t seed) : op_(op), target_(target), random_(seed) {}

  // The variant past the last stands for the generic kernel. Empty if the dice gave nothing legal.
  std::optional<Case> draw(size_t variant) {
    Problem wanted = blank_problem(op_);
    for (const Field& field : op_.fields()) {
      if (field.stage == Field::Stage::derived || field.name == "expression" ||
          (!field.required && one_in(2)))
        continue;
      if (field.name == "epilogue") {
        field.set(wanted, one_in(2) ? sample_epilogue() : 0);
      } else {
        field.set(wanted, is_option(field) ? any_value(field) : any_size(field));
      }
    }
    if (error_of([&] { op_.complete(wanted); }) != "no error") return std::nullopt;
    if (const Work work = work_of(wanted); work.bytes > kMostBytes || work.flops > kMostFlops)
      return std::nullopt;
    const Example example = example_of(wanted, 1 + random_() % 1000);
    Example hollow = example;
    const Call call = hollow_call(hollow);
    CheckedCall checked(op_, call);
    const Problem actual = checked.problem;

    if (variant == op_.variants().size()) {
      const std::optional<Solution> generic = op_.generic(actual);
      return generic ? std::optional(Case{actual, example, *generic}) : std::nullopt;
    }
    Choice choice{&op_.variants()[variant]};
    for (const Field& param : choice.variant->params) {
      if (one_in(2)) choice.params[param.slot] = any_parameter(param);
    }
    if (!op_.legalize(actual, target_, choice).empty()) return std::nullopt;
    ThreadCounter counter;
    if (target_.backend == KJ_BACKEND_HOST) op_.launch(checked, choice, counter);
    if (counter.threads > kMostFibers) return std::nullopt;
    return Case{actual, example, {actual, choice}};
  }

 private:
  bool one_in(uint64_t count) { return random_() % count == 0; }
  int64_t between(int64_t min, int64_t max) {
    return min + static_cast<int64_t>(random_() % (max - min + 1));
  }

  int64_t any_value(const Field& field) {
    if (field.type == Field::Type::dtype) {
      const std::vector<kj_dtype> dtypes = field.dtypes.members();
      return dtypes[between(0, std::ssize(dtypes) - 1)];
    }
    const int64_t value = between(field.min, field.max);
    return field.power_of_two ? static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(value))) : value;
  }

  // Of any magnitude, and often round: aligned widths, and row counts that factor into axes.
  int64_t any_size(const Field& field) {
    const int64_t bits = std::bit_width(static_cast<uint64_t>(field.max));
    if (!field.required)
      return std::min(field.step * between(1, int64_t{1} << between(1, bits / 2)), field.max);
    const int64_t step = std::array<int64_t, 4>{1, 1, 8, field.follows_batch ? 12 : 128}[random_() % 4];
    const int64_t size =
        between(1, int64_t{1} << between(1, std::min<int64_t>(bits, field.follows_batch ? 8 : 16)));
    return std::min(round_up(round_up(size, step), field.step), field.max);
  }

  // Unrolled code takes long to compile, so counts stay small. Threads come in waves.
  int64_t any_parameter(const Field& param) {
    if (param.step > 1) return param.step * between(param.min / param.step, param.max / param.step);
    if (param.power_of_two) return std::clamp(int64_t{1} << between(0, 8), param.min, param.max);
    if (param.min >= 32 || param.max > kMaxBlockThreads) {
      return 64 * between(param.min == 0 ? 0 : 1, one_in(8) ? param.max / 64 : 4);
    }
    return between(param.min, std::min<int64_t>(param.max, one_in(8) ? 40 : 8));
  }

  const Op& op_;
  const Target& target_;
  std::mt19937_64 random_;
};

using Pairs = std::set<std::array<int64_t, 4>>;

Pairs pairs_of(const Case& one, size_t variant) {
  std::vector<int64_t> values{static_cast<int64_t>(variant)};
  for (const Field& field : one.problem.op->fields()) {
    if (is_option(field)) values.push_back(field.get(one.problem));
  }
  Pairs pairs;
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    for (int64_t j = 0; j < i; ++j) pairs.insert({i, values[i], j, values[j]});
  }
  return pairs;
}

}  // namespace

bool is_quick_to_compile(const Solution& solution, int64_t most_slots) {
  for (const KernelSpec& spec : solution.problem.op->kernels(solution)) {
    for (const auto& [name, value] : spec.config) {
      if (name == "kSlots" && std::get<int64_t>(value) > most_slots) return false;
    }
  }
  return true;
}

std::string Case::name() const {
  return format("{} with {}{}", describe(problem), solution.problem == problem ? "" : "the generic ",
                describe(solution.choice));
}

std::vector<Case> variant_cases(const Op& op, const Target& target, uint64_t seed) {
  const Field& dtype = op.fields().front();
  Generator generator(op, target, seed);
  std::vector<Case> cases;
  for (size_t variant = 0; variant <= op.variants().size(); ++variant) {
    // Only a missing feature, or an op's having no generic kernel, excuses a gap.
    const bool excused = variant == op.variants().size() || !op.variants()[variant].exists_on(target);
    std::set<int64_t> dtypes;
    for (int attempt = 0; attempt < kAttempts && std::ssize(dtypes) <= dtype.max - dtype.min; ++attempt) {
      if (excused && dtypes.empty() && attempt == kAttempts / 100) break;
      const std::optional<Case> one = generator.draw(variant);
      if (one && is_quick_to_compile(one->solution, 6) && dtypes.insert(dtype.get(one->problem)).second) {
        cases.push_back(*one);
      }
    }

    // wgmma has no fnuz, and only convolution brings f32 to it. The experts have no tf32 for mma.sync either,
    // and WMMA has no f32 at all.
    const std::string_view needs = excused ? "" : op.variants()[variant].needs.name;
    const bool lacks_f32 = needs == kNeedsWgmma.name  ? !op.name().starts_with("conv")
                           : needs == kNeedsWmma.name ? op.name() == "linear" || op.name() == "experts"
                                                      : needs == kNeedsMmaSync.name && op.name() == "experts";
    const int lacking =
        (lacks_f32 ? 1 : 0) + (needs == kNeedsWgmma.name && dtype.dtypes.has(KJ_E4M3FNUZ) ? 1 : 0);
    CHECK((std::ssize(dtypes) == dtype.max - dtype.min + 1 - lacking || (excused && dtypes.empty())));
  }
  return cases;
}

std::vector<Case> one_case_for_each_variant(const Target& target, uint64_t seed) {
  std::vector<Case> cases;
  for (const Op* op : all_ops()) {
    std::set<std::pair<const Variant*, bool>> seen;
    for (const Case& one : variant_cases(*op, target, seed)) {
      if (seen.emplace(one.solution.choice.variant, one.solution.problem == one.problem).second)
        cases.push_back(one);
    }
  }
  return cases;
}

std::vector<Case> pairwise_cases(const Op& op, const Target& target, uint64_t seed) {
  Generator generator(op, target, seed);
  std::vector<std::pair<Case, Pairs>> pool;
  for (int attempt = 0; attempt < kAttempts && pool.size() < 3000; ++attempt) {
    const size_t variant = attempt % (op.variants().size() + 1);
    if (const auto one = generator.draw(variant); one && is_quick_to_compile(one->solution, 6)) {
      pool.emplace_back(*one, pairs_of(*one, variant));
    }
  }
  // Greedily: each time the case with the most pairs that are still uncovered.
  std::vector<Case> cases;
  while (true) {
    const auto best = std::max_element(pool.begin(), pool.end(), [](const auto& a, const auto& b) {
      return a.second.size() < b.second.size();
    });
    if (best->second.empty()) return cases;
    cases.push_back(best->first);
    for (const auto& pair : Pairs(best->second)) {
      for (auto& [other, pairs] : pool) pairs.erase(pair);
    }
  }
}

void compile_all(const std::vector<Case>& cases, const Target& target) {
  KernelSet kernels;
  for (const Case& one : cases) kernels.add(one.solution, target, {one.problem, one.problem});
  const WarmSummary summary = warm(runtime().store(), kernels, usable_cores(), [](size_t, size_t) {});
  for (const WarmSummary::Failure& failure : summary.failures) {
    FAIL_CHECK(describe(failure.kernel->serves), ": ", failure.why);
  }
  CHECK(summary.compiled + summary.cached == kernels.kernels().size());
}

void check_case(const Case& one) {
  INFO(one.name());
  const Op& op = *one.problem.op;
  const Kernels kernels = runtime().load(device(), one.solution);
  Trial trial(device(), op, one.example, 7);
  trial.prepare_reference(runtime());
  const CheckedCall checked(op, trial.call());
  REQUIRE(checked.problem == one.problem);
  REQUIRE(checked.check_memory());

  const auto run = [&](const Call& call) {
    launch(device(), op, call, one.solution.choice, kernels);
    const std::string failure = trial.judge().failure;
    CHECK_MESSAGE(failure.empty(), failure);
    std::vector<uint64_t> all;  // as bits, since what a cache is not given stays NaN
    for (size_t i = 0; i < kMaxOperands; ++i) {
      for (const double value : trial.result(i)) all.push_back(std::bit_cast<uint64_t>(value));
    }
    return all;
  };
  Call call = trial.call();
  const std::vector<uint64_t> first = run(call);
  call.options |= KJ_DEPENDENT_LAUNCH;
  CHECK_MESSAGE(run(call) == first, "a second run gave other bits");
  if (call.workspace == nullptr || op.needs_workspace()) return;
  call.workspace = nullptr;
  call.workspace_size = 0;
  run(call);
}

void check_cases(const std::vector<Case>& cases) {
  compile_all(cases, device().target());
  for (const Case& one : cases) check_case(one);
}

}  // namespace kjit::test
