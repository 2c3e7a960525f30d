#include "ops/attention/attention.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "core/error.h"
#include "ops/attention/expression.h"

namespace kjit::python {
namespace {

struct Expression {
  const kj_expression* made;
};

using Arguments = std::map<std::string, double>;

// In C a 0 stands for "left out", which here would hide a mistake.
template <class T>
T unless_none(const char* name, const std::optional<T>& given) {
  if (given == 0) refuse("attention: {}: 0 is not allowed; leave it out, or give None", name);
  return given.value_or(0);
}

std::vector<double> values_of(const std::optional<Expression>& expression,
                              const std::optional<Arguments>& given) {
  const std::vector<std::string> names =
      expression ? expression->made->argument_names : std::vector<std::string>();
  std::vector<double> values;
  for (const std::string& name : names) {
    if (!given || !given->contains(name))
      refuse("attention: expression_arguments: {} is missing", quote(name));
    values.push_back(given->at(name));
  }
  if (given && given->size() != names.size()) {
    refuse("attention: expression_arguments: there are {}, and the expression has {}", given->size(),
           names.size());
  }
  return values;
}

nb::object attend(Tensor q, Tensor k, Tensor v, bool causal, std::optional<double> scale,
                  std::optional<int64_t> window, std::optional<double> soft_cap, Tensor mask,
                  Tensor alibi_slopes, Tensor sinks, Tensor q_starts, Tensor kv_starts, Tensor kv_lengths,
                  Tensor block_table, std::optional<int64_t> max_queries, std::optional<int64_t> max_keys,
                  Tensor k_scale, Tensor v_scale, const std::optional<Expression>& expression,
                  const std::optional<Arguments>& expression_arguments, Tensor out, Tensor lse,
                  bool round_to_16_bits, bool dependent_launch) {
  Frame frame("attention", "q", q);
  const kj_tensor* values = frame.input("v", v);
  nb::object result =
      frame.or_heads(out, values == nullptr || values->rank == 0 ? 0 : values->shape[values->rank - 1]);
  const std::vector<double> arguments = values_of(expression, expression_arguments);
  kj_attention_args args{.options = option(causal, KJ_CAUSAL) |
                                    option(round_to_16_bits, KJ_ROUND_TO_16_BITS) |
                                    option(dependent_launch, KJ_DEPENDENT_LAUNCH),
                         .q = frame.first(),
                         .k = frame.input("k", k),
                         .v = values,
                         .out = frame.output("out", result),
                         .lse = frame.output("lse", lse),
                         .scale = unless_none("scale", scale),
                         .soft_cap = unless_none("soft_cap", soft_cap),
                         .window = unless_none("window", window),
                         .mask = frame.input("mask", mask),
                         .alibi_slopes = frame.input("alibi_slopes", alibi_slopes),
                         .sinks = frame.input("sinks", sinks),
                         .q_starts = frame.input("q_starts", q_starts),
                         .kv_starts = frame.input("kv_starts", kv_starts),
                         .kv_lengths = frame.input("kv_lengths", kv_lengths),
                         .block_table = frame.input("block_table", block_table),
                         .max_queries = max_queries.value_or(0),
                         .max_keys = max_keys.value_or(0),
                         .k_scale = frame.input("k_scale", k_scale),
                         .v_scale = frame.input("v_scale", v_scale),
                         .expression = expression ? expression->made : nullptr,
                         .expression_arguments = arguments.data()};
  frame.run(kj_attention, kj_attention_workspace_size, args);
  return result;
}

}  // namespace

void bind_attention(nb::module_& module) {
  nb::class_<Expression>(
      module, "Expression",
      "A score_mod, a mask_mod or both, as C++ that is compiled into the kernel. Trust it as you do code.")
      .def(
          "__init__",
          [](Expression* self, const std::string& score, const std::string& mask,
             const std::vector<std::string>& arguments, const std::string& score_mod,
             const std::string& mask_mod) {
            if (!score.empty() && !score_mod.empty()) refuse("{}", given_twice("score", "score_mod"));
            if (!mask.empty() && !mask_mod.empty()) refuse("{}", given_twice("mask", "mask_mod"));
            *self = {&attention::add_expression(score + score_mod, mask + mask_mod, arguments)};
          },
          nb::kw_only(), "score"_a = "", "mask"_a = "", "arguments"_a = nb::tuple(), "score_mod"_a = "",
          "mask_mod"_a = "")
      .def_static(
          "load",
          [](const std::filesystem::path& path) {
            return Expression{&attention::read_expression(JsonNode::read(path))};
          },
          "path"_a, "From the JSON file that the command takes with --expression.")
      .def_prop_ro(
          "id", [](const Expression& self) { return self.made->id; },
          "What workloads and tables know it by.");

  module.def(
      "attention", attend, "q"_a, "k"_a, "v"_a, nb::kw_only(), "causal"_a = false, optional("scale"),
      optional("window"), optional("soft_cap"), optional("mask"), optional("alibi_slopes"), optional("sinks"),
      optional("q_starts"), optional("kv_starts"), optional("kv_lengths"), optional("block_table"),
      optional("max_queries"), optional("max_keys"), optional("k_scale"), optional("v_scale"),
      optional("expression"), optional("expression_arguments"), optional("out"), optional("lse"),
      "round_to_16_bits"_a = false, "dependent_launch"_a = false,
      "softmax(scale * q k') v, on views of [batch, heads, length, width]. Returns `out`.\n\n"
      "`causal` puts the last query at the last key. `lse` is a further output, written if it is given.");
}

}  // namespace kjit::python
