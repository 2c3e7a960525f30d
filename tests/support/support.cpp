#define DOCTEST_CONFIG_IMPLEMENT
#include "support/support.h"

namespace kjit::test {
namespace {

constexpr int kSkipped = 77;
kj_device chosen_device{KJ_BACKEND_HOST, 0};

}  // namespace

Device& device() { return find_device(chosen_device); }

Runtime& runtime() {
  static Runtime shared(resolve_settings({}), all_ops());
  return shared;
}

void skip(std::string_view why) {
  std::puts(format("skipped: {}", why).c_str());
  std::exit(kSkipped);
}

Problem problem(std::string_view members) {
  const std::string text = format(R"({{"format": 1, "problems": [{{{}}}]}})", members);
  return read_workload(JsonNode::parse(text, "test"), all_ops()).at(0).smallest;
}

size_t operand(const Op& op, std::string_view name) {
  return position_of(name, "an operand", names_of(op.operands()));
}

Settings settings_with_cache(const std::string& directory) {
  return resolve_settings({.cache_dir = directory.c_str()});
}

}  // namespace kjit::test

int main(int argc, char** argv) {
  using namespace kjit;
  constexpr std::string_view kDeviceFlag = "--device=";
  for (const std::string_view word : std::span(argv, argc)) {
    if (!word.starts_with(kDeviceFlag)) continue;
    try {
      find_device(test::chosen_device = parse_device(word.substr(kDeviceFlag.size())));
    } catch (const Error& error) {
      test::skip(error.what());
    }
  }
  return doctest::Context(argc, argv).run();
}
