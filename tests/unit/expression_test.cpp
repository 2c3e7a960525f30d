// What an expression's text may and may not say.
#include "ops/attention/expression.h"

#include "ops/attention/expression_text.h"
#include "support/support.h"

namespace kjit::test {
namespace {

std::string refusal_of(std::string_view mask) {
  return error_of([&] { attention::add_expression("", mask, {"block"}); });
}

TEST_CASE("Python's spellings are refused with their correction") {
  for (const auto& [mask, correction] : std::initializer_list<std::pair<const char*, const char*>>{
           {"key // 2 == query // 2", "write / with ints"},
           {"key//block == query//block  # same block", "write / with ints"},
           {"key // blok == query // blok", "write / with ints"},
           {"key <= (query + 1) // 2", "write / with ints"},
           {"(key // int(block)) < 3 and query > 1", "write / with ints"},
           {"key < query // (block * 2) // in words", "write / with ints"},
           {"0 <= query - key < 2", "write a <= b && b < c"},
           {"key > 1 && (0 <= key <= query < 9)", "write a <= b && b < c"},
           {"key == query == 0", "write a <= b && b < c"},
           {"key < query > (3)", "write a <= b && b < c"},
           {"not key > query", "write !( )"},
           {"not key % 2", "write !( )"},
           {"key & 1 == 0", "(key & 1) == 0"},
           {"~(key > query)", "write !"},
           {"~(key > query) | (key < 4)", "write !"},
           {"~(key > query) & ~((key < 4) | (key > 9))", "write !"},
           {"key ** 2 < query", "write x * x"},
           {"key < 3 if head == 0 else key < 5", "condition ? a : b"},
           {"key < 3 || True", "spells True as true"},
           {"key <= query  # causal", "write //"},
           {"key < float('inf')", "use the mask"},
       }) {
    const std::string_view text = mask;  // INFO is a lambda, in which clang 14 cannot name a binding
    INFO(text);
    CHECK(refusal_of(mask).starts_with("mask: "));
    CHECK_CONTAINS(refusal_of(mask), correction);
  }
  CHECK_REFUSES(attention::add_expression("score * (key // 4)", "", {}),
                "score: \"// 4)\" is a comment in C++");
  CHECK_CONTAINS(refusal_of(std::string(9999, '(')), "nest deeper than 256");
}

TEST_CASE("C++ that means what it says is taken, comments and all") {
  for (const char* mask : {
           "key <= query // causal",
           "key <= query // the key isn't after the query",
           "key <= query // key before query",
           "key <= query // 0-based",
           "key <= query // i <= j",
           "key <= query // 2 tokens, see https://example.org",
           "key <= query /* key // 2 */ //",
           "// key // 2 == query // 2\nkey <= query",
           "key < block || // block\n key <= query",
           "0 <= query - key && query - key < 2",
           "key < static_cast<int>(block) && min<int, int>(key, 3) < query",
           "key < 4 == query < 4",
           "key < 4 == false",
           "(key <= query) & (query - key < 2) | (key < 4)",
           "key <= query & query - key < 2",
           "(key & 1) == 0 and not (key > query)",
           "(key <= query) & ~(key < 4)",
           "(key & ~(int(block) - 1)) <= query",
           "key >> 2 <= query >> 2 ? key < 9 : key > 1'000",
           "[&] { int sum = 0; for (int i = 0; i < 3; ++i) if (i < key) sum += i; return sum < query; }()",
       }) {
    const std::string_view text = mask;  // INFO is a lambda, in which clang 14 cannot name a binding
    INFO(text);
    CHECK(refusal_of(mask) == "no error");
  }
}

TEST_CASE("only a division that may be by zero is rewritten") {
  CHECK(attention::with_safe_division("key / 2 % 0.5f /* a / b */ // c % d") ==
        "key / 2 % 0.5f /* a / b */ // c % d");
  CHECK(attention::with_safe_division("key/0 + a % (b\n/ c)") ==
        "key/ kj_safe /0 + a % kj_safe % (b\n/ kj_safe / c)");
}

}  // namespace
}  // namespace kjit::test
