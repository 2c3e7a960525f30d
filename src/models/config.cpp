#include "models/config.h"

namespace kjit::model {
namespace {

Words head_keys() {
  return {"num_attention_heads",    "num_heads", "n_head", "n_heads", "encoder_attention_heads",
          "decoder_attention_heads"};
}

}  // namespace

std::optional<JsonNode> first_of(const Config& config, const Words& keys) {
  std::optional<JsonNode> first;
  for (const std::string_view key : keys) {
    const std::optional<JsonNode> value = config.find(key);
    if (!value || value->is_null()) continue;
    if (!first) first = value;
    if (value->equals(*first)) config.mark_read(key);
  }
  return first;
}

std::optional<int64_t> dimension(const Config& config, const Words& keys) {
  const std::optional<JsonNode> value = first_of(config, keys);
  if (!value) return std::nullopt;
  return value->integer(1, kLargestDimension);
}

std::optional<int64_t> dimension_if_any(const Config& config, const Words& keys) {
  const std::optional<JsonNode> value = first_of(config, keys);
  return value && !value->is_nothing() ? dimension(config, keys) : std::nullopt;
}

int64_t required_dimension(const Config& config, std::string_view what, const Words& keys) {
  const std::optional<int64_t> value = dimension(config, keys);
  if (!value) config.refuse(format("cannot tell {}: it has none of {}", what, join(keys)));
  return *value;
}

bool is_on(const Config& config, const Words& keys, bool otherwise) {
  const std::optional<JsonNode> value = first_of(config, keys);
  return value ? value->boolean() : otherwise;
}

int64_t head_count(const Config& config) {
  return required_dimension(config, "the number of heads", head_keys());
}
bool has_heads(const Config& config) { return first_of(config, head_keys()).has_value(); }

int64_t head_dim_of(const Config& config, int64_t model_width) {
  return dimension(config, {"head_dim", "attention_head_dim", "kv_channels", "d_kv"})
      .value_or(model_width / head_count(config));
}

int64_t kv_head_count(const Config& config) {
  const std::optional<int64_t> stated =
      dimension(config, {"num_key_value_heads", "multi_query_group_num", "n_head_kv", "num_kv_heads"});
  // Falcon states a count that only its newer decoder uses.
  const bool is_newer = is_on(config, {"new_decoder_architecture"}, config.find("n_head_kv").has_value());
  return is_on(config, {"multi_query"}, false) && !is_newer ? 1 : stated.value_or(head_count(config));
}

}  // namespace kjit::model
