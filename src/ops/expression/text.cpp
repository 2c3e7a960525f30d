#include "ops/expression/text.h"

#include <algorithm>
#include <cctype>
#include <cmath>
#include <cstdlib>
#include <span>

#include "core/error.h"

namespace kjit {
namespace {

// Each is a view of the expression's text.
using Token = std::string_view;
using Tokens = std::span<const Token>;

constexpr int kMaxNesting = 256;

bool is_any(Token token, std::initializer_list<Token> others) {
  return std::ranges::find(others, token) != others.end();
}
bool is_in(Token token, const Words& words) { return std::ranges::find(words, token) != words.end(); }
bool is_word_character(char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_'; }
bool starts_number(std::string_view text) {
  const size_t first = text.size() > 1 && text[0] == '.' ? 1 : 0;
  return std::isdigit(static_cast<unsigned char>(text[first])) != 0;
}

bool is_comment(Token token) { return token.starts_with("//") || token.starts_with("/*"); }
bool is_relation(Token token) { return is_any(token, {"<", "<=", ">", ">="}); }
bool is_comparison(Token token) { return is_relation(token) || is_any(token, {"==", "!="}); }
bool is_bitwise(Token token) { return is_any(token, {"&", "|", "^"}); }
bool is_arithmetic(Token token) { return is_any(token, {"+", "-", "*", "/", "%", "<<", ">>"}); }
bool is_word_operator(Token token) { return is_any(token, {"and", "or", "not", "if", "else", "return"}); }
bool opens(Token token) { return is_any(token, {"(", "[", "{"}); }
bool closes(Token token) { return is_any(token, {")", "]", "}"}); }
bool is_operand(Token token) {
  return (is_word_character(token[0]) || starts_number(token)) && !is_word_operator(token);
}
bool ends_operand(Token token) { return is_operand(token) || closes(token); }

size_t token_length(std::string_view text) {
  const auto through = [&](std::string_view end, size_t from) {
    const size_t found = text.find(end, from);
    return found == std::string_view::npos ? text.size() : found + end.size();
  };
  if (text.starts_with("//")) return std::min(text.find('\n'), text.size());
  if (text.starts_with("/*")) return through("*/", 2);
  size_t length = 1;
  if (text[0] == '"' || text[0] == '\'') {
    while (length < text.size() && text[length] != text[0]) length += text[length] == '\\' ? 2 : 1;
    return std::min(length + 1, text.size());
  }
  if (const bool number = starts_number(text); number || is_word_character(text[0])) {
    const auto continues_number = [&](char c) {
      return c == '.' || c == '\'' ||
             ((c == '+' || c == '-') && is_any(text.substr(length - 1, 1), {"e", "E"}));
    };
    while (length < text.size() &&
           (is_word_character(text[length]) || (number && continues_number(text[length]))))
      ++length;
    return length;
  }
  return is_any(text.substr(0, 2), {"<=", ">=", "==", "!=", "&&", "||", "<<", ">>", "**", "->", "::",
                                    "/=", "%=", "%>", "<%", "+=", "-=", "*=", "&=", "|=", "^="})
             ? 2
             : 1;
}

std::vector<Token> tokenize(std::string_view text) {
  std::vector<Token> tokens;
  while (!text.empty()) {
    const bool space = std::isspace(static_cast<unsigned char>(text[0])) != 0;
    const size_t length = space ? 1 : token_length(text);
    if (!space) tokens.push_back(text.substr(0, length));
    text.remove_prefix(length);
  }
  return tokens;
}

std::string_view text_from(Token first, Token last) { return {first.begin(), last.end()}; }
std::string_view text_of(Tokens tokens) { return text_from(tokens.front(), tokens.back()); }

// NaN for what is not a number.
double value_of(Token token) {
  const std::string text(token);
  char* end = nullptr;
  const double value = std::strtod(text.c_str(), &end);
  return starts_number(token) && is_any(end, {"", "f", "F", "u", "U", "l", "L"}) ? value : NAN;
}

// Whether what follows a // could go on from it as the divisor. Words do not: they stand side by side, or are
// unknown, or have punctuation.
bool reads_as_code(std::string_view comment, const Words& variables) {
  const std::string_view rest = comment.substr(2);
  const size_t end = std::min(rest.find("//"), rest.find('#'));
  const bool divides_again = end != std::string_view::npos && rest[end] == '/';
  bool after_operand = false;
  bool compares = false;
  bool all_known = true;
  const std::vector<Token> tokens = tokenize(rest.substr(0, end));
  for (const Token token : tokens) {
    if (is_operand(token)) {
      if (after_operand) return false;
      all_known =
          all_known && (is_in(token, variables) || !std::isnan(value_of(token)) ||
                        is_any(token, {"abs", "min", "max", "exp", "log", "sqrt", "tanh", "int", "float"}));
    } else if (after_operand ? !is_comparison(token) && !is_bitwise(token) && !is_arithmetic(token) &&
                                   !is_word_operator(token) &&
                                   !is_any(token, {"(", ")", ",", "&&", "||", "!", "~", "?", ":", "**"})
                             : !is_any(token, {"(", "-", "!", "~", "not"})) {
      return false;
    }
    compares = compares || is_comparison(token);
    after_operand = ends_operand(token);
  }
  return after_operand && (all_known || (divides_again && compares));
}

void check_tokens(Tokens tokens, const Words& variables) {
  for (size_t i = 0; i < tokens.size(); ++i) {
    const Token token = tokens[i];
    const bool follows_operand = i > 0 && ends_operand(tokens[i - 1]) &&
                                 text_from(tokens[i - 1], token).find('\n') == std::string_view::npos;
    if (token.starts_with("//") && follows_operand && reads_as_code(token, variables)) {
      refuse(
          "{} is a comment in C++. To divide without a fraction, write / with ints on both sides, as in "
          "int(a) / int(b); "
          "to keep it a comment, write /* */",
          quote(token));
    }
    if (token == "#" && follows_operand) refuse("# does not start a comment in C++; write //");
    if (token == "**" && follows_operand && i + 1 < tokens.size() && !closes(tokens[i + 1]) &&
        (is_in(tokens[i - 1], variables) || closes(tokens[i - 1]) || starts_number(tokens[i - 1]))) {
      refuse("C++ has no **; write x * x, or exp(y * log(x))");
    }
    if (token == "if" && follows_operand && !is_any(tokens[i - 1], {"}", ")"}))
      refuse("C++ has no `a if condition else b`; write condition ? a : b");
    if (is_any(token, {"True", "False"}) && !is_in(token, variables))
      refuse("C++ spells {} as {}", token, lowercase(token));
    if (token[0] == '\'' && token.size() > 3 && token[1] != '\\')
      refuse("C++ reads {} as an int, not as a float's name; to mask a key, use mask_mod", token);
  }
}

// Checks precedence and chaining, which differ between the languages, one pair of brackets at a time.
class Levels {
 public:
  explicit Levels(const Words& variables) : variables_(variables) {}

  // Takes tokens up to the bracket that closes this level. Gives whether they come to a truth value.
  bool check(Tokens& rest, int depth) {
    if (depth > kMaxNesting) refuse("its brackets nest deeper than {}", kMaxNesting);
    std::vector<Term> terms(1);
    bool logical = false;
    const Token* first = rest.data();
    const auto end_clause = [&](const Token* end) {
      if (first != end) check_clause({first, end}, terms);
      logical = logical || std::ranges::all_of(terms, &Term::is_truth);
      terms.assign(1, {});
    };
    while (!rest.empty() && !closes(rest.front())) {
      const Token token = rest.front();
      Term& term = terms.back();
      const bool leads = !term.started;
      term.started = true;
      if (is_any(token, {",", ";", "?", ":", "=", "&&", "||", "and", "or", "return"})) {
        end_clause(rest.data());
        first = rest.data() + 1;
      } else if (is_bitwise(token) && !leads) {
        term.joined_by = token;
        terms.emplace_back();
      } else if (leads && is_any(token, {"~", "!", "not"})) {
        term.prefix = token;
      } else if (is_comparison(token)) {
        term.comparisons.push_back(token);
      } else if (is_arithmetic(token)) {
        term.has_arithmetic = true;
      }
      rest = rest.subspan(1 + template_arguments(rest));
      if (!opens(token)) continue;
      terms.back().has_truth = check(rest, depth + 1);
      rest = rest.subspan(rest.empty() ? 0 : 1);
    }
    end_clause(rest.data());
    return logical;
  }

 private:
  // What lies between two of & | ^.
  struct Term {
    bool started = false;
    Token prefix;
    Token joined_by;  // to the next
    std::vector<Token> comparisons;
    bool has_arithmetic = false;
    bool has_truth = false;  // in brackets

    [[nodiscard]] bool is_truth() const {
      return !comparisons.empty() || is_any(prefix, {"!", "not"}) || (has_truth && !has_arithmetic);
    }
    [[nodiscard]] bool inverts_truth() const { return prefix == "~" && has_truth && !has_arithmetic; }
  };

  // The tokens of the <int> in static_cast<int>(x) that follow the first of `rest`, or 0.
  [[nodiscard]] size_t template_arguments(Tokens rest) const {
    if (rest.size() < 4 || rest[1] != "<" || !is_identifier(rest[0]) || is_in(rest[0], variables_)) return 0;
    size_t end = 2;
    while (end + 1 < rest.size() && (is_operand(rest[end]) || is_any(rest[end], {"::", ",", "*", "&"})))
      ++end;
    return end + 1 < rest.size() && rest[end] == ">" && is_any(rest[end + 1], {"(", "{", "::"}) ? end : 0;
  }

  static void check_clause(Tokens clause, const std::vector<Term>& terms) {
    const std::string text = quote(text_of(clause));
    for (const Term& term : terms) {
      if (is_chained(term.comparisons, clause))
        refuse("C++ does not chain comparisons, as in {}; write a <= b && b < c", text);
    }
    if (const Term& head = terms.front();
        head.prefix == "not" && (terms.size() > 1 || !head.comparisons.empty() || head.has_arithmetic)) {
      refuse("in C++, the `not` of {} applies to its first operand alone; write !( ) round the whole", text);
    }
    const auto compares = [](const Term& term) { return !term.comparisons.empty(); };
    if (std::ranges::any_of(terms, compares) && !std::ranges::all_of(terms, &Term::is_truth))
      refuse("in C++, the comparison in {} comes before & | and ^; add brackets, as in (key & 1) == 0", text);

    // ~true is -2, which is true. Only an & with a plain truth value cuts it back to its last bit.
    const bool only_and =
        std::all_of(terms.begin(), terms.end() - 1, [](const Term& t) { return t.joined_by == "&"; });
    const auto inverted = std::ranges::count_if(terms, &Term::inverts_truth);
    if (inverted > 0 && (!only_and || inverted == std::ssize(terms)))
      refuse("in C++, the ~ of {} flips every bit of a truth value, which leaves it true; write !", text);
  }

  // a < b == c < d, and a < b == true, compare two truth values, as C++ means them to.
  static bool is_chained(const std::vector<Token>& comparisons, Tokens clause) {
    if (comparisons.size() < 2) return false;
    if (comparisons.size() == 3)
      return !is_relation(comparisons[0]) || is_relation(comparisons[1]) || !is_relation(comparisons[2]);
    return comparisons.size() > 3 || is_relation(comparisons[1]) || !is_any(clause.back(), {"true", "false"});
  }

  const Words& variables_;
};

std::vector<Token> without_comments(std::vector<Token> tokens) {
  std::erase_if(tokens, is_comment);
  return tokens;
}

}  // namespace

void refuse_python_spellings(std::string_view text, const Words& variables) {
  const std::vector<Token> all = tokenize(text);
  check_tokens(all, variables);
  const std::vector<Token> code = without_comments(all);
  Tokens rest = code;
  Levels(variables).check(rest, 0);
}

void check_subscripts(std::string_view text, std::string_view tensor, int rank) {
  const std::vector<Token> tokens = without_comments(tokenize(text));
  for (size_t start = 0; start < tokens.size(); ++start) {
    if (tokens[start] != tensor) continue;
    int subscripts = 0;
    int depth = 0;
    size_t end = start + 1;
    for (; end < tokens.size() && (depth > 0 || tokens[end] == "["); ++end) {
      if (depth == 1 && tokens[end] == ",") refuse("C++ has no {0}[a, b]; write {0}[a][b]", tensor);
      if (depth == 0) ++subscripts;
      depth += opens(tokens[end]) ? 1 : closes(tokens[end]) ? -1 : 0;
    }
    if (subscripts == rank) continue;
    refuse("{} has {} subscripts, and {} is declared with {}",
           quote(text_from(tokens[start], tokens[end - 1])), subscripts, tensor, rank);
  }
}

std::string with_safe_division(std::string_view text) {
  const std::vector<Token> tokens = without_comments(tokenize(text));
  std::string safe;
  const auto* copied = text.begin();
  for (size_t i = 1; i + 1 < tokens.size(); ++i) {
    const Token token = tokens[i];
    if (!is_any(token, {"/", "%"}) || tokens[i - 1] == "operator" || value_of(tokens[i + 1]) > 0) continue;
    safe += format("{}{} kj_safe ", std::string_view(copied, token.begin()), token);
    copied = token.begin();
  }
  return safe.append(copied, text.data() + text.size());
}

std::string with_float_literals(std::string_view text) {
  std::string single;
  const auto* copied = text.begin();
  for (const Token token : tokenize(text)) {
    const bool is_double = starts_number(token) && token.find_first_of(".eE") != Token::npos &&
                           token.find_first_not_of("0123456789.eE+-'") == Token::npos;
    if (!is_double) continue;
    single += format("{}f", std::string_view(copied, token.end()));
    copied = token.end();
  }
  return single.append(copied, text.data() + text.size());
}

}  // namespace kjit
