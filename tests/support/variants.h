// Runs one made-to-order call on every variant that can serve it.
#pragma once

#include "support/random_cases.h"
#include "support/support.h"

namespace kjit::test {

// The first legal choice of each variant, and the generic kernel.
inline std::vector<Solution> one_of_each_variant(const Problem& problem) {
  const Op& op = *problem.op;
  std::vector<Solution> solutions;
  const std::vector<Choice> offered = op.choices(problem, device().target());
  for (const Variant& variant : op.variants()) {
    const auto found = std::find_if(offered.begin(), offered.end(),
                                    [&](const Choice& choice) { return choice.variant == &variant; });
    Choice choice = found != offered.end() ? *found : Choice{&variant};
    if (op.legalize(problem, device().target(), choice).empty() && is_quick_to_compile({problem, choice})) {
      solutions.push_back({problem, choice});
    }
  }
  if (const auto generic = op.generic(problem)) solutions.push_back(*generic);
  return solutions;
}

class EveryVariant {
 public:
  explicit EveryVariant(std::string_view members, uint64_t seed = 0)
      : problem_(problem(members)), example(example_of(problem_, seed)) {}

  ExampleTensor& tensor(std::string_view name) { return example.tensors[operand(op(), name)].value(); }
  void set(std::string_view name, std::function<double(int64_t)> value_at) {
    inputs_.emplace_back(operand(op(), name), std::move(value_at));
  }

  // Each must match the reference. `inspect` then gets its output, for what has to be exact.
  void check(const std::function<void(const std::vector<double>&)>& inspect = [](const auto&) {}) {
    Trial trial(device(), op(), example, 3);
    trial.prepare_reference(runtime());
    for (const auto& [input, value_at] : inputs_) trial.set_input(input, value_at);
    for (const Solution& solution : one_of_each_variant(CheckedCall(op(), trial.call()).problem)) {
      INFO(describe(problem_), " with ", describe(solution.choice));
      launch(device(), op(), trial.call(), solution.choice, runtime().load(device(), solution));
      const std::string failure = trial.judge().failure;
      CHECK_MESSAGE(failure.empty(), failure);
      inspect(trial.result(operand(op(), op().name() == "rope" ? "q_out" : "out")));
    }
  }

 private:
  [[nodiscard]] const Op& op() const { return *problem_.op; }

  Problem problem_;
  std::vector<std::pair<size_t, std::function<double(int64_t)>>> inputs_;

 public:
  Example example;
};

template <class Test>
bool all_are(const std::vector<double>& values, Test test) {
  return !values.empty() && std::all_of(values.begin(), values.end(), test);
}

}  // namespace kjit::test
