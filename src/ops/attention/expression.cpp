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

// Gives all the names that an expression with these arguments may use.
Words checked_variables(const std::vector<std::string>& names) {
  if (names.size() > kj::attention::kMaxExpressionArguments) {
    refuse("arguments: there are {}, above the limit of {}", names.size(),
           kj::attention::kMaxExpressionArguments);
  }
  Words taken{"score", "batch", "head", "query", "key", "query_length", "key_length"};
  for (const std::string& name : names) {
    if (!is_identifier(name))
      refuse("arguments: {} is not a name of letters, digits and underscores", quote(name));
    if (std::find(taken.begin(), taken.end(), name) != taken.end())
      refuse("arguments: the name {} is taken", quote(name));
    taken.emplace_back(name);
  }
  return taken;
}

void check_text(std::string_view part, std::string_view text, const Words& variables) {
  if (text.size() > kMaxExpressionBytes)
    refuse("{}: it has {} bytes, above the limit of {}", part, text.size(), kMaxExpressionBytes);
  if (text.find('\0') != std::string_view::npos) refuse("{}: it has a null character", part);
  try {
    refuse_python_spellings(text, variables);
  } catch (const Error& error) {
    refuse("{}: {}", part, error.what());
  }
}

// The text has lines of its own, under a file name of its own, so the compiler's messages point into it.
std::string body_of(std::string_view part, std::string_view text, const std::vector<std::string>& names) {
  std::string body = "#line 1 \"arguments\"\n";
  for (size_t i = 0; i < names.size(); ++i)
    body += format("[[maybe_unused]] const float {} = kj_arguments[{}]; ", names[i], i);
  return format("{}return (\n#line 1 \"{}\"\n{}\n);", body, part, with_safe_division(text));
}

// Lambdas may not stand in a decltype, and the library's other templates would fail on an interval too late.
bool may_compile_on_intervals(std::string_view mask, const std::vector<std::string>& names) {
  Words known{"batch", "head", "query", "key",   "query_length", "key_length", "abs",
              "min",   "max",  "int",   "float", "true",         "false"};
  known.insert(known.end(), names.begin(), names.end());
  return !mask.empty() &&
         std::ranges::all_of(split(mask, " \t\r\n()+-*/%<>=!&|,."), [&](const std::string& word) {
           return std::isdigit(static_cast<unsigned char>(word.front())) != 0 ||
                  std::ranges::find(known, word) != known.end();
         });
}

// See templates/attention/interval.h.
std::string mask_on_intervals(std::string_view mask, const std::vector<std::string>& names) {
  if (!may_compile_on_intervals(mask, names)) return "";
  std::string parameters;
  std::string arguments;
  for (size_t i = 0; i < names.size(); ++i) {
    parameters += format(", [[maybe_unused]] float {}", names[i]);
    arguments += format(", kj_arguments[{}]", i);
  }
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
static KJ_DEVICE auto mask_over(int, [[maybe_unused]] const float* kj_arguments, kj_Places... kj_places) -> decltype(kj_mask(kj_places...{1})) {{
  return kj_mask(kj_places...{1});
}}
)",
                parameters, arguments, with_safe_division(mask));
}

// It is in users' workloads, so it follows from what they wrote alone, and never from the code around that.
int32_t id_of(std::string_view score, std::string_view mask, const std::vector<std::string>& names) {
  const std::string hash = digest(format("{} {}\n{}\n{}", score.size(), join(names, ","), score, mask));
  uint32_t bits = 0;
  std::from_chars(hash.data(), hash.data() + 8, bits, 16);
  return static_cast<int32_t>(bits % INT32_MAX + 1);
}

}  // namespace

const kj_expression& add_expression(std::string_view score, std::string_view mask,
                                    const std::vector<std::string>& argument_names) {
  if (score.empty() && mask.empty()) refuse("an expression needs a score, a mask or both");
  const Words variables = checked_variables(argument_names);
  check_text("score", score, variables);
  check_text("mask", mask, variables);
  const std::string code = format(
      "namespace kj::attention::user {{\nstruct Expression : Place, Unbounded {{\n"
      "static constexpr bool kScores = {};\nstatic constexpr bool kMasks = {};\n"
      "KJ_DEVICE float score_mod(float score, const float* kj_arguments) const {{\n{}\n}}\n"
      "KJ_DEVICE bool mask_mod(const float* kj_arguments) const {{\n{}\n}}\n{}}};\n}}\n#line 1 "
      "\"instantiation\"\n",
      !score.empty(), !mask.empty(), body_of("score", score.empty() ? "score" : score, argument_names),
      body_of("mask", mask.empty() ? "true" : mask, argument_names), mask_on_intervals(mask, argument_names));
  auto added = std::make_unique<kj_expression>(kj_expression{id_of(score, mask, argument_names),
                                                             std::string(score), std::string(mask),
                                                             argument_names, code, newest_expression.load()});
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
  root.allow_keys("a key of an expression", {"format", "score_mod", "mask_mod", "arguments", "note"},
                  {"score", "mask"});
  const auto text = [&](std::string_view key, std::string_view alias) {
    const std::optional<JsonNode> given = root.find(key, alias);
    return given ? given->string() : "";
  };
  const std::string score = text("score", "score_mod");
  const std::string mask = text("mask", "mask_mod");
  std::vector<std::string> names;
  if (const auto arguments = root.find("arguments")) {
    for (const JsonNode& name : arguments->elements()) names.push_back(name.string());
  }
  try {
    return add_expression(score, mask, names);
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
