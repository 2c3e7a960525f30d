#include "ops/expression/code.h"

#include <algorithm>
#include <cctype>

#include "ops/expression/text.h"

namespace kjit {
namespace {

constexpr std::string_view kBackToInstantiation = "#line 1 \"instantiation\"\n";

std::string element_type_of(const TensorDeclaration& tensor) {
  if (tensor.dtype == KJ_I32) return "int";
  return format("kj::{}", tensor.dtype == KJ_BOOL ? "boolean" : dtype_name(tensor.dtype));
}

// Calls visit(type, name, value), with the value in terms of the parameters of the function around the text.
template <class Visit>
void for_each_input(const kj_expression& expression, Visit visit) {
  const std::string_view arguments = expression.is_epilogue() ? "kj_arguments" : "kj_inputs.arguments";
  for (size_t i = 0; i < expression.argument_names.size(); ++i)
    visit("float", expression.argument_names[i], format("{}[{}]", arguments, i));
  for (size_t i = 0; i < expression.tensors.size(); ++i) {
    const TensorDeclaration& tensor = expression.tensors[i];
    if (expression.is_epilogue()) {
      visit(tensor.dtype == KJ_BOOL ? "bool" : "float", tensor.name, format("kj_elements[{}]", i));
    } else {
      const std::string type =
          format("kj::attention::user::Tensor<{}, {}>", element_type_of(tensor), tensor.rank);
      visit(type, tensor.name, format("{}{{kj_inputs.tensors[{}]}}", type, i));
    }
  }
}

std::string body_of(std::string_view part, std::string_view text, const kj_expression& expression) {
  std::string body = "#line 1 \"arguments\"\n";
  for_each_input(expression, [&](std::string_view type, std::string_view name, std::string_view value) {
    body += format("[[maybe_unused]] const {} {} = {}; ", type, name, value);
  });
  return format("{}return (\n#line 1 \"{}\"\n{}\n);", body, part, with_safe_division(text));
}

// Lambdas may not stand in a decltype, and the library's other templates would fail on an interval too late.
bool may_compile_on_intervals(std::string_view mask, const Words& names) {
  Words known{"batch", "head", "query", "key",   "query_length", "key_length", "abs",
              "min",   "max",  "int",   "float", "true",         "false"};
  known.insert(known.end(), names.begin(), names.end());
  known.insert(known.end(), kTokenNames.begin(), kTokenNames.end());
  return !mask.empty() &&
         std::ranges::all_of(split(mask, " \t\r\n()[]+-*/%<>=!&|,."), [&](const std::string& word) {
           return std::isdigit(static_cast<unsigned char>(word.front())) != 0 ||
                  std::ranges::find(known, word) != known.end();
         });
}

// See templates/attention/interval.h.
std::string mask_on_intervals(std::string_view mask, const kj_expression& expression) {
  const Words names = expression.input_names();
  if (!may_compile_on_intervals(mask, names)) return "";
  std::string parameters;
  std::string arguments;
  for (const std::string_view name : kTokenNames)
    parameters += format(", [[maybe_unused]] kj_Places {}", std::ranges::count(names, name) != 0 ? "" : name);
  for_each_input(expression, [&](std::string_view type, std::string_view name, std::string_view value) {
    parameters += format(", [[maybe_unused]] {} {}", type, name);
    arguments += format(", {}", value);
  });
  return format(R"(
template <class kj_Places>
static KJ_DEVICE auto kj_mask([[maybe_unused]] int batch, [[maybe_unused]] kj_Places head, [[maybe_unused]] kj_Places query,
    [[maybe_unused]] kj_Places key, [[maybe_unused]] int query_length, [[maybe_unused]] int key_length{0}) -> decltype(as_truth((
#line 1 "mask"
{2}
))) {{ return as_truth((
#line 1 "mask"
{2}
)); }}
using Unbounded::mask_over;
template <class... kj_Places>
static KJ_DEVICE auto mask_over(int, [[maybe_unused]] const ExpressionInputs& kj_inputs, kj_Places... kj_places) -> decltype(kj_mask(kj_places...{1})) {{
  return kj_mask(kj_places...{1});
}}
)",
                parameters, arguments, with_safe_division(mask));
}

}  // namespace

std::string attention_code(const kj_expression& expression) {
  const std::string& score = expression.score;
  const std::string& mask = expression.mask;
  return format(
      "namespace kj::attention::user {{\nstruct Expression : Place, Unbounded {{\n"
      "static constexpr bool kScores = {};\nstatic constexpr bool kMasks = {};\n"
      "KJ_DEVICE float score_mod(float score, const ExpressionInputs& kj_inputs) const {{\n{}\n}}\n"
      "KJ_DEVICE bool mask_mod(const ExpressionInputs& kj_inputs) const {{\n{}\n}}\n{}}};\n}}\n{}",
      !score.empty(), !mask.empty(), body_of("score", score.empty() ? "score" : score, expression),
      body_of("mask", mask.empty() ? "true" : mask, expression), mask_on_intervals(mask, expression),
      kBackToInstantiation);
}

std::string epilogue_code(const kj_expression& expression) {
  std::string types;
  for (size_t i = 0; i < KJ_MAX_EXPRESSION_TENSORS; ++i) {
    types += format("using Tensor{} = {};\n", i,
                    i < expression.tensors.size() ? element_type_of(expression.tensors[i]) : "kj::none");
  }
  return format(
      "namespace kj::epilogue::user {{\ntemplate <>\nstruct Expression<true> {{\n{}"
      "static KJ_DEVICE float apply(float value, const float* kj_arguments, const float* kj_elements) {{\n"
      "{}\n}}\n}};\n}}\n{}",
      types, body_of("epilogue", with_float_literals(expression.epilogue), expression), kBackToInstantiation);
}

}  // namespace kjit
