// The check_indices setting. The double's device memory is the host's.
#include "engine.h"

namespace kjit::test {
namespace {

using kernjit::Tensor;

Tensor list_of(std::vector<int>& values) { return {values.data(), KJ_I32, {std::ssize(values)}}; }

// Two sequences over a pool of 10 pages of 16 keys, or over 100 varlen keys.
struct Serving : Engine {
  explicit Serving(kj_switch check = KJ_SWITCH_ON) {
    settings.check_indices = check;
    restart();
    queue.workspace = fake_address(8);
    queue.workspace_size = size_t{1} << 30;
  }

  // The error's message, or "launched".
  std::string attend() {
    options.q_starts = list_of(q_starts);
    if (!kv_lengths.empty()) options.kv_lengths = list_of(kv_lengths);
    const bool paged = kv_starts.empty();
    if (paged) options.block_table = Tensor(block_table.data(), KJ_I32, {2, 3}, {4, 1});
    if (!paged) options.kv_starts = list_of(kv_starts);
    const Tensor kv = paged ? Tensor(fake_address(3), KJ_F16, {10, 2, 16, 64})
                            : Tensor(fake_address(3), KJ_F16, {100, 2, 64});
    const int before = hip_double().launches;
    const std::string result = outcome([&] {
      (*this)->attention(queue, {fake_address(1), KJ_F16, {6, 2, 64}}, kv, kv,
                         {fake_address(2), KJ_F16, {6, 2, 64}}, options);
    });
    return hip_double().launches > before ? "launched" : result;
  }

  std::vector<int> q_starts{0, 1, 5};
  std::vector<int> kv_starts;
  std::vector<int> kv_lengths{17, 48};
  std::vector<int> block_table{0, 9, -1, -1, 3, 4, 5, -1};  // rows of 3, 4 apart
  kernjit::AttentionOptions options;
};

TEST_CASE("check_indices names the length or the index that is out of range") {
  Serving serving;
  CHECK(serving.attend() == "launched");
  std::string expected;
  SUBCASE("a page past the pool") {
    serving.block_table[6] = 10;
    expected = "block_table[1, 2] is 10, outside the 10 pages of k";
  }
  SUBCASE("a length that reaches an unused entry") {
    serving.kv_lengths[0] = 33;
    expected = "block_table[0, 2] is -1";
  }
  SUBCASE("a length past the table") {
    serving.kv_lengths[1] = 49;
    expected = "kv_lengths[1] is 49, outside the 48 keys that block_table holds for it";
  }
  SUBCASE("a negative length") {
    serving.kv_lengths[0] = -1;
    expected = "kv_lengths[0] is -1";
  }
  SUBCASE("max_keys") {
    serving.options.max_keys = 47;
    expected = "kv_lengths[1] is 48, above max_keys, which is 47";
  }
  SUBCASE("max_queries") {
    serving.options.max_queries = 3;
    expected = "q_starts gives sequence 1 a length of 4, above max_queries, which is 3";
  }
  SUBCASE("starts past the tokens") {
    serving.q_starts[2] = 7;
    expected = "q_starts[2] is 7, outside the 6 tokens of q";
  }
  SUBCASE("starts that fall") {
    serving.q_starts = {0, 4, 2};
    expected = "q_starts[2] is 2, below the 4 before it";
  }
  SUBCASE("packed keys") {
    serving.options = {.max_keys = 50};
    serving.kv_starts = {0, 20, 80};
    CHECK(serving.attend() == "launched");
    serving.kv_lengths[0] = 21;
    CHECK_CONTAINS(serving.attend(), "kv_lengths[0] is 21, outside the 20 keys that k holds for it");
    serving.kv_lengths.clear();
    serving.options.kv_lengths.reset();
    CHECK_CONTAINS(serving.attend(),
                   "kv_starts gives sequence 1 a length of 60, above max_keys, which is 50");
    serving.kv_starts[2] = 101;
    expected = "kv_starts[2] is 101, outside the 100 tokens of k";
  }
  CHECK_CONTAINS(serving.attend(), "status 1: attention: " + expected);
}

TEST_CASE("check_indices passes over pages that no query sees") {
  Serving serving;
  serving.block_table[4] = -1;
  serving.options.window = 29;  // the first query is at 44, and sees keys from 16
  CHECK(serving.attend() == "launched");
  serving.options.window = 30;
  CHECK_CONTAINS(serving.attend(), "block_table[1, 0] is -1");
  serving.q_starts = {0, 1, 1};
  CHECK(serving.attend() == "launched");
}

TEST_CASE("nothing is read back by default, or during a capture") {
  const int before = hip_double().stream_waits;
  for (const kj_switch check : {KJ_SWITCH_DEFAULT, KJ_SWITCH_OFF, KJ_SWITCH_ON}) {
    Serving serving(check);
    serving.block_table[0] = 99;
    if (check == KJ_SWITCH_ON) hip_double().capturing_stream = serving.queue.stream;
    CHECK(serving.attend() == "launched");
    hip_double().capturing_stream = nullptr;
  }
  CHECK(hip_double().stream_waits == before);
}

}  // namespace
}  // namespace kjit::test
