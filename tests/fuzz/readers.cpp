// The libFuzzer targets, one for each reader. A reader may refuse anything, but only with an Error.
#include "cache/entry.h"
#include "core/error.h"
#include "core/hash.h"
#include "heuristics/table.h"
#include "models/model.h"
#include "ops/registry.h"
#include "ops/user/description.h"

namespace kjit::fuzz {

// No mutation would get past the length and the checksum, so they are put right.
void entry(const std::string& input) {
  std::string bytes = input.substr(0, input.size() - std::min(input.size(), kDigestLength));
  const uint64_t length = bytes.size() + kDigestLength;
  if (bytes.size() >= 16) {
    bytes.replace(8, sizeof length, reinterpret_cast<const char*>(&length), sizeof length);
  }
  decode_entry(input.size() % 8 == 0 ? input : bytes + digest(bytes));
}

void table(const std::string& input) { read_table(JsonNode::parse(input, "table"), all_ops()); }
void workload(const std::string& input) {
  workload_text(read_workload(JsonNode::parse(input, "workload"), all_ops()));
}
void description(const std::string& input) {
  const user::Description read(JsonNode::parse(input, "description"),
                               KERNJIT_TEST_FIXTURES "/format-1/description.json");
  user::Variables variables;
  variables.fill(static_cast<int64_t>(input.size()));
  for (const user::UserVariant& variant : read.user_variants) std::ignore = variant.blocks.back()(variables);
}
void config(const std::string& input) {
  read_model(JsonNode::parse(input, "config"), {.max_tokens = 1 << 30, .image_size = {{65536, 65536}}},
             all_ops());
}

}  // namespace kjit::fuzz

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  try {
    kjit::fuzz::READER({data, size});
  } catch (const kjit::Error& error) {
    if (error.status() == KJ_ERROR_INTERNAL) throw;
  }
  return 0;
}
