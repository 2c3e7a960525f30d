// What an expression's text may and may not say.
#include "ops/expression/expression.h"

#include <kernjit/kernjit.hpp>

#include "ops/expression/text.h"
#include "support/support.h"

namespace kjit::test {
namespace {

std::string refusal_of(std::string_view mask) {
  return error_of([&] { add_expression({"", std::string(mask), "", {"block"}}); });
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
           {"key < float('inf')", "use mask_mod"},
       }) {
    const std::string_view text = mask;  // INFO is a lambda, in which clang 14 cannot name a binding
    INFO(text);
    CHECK(refusal_of(mask).starts_with("mask: "));
    CHECK_CONTAINS(refusal_of(mask), correction);
  }
  CHECK_REFUSES(add_expression({"score * (key // 4)", "", "", {}}), "score: \"// 4)\" is a comment in C++");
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

TEST_CASE("a tensor's declaration and its subscripts are checked") {
  const auto refusal = [](std::string_view mask, const std::vector<std::string>& tensors) {
    return error_of([&] { add_expression({"", std::string(mask), "", {"block"}, tensors}); });
  };
  for (const char* declaration : {"", "doc[]", "i32 doc", "i32 doc[4]", "i32 doc[][][][]", "i32 doc[] x"})
    CHECK_CONTAINS(refusal("true", {declaration}), "is not a dtype, a name and [] for each of 1 to 3 axes");
  CHECK_CONTAINS(refusal("true", {"i8 doc[]"}), "the dtype is not f32, f16, bf16, i32, bool or i64");
  CHECK_CONTAINS(refusal("true", {"i32 block[]"}), "tensors: the name \"block\" is taken");
  CHECK_CONTAINS(refusal("true", {"i32 a;b[]"}), "is not a name");
  CHECK_CONTAINS(refusal("true", std::vector<std::string>(5, "i32 a[]")),
                 "there are 5, above the limit of 4");
  CHECK_CONTAINS(refusal("doc[batch, key] == 1", {"i32 doc[][]"}), "write doc[a][b]");
  CHECK(refusal("doc[key] == 1", {"i32 doc[][]"}) ==
        "mask: \"doc[key]\" has 1 subscripts, and doc is declared with 2");
  CHECK(refusal("doc[min(doc[0][0], 1)][key] == 1", {"i32 doc[][]"}) == "no error");
}

TEST_CASE("an id follows from the tensors' declarations, however they are spelled") {
  const auto id_with = [](const char* tensor) {
    return add_expression({"", "doc[key]", "", {}, {tensor}}).id;
  };
  CHECK(id_with("i32 doc[]") == id_with(" torch.int32  doc [ ]"));
  CHECK(id_with("i32 doc[]") != id_with("bool doc[]"));
}

TEST_CASE("C++ passes an expression's tensors in their order") {
  const kernjit::Runtime runtime;
  const kernjit::Queue queue{{KJ_BACKEND_HOST, 0}};
  const kernjit::Tensor q(nullptr, KJ_F32, {1, 1, 4, 8});
  const kernjit::Tensor doc(nullptr, KJ_I32, {4});
  const kernjit::Tensor bias(nullptr, KJ_F32, {1, 4});
  kernjit::AttentionOptions options{
      .expression =
          kernjit::make_expression({.score = "bias[head][doc[key]]", .tensors = "i32 doc[], f32 bias[][]"})};
  const auto refusal = [&](const decltype(options.expression_tensors)& tensors) -> std::string {
    options.expression_tensors = tensors;
    try {
      std::ignore = runtime.attention_workspace_size(queue, q, q, q, q, options);
    } catch (const kernjit::Error& error) {
      return error.what();
    }
    return "no error";
  };
  CHECK(refusal({doc, bias}) == "no error");
  CHECK_CONTAINS(refusal({doc}), "entry 1, \"bias\", is null");
  CHECK_CONTAINS(refusal({doc, bias, doc}), "entry 2 is set, and the expression declares 2");
  CHECK_CONTAINS(refusal({bias, doc}),
                 "\"doc\" has dtype f32 and shape [1, 4], and the expression declares \"i32 doc[]\"");
  CHECK_CONTAINS(refusal({kernjit::Tensor(nullptr, KJ_I32, {0}), bias}), "\"doc\" has shape [0]");
  CHECK_CONTAINS(refusal({kernjit::Tensor(nullptr, KJ_I32, {3}, {1 << 29}), bias}), "spans more than 2^30");
}

TEST_CASE("only a division that may be by zero is rewritten") {
  CHECK(with_safe_division("key / 2 % 0.5f /* a / b */ // c % d") == "key / 2 % 0.5f /* a / b */ // c % d");
  CHECK(with_safe_division("key/0 + a % (b\n/ c)") == "key/ kj_safe /0 + a % kj_safe % (b\n/ kj_safe / c)");
}

TEST_CASE("an epilogue's numbers are floats") {
  CHECK(with_float_literals("0.5*value + 1e-3 - 2. + .5f + 3 + 0xE + x1e5 // 0.5") ==
        "0.5f*value + 1e-3f - 2.f + .5f + 3 + 0xE + x1e5 // 0.5");
}

TEST_CASE("an epilogue is no expression of attention's, and has its own names") {
  const int32_t id = add_expression({.epilogue = "value * score", .arguments = {"score"}}).id;
  CHECK(find_epilogue(id).epilogue == "value * score");
  CHECK_REFUSES(find_expression(id), "this one is an epilogue");
  CHECK_REFUSES(find_epilogue(add_expression({.score = "score"}).id), "only attention takes");
  CHECK_REFUSES(add_expression({.score = "score", .epilogue = "value"}), "does not combine");
  CHECK_REFUSES(add_expression({.epilogue = "value", .arguments = {"value"}}), "is taken");
  CHECK_REFUSES(add_expression({.epilogue = "value ** 2"}), "epilogue: C++ has no **");
  CHECK_REFUSES(add_expression({.epilogue = "gate[0]", .tensors = {"f16 gate[]"}}), "broadcast, not indexed");
  CHECK_REFUSES(add_expression({.epilogue = "gate[0]", .tensors = {"f16 gate"}}), "has 1 subscripts");
  CHECK_REFUSES(add_expression({.epilogue = "n", .tensors = {"i32 n"}}), "the dtype is not");
}

}  // namespace
}  // namespace kjit::test
