#include "ops/expression/expression.h"

#include <algorithm>
#include <atomic>
#include <charconv>
#include <memory>

#include "core/error.h"
#include "core/hash.h"
#include "expression/limits.h"
#include "ops/expression/code.h"
#include "ops/expression/text.h"

kjit::Words kj_expression::input_names() const {
  kjit::Words all = kjit::names_of(tensors);
  all.insert(all.begin(), argument_names.begin(), argument_names.end());
  return all;
}

namespace kjit {
namespace {

static_assert(kj::kMaxExpressionTensors == KJ_MAX_EXPRESSION_TENSORS);

constexpr int64_t kExpressionFormat = 1;
constexpr size_t kMaxExpressionBytes = 64 << 10;

// The list only grows at its head, so it needs no lock that a fork could leave held.
std::atomic<const kj_expression*> newest_expression{nullptr};

const kj_expression* search(const kj_expression* first, int32_t id) {
  while (first != nullptr && first->id != id) first = first->older;
  return first;
}

const kj_expression& known_expression(int32_t id, bool epilogue) {
  const kj_expression* found = search(newest_expression.load(), id);
  if (found == nullptr) {
    refuse("{} {} is not known here: create it first, or give the command its file with --expression",
           epilogue ? "epilogue" : "expression", id);
  }
  require_kind(*found, epilogue);
  return *found;
}

// Gives all the names that the expression may use.
Words checked_variables(const kj_expression& expression) {
  Words taken = expression.is_epilogue()
                    ? Words{"value"}
                    : Words{"score", "batch", "head", "query", "key", "query_length", "key_length"};
  const auto take = [&](std::string_view part, const Words& names, size_t most) {
    if (names.size() > most) refuse("{}: there are {}, above the limit of {}", part, names.size(), most);
    for (const std::string_view name : names) {
      if (!is_identifier(name))
        refuse("{}: {} is not a name of letters, digits and underscores", part, quote(name));
      if (is_keyword(name) || std::ranges::count(taken, name) != 0)
        refuse("{}: the name {} is taken", part, quote(name));
      taken.push_back(name);
    }
  };
  take("arguments", {expression.argument_names.begin(), expression.argument_names.end()},
       kj::kMaxExpressionArguments);
  if (!expression.is_epilogue()) taken.insert(taken.end(), kTokenNames.begin(), kTokenNames.end());
  take("tensors", names_of(expression.tensors), kj::kMaxExpressionTensors);
  return taken;
}

void check_text(std::string_view part, std::string_view text, const Words& variables,
                const kj_expression& expression) {
  if (text.size() > kMaxExpressionBytes)
    refuse("{}: it has {} bytes, above the limit of {}", part, text.size(), kMaxExpressionBytes);
  if (text.find('\0') != std::string_view::npos) refuse("{}: it has a null character", part);
  try {
    refuse_python_spellings(text, variables);
    for (const TensorDeclaration& tensor : expression.tensors)
      check_subscripts(text, tensor.name, tensor.rank);
  } catch (const Error& error) {
    refuse("{}: {}", part, error.what());
  }
}

// It is in users' workloads, so it follows from what they wrote alone, and never from the code around that.
int32_t id_of(const kj_expression& expression) {
  std::vector<std::string> names = expression.argument_names;
  for (const TensorDeclaration& tensor : expression.tensors) names.push_back(tensor.text());
  const std::string hash =
      digest(expression.is_epilogue() ? format("epilogue {}\n{}", join(names, ","), expression.epilogue)
                                      : format("{} {}\n{}\n{}", expression.score.size(), join(names, ","),
                                               expression.score, expression.mask));
  uint32_t bits = 0;
  std::from_chars(hash.data(), hash.data() + 8, bits, 16);
  return static_cast<int32_t>(bits % INT32_MAX + 1);
}

}  // namespace

const kj_expression& add_expression(const ExpressionText& text) {
  const bool for_attention = !text.score.empty() || !text.mask.empty();
  if (for_attention == !text.epilogue.empty()) {
    refuse("{}", for_attention
                     ? "epilogue: it does not combine with a score_mod or a mask_mod, which are attention's"
                     : "an expression needs a score_mod, a mask_mod or both, or else an epilogue");
  }
  auto added = std::make_unique<kj_expression>(kj_expression{
      0, text.score, text.mask, text.epilogue, text.arguments, {}, {}, newest_expression.load()});
  for (const std::string& declaration : text.tensors)
    added->tensors.push_back(TensorDeclaration::parse(declaration, added->is_epilogue()));
  const Words variables = checked_variables(*added);
  check_text("score", text.score, variables, *added);
  check_text("mask", text.mask, variables, *added);
  check_text("epilogue", text.epilogue, variables, *added);
  added->id = id_of(*added);
  added->code = for_attention ? attention_code(*added) : epilogue_code(*added);
  while (true) {
    if (const kj_expression* known = search(added->older, added->id)) {
      if (known->code != added->code) refuse("another expression has the same hash; add a space to either");
      return *known;
    }
    if (newest_expression.compare_exchange_strong(added->older, added.get())) return *added.release();
  }
}

const kj_expression& read_expression(const JsonNode& root) {
  root.require_format(kExpressionFormat);
  root.allow_keys("a key of an expression",
                  {"format", "score_mod", "mask_mod", "epilogue", "arguments", "tensors", "note"},
                  {"score", "mask"});
  const auto string_or_empty = [](const std::optional<JsonNode>& given) {
    return given ? given->string() : "";
  };
  const auto strings = [&](std::string_view key) {
    std::vector<std::string> all;
    if (const std::optional<JsonNode> list = root.find(key)) {
      for (const JsonNode& element : list->elements()) all.push_back(element.string());
    }
    return all;
  };
  const ExpressionText text{string_or_empty(root.find("score", "score_mod")),
                            string_or_empty(root.find("mask", "mask_mod")),
                            string_or_empty(root.find("epilogue")), strings("arguments"), strings("tensors")};
  try {
    return add_expression(text);
  } catch (const Error& error) {
    root.refuse(error.what());
  }
}

void require_kind(const kj_expression& expression, bool epilogue) {
  if (expression.is_epilogue() == epilogue) return;
  refuse("{}", epilogue
                   ? "epilogue: this expression is a score_mod or a mask_mod, which only attention takes"
                   : "expression: this one is an epilogue, and attention takes a score_mod or a mask_mod");
}

const kj_expression& find_expression(int32_t id) { return known_expression(id, /*epilogue=*/false); }
const kj_expression& find_epilogue(int32_t id) { return known_expression(id, /*epilogue=*/true); }

}  // namespace kjit
