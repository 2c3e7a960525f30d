// Prints include/kernjit/ops.hpp from the ops' schemas. `./dev generate` formats it and puts it there.
#include <cctype>
#include <cstdio>

#include "attention/args.h"
#include "capi/op_entries.h"
#include "core/text.h"
#include "ops/common/activation.h"
#include "ops/common/images.h"

namespace kjit {
namespace {

using Type = Argument::Type;

// A row as C++ takes it.
struct Member {
  std::string declaration;
  std::string assignment;  // to `args`, the C struct
};

// A required row is a parameter. Prepared weights share that of the plain ones.
Member parameter_of(const Argument& row, const Argument* prepared) {
  if (prepared != nullptr) {
    return {format("const {}& {}", prepared->type == Type::conv2d_weights ? "Conv2dWeights" : "LinearWeights",
                   row.name),
            format("args.{0} = {0}.plain();\nargs.{1} = {0}.prepared();\n", row.name, prepared->name)};
  }
  const bool tensor = row.is_tensor();
  return {format("{} {}",
                 tensor                   ? "const Tensor&"
                 : row.type == Type::real ? "double"
                                          : "int64_t",
                 row.name),
          format("args.{0} = {1}{0};\n", row.name, tensor ? "&" : "")};
}

// Any other is a member of the op's Options.
Member option_of(const Argument& row) {
  const std::string_view name = row.name;
  const double initial = row.default_value.value_or(0);
  const std::string copy = format("args.{0} = options.{0};\n", name);
  if (row.is_tensor())
    return {format("std::optional<Tensor> {}{{}}", name), format("args.{0} = pointer(options.{0});\n", name)};
  if (row.type == Type::real) return {format("double {} = {}", name, initial), copy};
  if (row.type == Type::expression) return {format("const kj_expression* {} = nullptr", name), copy};
  if (row.type == Type::expression_arguments) {
    return {format("std::array<double, {}> {}{{}}", kj::kMaxExpressionArguments, name),
            format("args.{0} = options.{0}.data();\n", name)};
  }
  if (row.type == Type::expression_tensors) {
    return {format("std::array<std::optional<Tensor>, {}> {}{{}}", row.count(), name),
            format("std::transform(options.{0}.begin(), options.{0}.end(), args.{0}, pointer);\n", name)};
  }
  if (row.words.data() == kActivationWords.data())
    return {format("kj_activation {} = KJ_ACTIVATION_NONE", name), copy};
  if (row.count() == 1) return {format("int64_t {} = {}", name, initial), copy};
  return {
      format("std::array<int64_t, {}> {}{{{}}}", row.count(), name, join(std::vector(row.count(), initial))),
      format("std::copy(options.{0}.begin(), options.{0}.end(), args.{0});\n", name)};
}

std::string camel_case(std::string_view name) {
  std::string text;
  for (std::string word : split(name, "_")) {
    word[0] = static_cast<char>(std::toupper(word[0]));
    text += word;
  }
  return text;
}

// One op's share of the header.
class OpText {
 public:
  explicit OpText(const Schema& schema) : name_(schema.name), options_type_(camel_case(name_) + "Options") {
    add_parameters(schema, /*outputs=*/false);
    add_parameters(schema, /*outputs=*/true);
    add_options(schema);
  }

  [[nodiscard]] std::string options_struct() const {
    std::string text = format("struct {} {{\n", options_type_);
    for (const Member& member : options_) text += member.declaration + ";\n";
    return text + "};\n\n";
  }

  [[nodiscard]] std::string args_function() const {
    return format(
        "inline kj_{0}_args {0}_args({1}) {{\nauto args = queued<kj_{0}_args>(queue{2});\n{3}{4}return "
        "args;\n}}\n\n",
        name_, signature(), has_bits_ ? ", options.options" : "", join(parameters_, "", &Member::assignment),
        join(options_, "", &Member::assignment));
  }

  [[nodiscard]] std::string calls() const {
    return format(
        "\nvoid {0}({1} = {{}}) const {{\nrun(kj_{0}, {2});\n}}\n"
        "[[nodiscard]] size_t {0}_workspace_size({1} = {{}}) const {{\n"
        "return query(kj_{0}_workspace_size, {2});\n}}\n",
        name_, signature(), format("{}_args(queue, {}, options)", name_, join(parameter_names_)));
  }

 private:
  void add_parameters(const Schema& schema, bool outputs) {
    const std::span<const Argument> rows = schema.arguments;
    for (size_t i = 0; i < rows.size(); ++i) {
      if (!rows[i].required || rows[i].is_output() != outputs) continue;
      const bool may_be_prepared = i + 1 < rows.size() && rows[i + 1].is_prepared_weights();
      parameters_.push_back(parameter_of(rows[i], may_be_prepared ? &rows[i + 1] : nullptr));
      parameter_names_.push_back(rows[i].name);
    }
  }

  // In the order of the C struct. The bits stay where its first release ended, so that no member ever moves.
  void add_options(const Schema& schema) {
    has_bits_ = schema.options != kCommonOptions;
    for (size_t offset = sizeof(ArgsHeader); offset <= schema.struct_size; offset += sizeof(Scalar)) {
      if (offset == schema.first_struct_size && has_bits_) options_.push_back({"kj_options options = 0", ""});
      for (const Argument& row : schema.arguments) {
        if (row.offset == offset && !row.required && row.passing != Passing::as_previous)
          options_.push_back(option_of(row));
      }
    }
  }

  [[nodiscard]] std::string signature() const {
    return format("const Queue& queue, {}, const {}& options", join(parameters_, ", ", &Member::declaration),
                  options_type_);
  }

  std::string_view name_;
  std::string options_type_;
  std::vector<Member> parameters_;
  Words parameter_names_;
  std::vector<Member> options_;
  bool has_bits_ = false;
};

std::string header() {
  std::vector<OpText> ops;
  for (const OpEntry& entry : op_entries()) ops.emplace_back(entry.schema);
  return format(R"(// The C++ calls of each op. Include kernjit.hpp, not this.
// Generated from src/ops/*/schema.h by `./dev generate`: do not edit.
#pragma once

#include <kernjit/base.hpp>

namespace kernjit {{

// The optional arguments of each op, meant for designated initializers. kernjit.h describes them.
{}namespace detail {{

{}class Ops : public Handle {{
public:
using Handle::Handle;
{}}};

}}  // namespace detail
}}  // namespace kernjit
)",
                join(ops, "", &OpText::options_struct), join(ops, "", &OpText::args_function),
                join(ops, "", &OpText::calls));
}

}  // namespace
}  // namespace kjit

int main() { return std::fputs(kjit::header().c_str(), stdout) < 0 ? 1 : 0; }
