#include "ops/attention/expression.h"

#include <algorithm>
#include <atomic>
#include <cctype>
#include <charconv>
#include <memory>

#include "attention/args.h"
#include "core/error.h"
#include "core/hash.h"
#include "ops/attention/expression_text.h"

namespace kjit::attention {
namespace {

constexpr int64_t kExpressionFormat = 1;
constexpr size_t kMaxExpressionBytes = 64 << 10;

// The list only grows at its head, so it needs no lock that a fork could leave held.
std::atomic<const kj_expression*> newest_expression{nullptr};

const kj_expression* search(const kj_expression* first, int32_t id) {
  while (first != nullptr && first->id != id) first = first->older;
  return first;
}

// What an expression's author declares.
struct Inputs {
  std::vector<std::string> arguments;
  std::vector<TensorDeclaration> tensors;

  [[nodiscard]] Words names() const {
    Words all = names_of(tensors);
    all.insert(all.begin(), arguments.begin(), arguments.end());
    return all;
  }
  [[nodiscard]] bool has(std::string_view name) const { return std::ranges::count(names(), name) != 0; }

  // Calls visit(type, name, value), with the value in terms of `kj_inputs`.
  template <class Visit>
  void for_each(Visit visit) const {
    for (size_t i = 0; i < arguments.size(); ++i)
      visit("float", arguments[i], format("kj_inputs.arguments[{}]", i));
    for (size_t i = 0; i < tensors.size(); ++i) {
      const std::string type = tensors[i].device_type();
      visit(type, tensors[i].name, format("{}{{kj_inputs.tensors[{}]}}", type, i));
    }
  }
};

// Released expressions may have arguments of these names, which then hide them.
constexpr std::array<std::string_view, 2> kTokenNames{"query_token", "key_token"};

// Gives all the names that an expression with these inputs may use.
Words checked_variables(const Inputs& inputs) {
  Words taken{"score", "batch", "head", "query", "key", "query_length", "key_length"};
  const auto take = [&](std::string_view part, const Words& names, size_t most) {
    if (names.size() > most) refuse("{}: there are {}, above the limit of {}", part, names.size(), most);
    for (const std::string_view name : names) {
      if (!is_identifier(name))
        refuse("{}: {} is not a name of letters, digits and underscores", part, quote(name));
      if (std::ranges::count(taken, name) != 0) refuse("{}: the name {} is taken", part, quote(name));
      taken.push_back(name);
    }
  };
  take("arguments", {inputs.arguments.begin(), inputs.arguments.end()},
       kj::attention::kMaxExpressionArguments);
  taken.insert(taken.end(), kTokenNames.begin(), kTokenNames.end());
  take("tensors", names_of(inputs.tensors), KJ_MAX_EXPRESSION_TENSORS);
  return taken;
}

void check_text(std::string_view part, std::string_view text, const Words& variables, const Inputs& inputs) {
  if (text.size() > kMaxExpressionBytes)
    refuse("{}: it has {} bytes, above the limit of {}", part, text.size(), kMaxExpressionBytes);
  if (text.find('\0') != std::string_view::npos) refuse("{}: it has a null character", part);
  try {
    refuse_python_spellings(text, variables);
    for (const TensorDeclaration& tensor : inputs.tensors) check_subscripts(text, tensor.name, tensor.rank);
  } catch (const Error& error) {
    refuse("{}: {}", part, error.what());
  }
}

// The text has lines of its own, under a file name of its own, so the compiler's messages point into it.
std::string body_of(std::string_view part, std::string_view text, const Inputs& inputs) {
  std::string body = "#line 1 \"arguments\"\n";
  inputs.for_each([&](std::string_view type, std::string_view name, std::string_view value) {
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
std::string mask_on_intervals(std::string_view mask, const Inputs& inputs) {
  if (!may_compile_on_intervals(mask, inputs.names())) return "";
  std::string parameters;
  std::string arguments;
  for (const std::string_view name : kTokenNames)
    parameters += format(", [[maybe_unused]] kj_Places {}", inputs.has(name) ? "" : name);
  inputs.for_each([&](std::string_view type, std::string_view name, std::string_view value) {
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

// It is in users' workloads, so it follows from what they wrote alone, and never from the code around that.
int32_t id_of(std::string_view score, std::string_view mask, const Inputs& inputs) {
  std::vector<std::string> names = inputs.arguments;
  for (const TensorDeclaration& tensor : inputs.tensors) names.push_back(tensor.text());
  const std::string hash = digest(format("{} {}\n{}\n{}", score.size(), join(names, ","), score, mask));
  uint32_t bits = 0;
  std::from_chars(hash.data(), hash.data() + 8, bits, 16);
  return static_cast<int32_t>(bits % INT32_MAX + 1);
}

}  // namespace

const kj_expression& add_expression(std::string_view score, std::string_view mask,
                                    const std::vector<std::string>& argument_names,
                                    const std::vector<std::string>& tensor_declarations) {
  if (score.empty() && mask.empty()) refuse("an expression needs a score_mod, a mask_mod or both");
  Inputs inputs{argument_names, {}};
  for (const std::string& text : tensor_declarations)
    inputs.tensors.push_back(TensorDeclaration::parse(text));
  const Words variables = checked_variables(inputs);
  check_text("score", score, variables, inputs);
  check_text("mask", mask, variables, inputs);
  const std::string code = format(
      "namespace kj::attention::user {{\nstruct Expression : Place, Unbounded {{\n"
      "static constexpr bool kScores = {};\nstatic constexpr bool kMasks = {};\n"
      "KJ_DEVICE float score_mod(float score, const ExpressionInputs& kj_inputs) const {{\n{}\n}}\n"
      "KJ_DEVICE bool mask_mod(const ExpressionInputs& kj_inputs) const {{\n{}\n}}\n{}}};\n}}\n#line 1 "
      "\"instantiation\"\n",
      !score.empty(), !mask.empty(), body_of("score", score.empty() ? "score" : score, inputs),
      body_of("mask", mask.empty() ? "true" : mask, inputs), mask_on_intervals(mask, inputs));
  auto added = std::make_unique<kj_expression>(kj_expression{id_of(score, mask, inputs), std::string(score),
                                                             std::string(mask), argument_names,
                                                             inputs.tensors, code, newest_expression.load()});
  while (true) {
    if (const kj_expression* known = search(added->older, added->id)) {
      if (known->code != code) refuse("another expression has the same hash; add a space to either");
      return *known;
    }
    if (newest_expression.compare_exchange_strong(added->older, added.get())) return *added.release();
  }
}

const kj_expression& read_expression(const JsonNode& root) {
  root.require_format(kExpressionFormat);
  root.allow_keys("a key of an expression",
                  {"format", "score_mod", "mask_mod", "arguments", "tensors", "note"}, {"score", "mask"});
  const auto text = [&](std::string_view key, std::string_view alias) {
    const std::optional<JsonNode> given = root.find(key, alias);
    return given ? given->string() : "";
  };
  const std::string score = text("score", "score_mod");
  const std::string mask = text("mask", "mask_mod");
  const auto strings = [&](std::string_view key) {
    std::vector<std::string> all;
    if (const std::optional<JsonNode> list = root.find(key)) {
      for (const JsonNode& element : list->elements()) all.push_back(element.string());
    }
    return all;
  };
  const std::vector<std::string> names = strings("arguments");
  const std::vector<std::string> tensors = strings("tensors");
  try {
    return add_expression(score, mask, names, tensors);
  } catch (const Error& error) {
    root.refuse(error.what());
  }
}

const kj_expression& find_expression(int32_t id) {
  const kj_expression* found = search(newest_expression.load(), id);
  if (found == nullptr)
    refuse("expression {} is not known here: create it first, or give the command its file with --expression",
           id);
  return *found;
}

}  // namespace kjit::attention
