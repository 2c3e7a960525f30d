#include "ops/user/formula.h"

#include <algorithm>
#include <cctype>

#include "core/error.h"

namespace kjit::user {
namespace {

constexpr size_t kMaxFormulaBytes = 256;  // which bounds its nesting, and so the stack

// Wide enough that no operation on two 64-bit numbers overflows.
__extension__ using Wide = __int128;

struct Operation {
  std::string_view name;
  int precedence;  // 0 for a function
  bool divides;
  Wide (*apply)(Wide, Wide);
};

// A name comes before any that it starts with.
constexpr std::array<Operation, 16> kOperations{{
    {"||", 1, false, [](Wide a, Wide b) -> Wide { return a != 0 || b != 0; }},
    {"&&", 2, false, [](Wide a, Wide b) -> Wide { return a != 0 && b != 0; }},
    {"==", 3, false, [](Wide a, Wide b) -> Wide { return a == b; }},
    {"!=", 3, false, [](Wide a, Wide b) -> Wide { return a != b; }},
    {"<=", 4, false, [](Wide a, Wide b) -> Wide { return a <= b; }},
    {">=", 4, false, [](Wide a, Wide b) -> Wide { return a >= b; }},
    {"<", 4, false, [](Wide a, Wide b) -> Wide { return a < b; }},
    {">", 4, false, [](Wide a, Wide b) -> Wide { return a > b; }},
    {"+", 5, false, [](Wide a, Wide b) { return a + b; }},
    {"-", 5, false, [](Wide a, Wide b) { return a - b; }},
    {"*", 6, false, [](Wide a, Wide b) { return a * b; }},
    {"/", 6, true, [](Wide a, Wide b) { return a / b; }},
    {"%", 6, true, [](Wide a, Wide b) { return a % b; }},
    {"ceil_div", 0, true, [](Wide a, Wide b) { return (a + b - 1) / b; }},
    {"min", 0, false, [](Wide a, Wide b) { return std::min(a, b); }},
    {"max", 0, false, [](Wide a, Wide b) { return std::max(a, b); }},
}};

}  // namespace

class Formula::Parser {
 public:
  Parser(Formula& formula, const JsonNode& node, const Words& names)
      : formula_(formula), node_(node), names_(names), rest_(formula.text_) {}

  void parse() {
    operations_from(1);
    if (skip_space(); !rest_.empty()) expected("an operator");
  }

 private:
  void skip_space() { rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size())); }

  bool take(std::string_view token) {
    skip_space();
    const bool there = rest_.starts_with(token);
    if (there) rest_.remove_prefix(token.size());
    return there;
  }

  [[noreturn]] void expected(std::string_view what) const {
    node_.refuse(format("in {}, expected {} {}", quote(formula_.text_), what,
                        rest_.empty() ? "at the end" : "before " + quote(rest_)));
  }

  void operations_from(int precedence) {
    operand();
    while (true) {
      const auto* next = std::ranges::find_if(
          kOperations, [&](const Operation& one) { return one.precedence >= precedence && take(one.name); });
      if (next == kOperations.end()) return;
      operations_from(next->precedence + 1);
      formula_.steps_.push_back({Kind::operation, next - kOperations.begin()});
    }
  }

  void enclosed_until(std::string_view end) {
    operations_from(1);
    if (!take(end)) expected(quote(end));
  }

  void operand() {
    if (take("(")) return enclosed_until(")");
    if (rest_.starts_with('!')) expected("a number or a name, and \"x == 0\" in place of \"!x\",");
    const std::string_view word(rest_.begin(), std::ranges::find_if(rest_, [](unsigned char letter) {
                                  return std::isalnum(letter) == 0 && letter != '_';
                                }));
    if (word.empty()) expected("a number or a name");
    rest_.remove_prefix(word.size());
    if (const std::optional<int64_t> number = parse_integer(word))
      return formula_.steps_.push_back({Kind::number, *number});
    if (const auto* function = std::ranges::find(kOperations, word, &Operation::name);
        function != kOperations.end() && take("(")) {
      enclosed_until(",");
      enclosed_until(")");
      return formula_.steps_.push_back({Kind::operation, function - kOperations.begin()});
    }
    const int64_t place = std::ranges::find(names_, word) - names_.begin();
    if (place == std::ssize(names_)) {
      Words known = names_;
      std::erase(known, "");
      node_.refuse(not_one_of(word, "a name that this formula can use", known));
    }
    formula_.uses_ |= 1U << place;
    formula_.steps_.push_back({Kind::variable, place});
  }

  Formula& formula_;
  const JsonNode& node_;
  const Words& names_;
  std::string_view rest_;
};

Formula::Formula(const JsonNode& node, const Words& names, size_t skipped)
    : text_(node.is_string() ? node.string().substr(skipped) : std::to_string(node.integer(0, INT64_MAX))) {
  if (text_.size() > kMaxFormulaBytes)
    node.refuse(format("this formula is above the limit of {} bytes", kMaxFormulaBytes));
  Parser(*this, node, names).parse();
}

std::string_view Formula::operation_name(const Step& step) { return kOperations[step.value].name; }

[[gnu::hot]] int64_t Formula::evaluate(const Variables& variables) const {
  std::array<int64_t, kMaxFormulaBytes / 2 + 1> stack;
  size_t height = 0;
  for (const auto [kind, value] : steps_) {
    if (kind != Kind::operation) {
      stack[height++] = kind == Kind::number ? value : variables[value];
      continue;
    }
    const int64_t right = stack[--height];
    if (kOperations[value].divides && right == 0) refuse("the formula {} divides by zero", quote(text_));
    const Wide result = kOperations[value].apply(stack[height - 1], right);
    if (result > INT64_MAX || result < INT64_MIN) refuse("the formula {} overflows 64 bits", quote(text_));
    stack[height - 1] = static_cast<int64_t>(result);
  }
  return stack[0];
}

}  // namespace kjit::user
