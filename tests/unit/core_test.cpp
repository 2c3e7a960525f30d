#include <cmath>
#include <random>
#include <set>

#include "core/overlap.h"
#include "core/tensor.h"
#include "device/divisor.h"
#include "support/support.h"

namespace kjit::test {
namespace {

TEST_CASE("dtypes are known by the names that frameworks give them") {
  for (const char* name : {"bf16", "BF16", "bfloat16", "torch.bfloat16"}) CHECK(parse_dtype(name) == KJ_BF16);
  CHECK(parse_dtype("torch.float8_e4m3fnuz") == KJ_E4M3FNUZ);
  for (const char* name : {"", "torch.", "f64", "fp8"}) CHECK(parse_dtype(name) == std::nullopt);
}

TEST_CASE("a reciprocal divides every index below 2^31 exactly") {
  constexpr uint64_t kLast = INT32_MAX;
  std::mt19937 random(1);
  std::vector<uint32_t> divisors;
  for (int bit = 0; bit <= 31; ++bit) {
    const uint32_t power = 1U << bit;
    divisors.insert(divisors.end(), {std::max(power - 1, 1U), power, power + 1});
    for (int i = 0; i < 50; ++i) divisors.push_back(power + random() % power);
  }
  for (const uint32_t divisor : divisors) {
    const auto [multiplier, shift] = kj::reciprocal32(divisor);
    // The error grows with the index, and shows first just below a multiple.
    const uint64_t multiple = std::max<uint64_t>(kLast / divisor * divisor, 1);
    for (const uint64_t index : {uint64_t{0}, multiple - 1, multiple, kLast})
      if (index * multiplier >> shift != index / divisor) FAIL(index, " / ", divisor);
  }
  CHECK(kj::reciprocal32(0).multiplier == 0);
}

TEST_CASE("the reference rounds to nearest even") {
  CHECK(rounded(KJ_BF16, 1 + 0x1p-8) == 1);
  CHECK(rounded(KJ_BF16, 1 + 0x3p-8) == 1 + 0x1p-6);
  CHECK(rounded(KJ_F16, 65519) == 65504);
  CHECK(rounded(KJ_F16, 65520) == HUGE_VAL);
  CHECK(rounded(KJ_F16, 0x3p-25) == 0x1p-23);
  CHECK(rounded(KJ_F32, 0.1) == static_cast<double>(0.1F));
  const auto byte = [](kj_dtype dtype, uint8_t bits) { return read_element(dtype, &bits); };
  CHECK(byte(KJ_E4M3FN, 0x7E) == 448);
  CHECK(byte(KJ_E4M3FN, 0x01) == 0x1p-9);
  CHECK(byte(KJ_E4M3FNUZ, 0x7F) == 240);
  CHECK(std::isnan(byte(KJ_E4M3FNUZ, 0x80)));
}

TEST_CASE("e5m2 is the high byte of an f16, and saturates") {
  for (int bits = 0; bits < 256; ++bits) {
    const auto half = static_cast<uint16_t>(bits << 8);
    const double value = read_element(KJ_E5M2, &bits);
    CHECK(format("{}", value) == format("{}", read_element(KJ_F16, &half)));
    if (std::isfinite(value)) CHECK(rounded(KJ_E5M2, value) == value);
  }
  CHECK(rounded(KJ_E5M2, 1.125) == 1);
  CHECK(rounded(KJ_E5M2, 1.375) == 1.5);
  CHECK(rounded(KJ_E5M2, -1e9) == -57344);
  CHECK(std::isnan(rounded(KJ_E5M2, std::nan(""))));
}

TEST_CASE("integers keep their sign and their range") {
  CHECK(rounded(KJ_I64, -0x1p40) == -0x1p40);
  CHECK(rounded(KJ_I32, -7.9) == -7);
  CHECK(rounded(KJ_I8, -200) == -127);
  CHECK(rounded(KJ_U8, 200) == 200);
  CHECK(rounded(KJ_U8, 300) == 255);
  CHECK(rounded(KJ_U8, -1) == 0);
  CHECK(parse_dtype("torch.int64") == KJ_I64);
  CHECK(DtypeSet{KJ_U8, KJ_F32, KJ_E5M2}.describe(framework_name) == "float32, uint8 or float8_e5m2");
}

TEST_CASE("two views overlap exactly when they share a byte") {
  std::mt19937 random(5);
  const auto any_view = [&] {
    const kj_dtype dtype = random() % 2 == 0 ? KJ_F32 : KJ_F16;
    const auto below = [&](int limit) { return static_cast<int64_t>(random() % limit); };
    return kj_tensor{std::bit_cast<void*>(4096 + 4 * below(40)),
                     dtype,
                     3,
                     {1 + below(4), 1 + below(3), 1 + below(5)},
                     {below(60) - 20, below(20), 1}};
  };
  const auto bytes_of = [](const kj_tensor& view) {
    std::set<int64_t> bytes;
    for_each_offset(view, [&](int64_t offset) {
      for (int64_t i = 0; i < dtype_size(view.dtype); ++i) {
        bytes.insert(static_cast<int64_t>(address_of(view)) + offset * dtype_size(view.dtype) + i);
      }
    });
    return bytes;
  };
  int wrong = 0;
  for (int round = 0; round < 3000; ++round) {
    const kj_tensor a = any_view();
    const kj_tensor b = any_view();
    const std::set<int64_t> of_a = bytes_of(a);
    const std::set<int64_t> of_b = bytes_of(b);
    wrong += may_overlap(a, b) !=
                     std::any_of(of_a.begin(), of_a.end(), [&](int64_t byte) { return of_b.contains(byte); })
                 ? 1
                 : 0;
    wrong += !may_overlap_itself(a) && std::ssize(of_a) != element_count(a) * dtype_size(a.dtype) ? 1 : 0;
  }
  CHECK(wrong == 0);
}

TEST_CASE("targets are read as vendors' tools print them") {
  CHECK(parse_target("sm_90a").arch == "sm_90");
  CHECK(parse_target("gfx942:sramecc+:xnack-").arch == "gfx942");
  CHECK(parse_target("gfx90a").wave_size == 64);
  CHECK(parse_target("gfx1201").wave_size == 32);
  CHECK(parse_target("sm_100").has_clusters());
  CHECK_FALSE(parse_target("sm_89").has_clusters());
  for (const char* name : {"sm_70", "gfx803", "gfx942:fast", "sm_90 --evil", ""}) {
    CHECK_REFUSES(parse_target(name), "is not a target");
  }
}

TEST_CASE("JSON is read as people save it") {
  const JsonNode root = JsonNode::parse(
      "\xEF\xBB\xBF{\r\n // a comment\r\n \"a\": [1, /* two */ 2.0,],\r\n \"b\": Infinity, \"c\": \"//,]\",}",
      "f.json");
  CHECK(root.at("a").elements().at(1).integer(0, 9) == 2);
  CHECK(root.at("b").is_null());
  CHECK(root.at("c").string() == "//,]");
  CHECK_REFUSES(root.at("a").elements()[0].string(), "f.json: a[0]: expected a string, found 1");
}

TEST_CASE("JSON that is ambiguous or past a limit is refused") {
  CHECK_REFUSES(JsonNode::parse("{\"a\": 1,\n\"a\": 2}", "f"), "f: line 2: the key \"a\" is given twice");
  CHECK_REFUSES(JsonNode::parse(std::string(1'000'000, '['), "f"), "nested more than 64 levels");
  CHECK_REFUSES(JsonNode::parse(std::string(kMaxJsonBytes + 1, ' '), "f"),
                "larger than the limit of 16.0 MiB");
  CHECK_REFUSES(JsonNode::parse("{\"a\" 1}", "f"), "line 1, column");
  CHECK_REFUSES(JsonNode::read("/no/such/file"), "cannot read /no/such/file");
}

}  // namespace
}  // namespace kjit::test
