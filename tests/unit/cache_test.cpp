#include <sys/stat.h>

#include <filesystem>
#include <thread>

#include "cache/location.h"
#include "core/hash.h"
#include "ops/expression/expression.h"
#include "support/support.h"

namespace kjit::test {
namespace {

Source numbered_source(int number) {
  return {.arch = "sm_90", .name = "kernel", .spec = "spec", .key = digest(std::to_string(number))};
}

std::string found(const Cache& cache, const Source& source, const std::string& compiler) {
  const auto hit = cache.find(source, compiler, [](const Binary&) { return true; });
  return hit ? hit->binary.code : "miss";
}

TEST_CASE("the key follows every template, option and arch, and nothing else") {
  const auto key = [](std::string_view included, const char* arch, int64_t constant,
                      std::string_view unused = "") {
    const std::array<EmbeddedFile, 4> templates{
        {{"device/cuda.h", ""}, {"a.h", "#include \"b.h\"\n"}, {"b.h", included}, {"c.h", unused}}};
    Target target = parse_target(arch);
    target.gpu = unused;
    return specialize({"kernel", {"a.h"}, "K", {{"kSize", constant}}}, target, templates).key;
  };
  const std::string original = key("int b;", "sm_90", 1);
  CHECK(key("int b;", "sm_90", 1, "other") == original);
  CHECK(key("int c;", "sm_90", 1) != original);
  CHECK(key("int b;", "sm_89", 1) != original);
  CHECK(key("int b;", "sm_90", 2) != original);
}

TEST_CASE("every cut and every flipped bit of an entry is noticed") {
  const std::string bytes =
      encode_entry({"key", "name", "sm_90", "spec", "identity", {"code", "NVRTC", 13000}});
  CHECK(decode_entry(bytes).binary.oldest_driver == 13000);
  int accepted = 0;
  for (size_t at = 0; at < bytes.size(); ++at) {
    accepted += error_of([&] { decode_entry(bytes.substr(0, at)); }) == "no error" ? 1 : 0;
    for (int bit = 0; bit < 8; ++bit) {
      std::string flipped = bytes;
      flipped[at] = static_cast<char>(flipped[at] ^ 1 << bit);
      accepted += error_of([&] { decode_entry(flipped); }) == "no error" ? 1 : 0;
    }
  }
  CHECK(accepted == 0);
}

TEST_CASE("another compiler's entry serves from a layer, or when none is installed") {
  const TemporaryDirectory directory;
  const Source source = numbered_source(0);
  Cache writable({directory.path()}, {});
  writable.store(source, digest("old"), {"old code"});
  CHECK(found(writable, source, digest("new")) == "miss");
  CHECK(found(writable, source, "") == "old code");
  const Cache layered({"none", {directory.path()}}, {});
  CHECK(found(layered, source, digest("new")) == "old code");
  writable.store(source, digest("new"), {"new code"});
  CHECK(found(layered, source, digest("new")) == "new code");

  Source other = source;
  other.spec = "another spec with the same key";
  CHECK(found(layered, other, digest("new")) == "miss");
}

TEST_CASE("the cap evicts the least recently used") {
  const TemporaryDirectory directory;
  Cache cache({directory.path(), {}, 100 << 10}, {});
  const std::string compiler = digest("");
  const Binary binary{std::string(10'000, 'x')};
  for (int number = 0; number < 30; ++number) {
    cache.store(numbered_source(number), compiler, binary);
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
    CHECK(found(cache, numbered_source(0), compiler) == binary.code);
  }
  CHECK(found(cache, numbered_source(1), compiler) == "miss");
  CHECK(found(cache, numbered_source(29), compiler) == binary.code);
  CHECK(CacheDirectory(directory.path()).scan().size() <= 10);
}

TEST_CASE("under a world-writable directory the cache is a private one, and such a layer is ignored") {
  const TemporaryDirectory directory;
  Cache({directory.path()}, {}).store(numbered_source(0), digest(""), {"planted"});
  REQUIRE(chmod(directory.path().c_str(), 01777) == 0);
  Cache cache({directory.path(), {directory.path()}}, {});
  CHECK(found(cache, numbered_source(0), digest("")) == "miss");
  const std::string own = cache.require_writable().path();
  CHECK(parent_of(own) == directory.path());
  CHECK(std::filesystem::status(own).permissions() == std::filesystem::perms::owner_all);
  REQUIRE(chmod(own.c_str(), 0777) == 0);
  CHECK_REFUSES(choose_cache_directory(directory.path()),
                "is not a directory that only this user can write to");
}

TEST_CASE("a lock is waited for only so long") {
  const TemporaryDirectory directory;
  const FileLock holder(directory / "lock", 1, {});
  CHECK(FileLock(directory / "lock", 1, std::chrono::milliseconds(20)).timed_out());
  CHECK_FALSE(FileLock(directory / "lock", 2, {}).timed_out());
}

// These files are never made again: they stand for what users have stored.
TEST_CASE("files of format 1 open whole") {
  const std::string stored = KERNJIT_TEST_FIXTURES "/format-1/";
  const Entry entry = decode_entry(read_file(stored + "entry.kjit", kMaxEntryBytes));
  CHECK(entry.name == "rms_norm_persistent_bf16_4096");
  CHECK(entry.binary.compiler == "NVRTC 13.0");
  CHECK(read_table(JsonNode::read(stored + "table.json"), all_ops()).rules.size() == 18);
  CHECK(read_expression(JsonNode::read(stored + "expression.json")).id == 985349659);
  CHECK(read_workloads({stored + "workload.json"}, all_ops()).size() == 8);
}

}  // namespace
}  // namespace kjit::test
