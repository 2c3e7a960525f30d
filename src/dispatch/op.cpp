#include "dispatch/op.h"

#include <algorithm>

#include "core/text.h"

namespace kjit {

Op::Op(const Declaration& declaration)
    : declared_(declaration), fields_(declaration.fields.begin(), declaration.fields.end()) {
  for (size_t i = 0; i < operands().size(); ++i) {
    if (operands()[i].required) required_ |= 1U << i;
    if (operands()[i].access == Operand::Access::write) written_ |= 1U << i;
  }
  for (const Argument& row : declared_.schema.arguments) {
    if (!row.is_compiled_option()) continue;
    compiled_options_ |= row.bit;
    option_slots_[std::countr_zero(row.bit)] = row.slot;
    const auto holds_it = [&](const Field& field) {
      return field.stage == Field::Stage::compiled && field.slot == row.slot;
    };
    if (std::ranges::none_of(fields_, holds_it)) fields_.push_back(flag_field(row.name, row.slot));
  }
}

kj_options Op::options_of(const Problem& problem) const {
  kj_options options = 0;
  for (const Argument& row : declared_.schema.arguments) {
    if (row.is_compiled_option() && problem.compiled[row.slot] != 0) options |= row.bit;
  }
  return options;
}

void Op::add_option_constants(const Problem& problem, std::vector<KernelSpec::Constant>& config) const {
  for (const Argument& row : declared_.schema.arguments) {
    if (!row.constant.empty()) config.push_back({row.constant, problem.compiled[row.slot] != 0});
  }
}

std::vector<ProblemRange> Op::cover(const ProblemRange& stated) const {
  ProblemRange range = stated;
  complete(range.smallest);
  complete(range.largest);
  return {range};
}

std::vector<Choice> Op::choices(const Problem& problem, const Target& target) const {
  std::vector<Choice> legal;
  for (Choice choice : recipes(problem, target)) {
    if (legalize(problem, target, choice).empty() &&
        std::find(legal.begin(), legal.end(), choice) == legal.end()) {
      legal.push_back(choice);
    }
  }
  return legal;
}

std::vector<std::string_view> op_names(OpList ops) {
  Words names;
  for (const Op* op : ops) names.push_back(op->name());
  return names;
}

}  // namespace kjit
