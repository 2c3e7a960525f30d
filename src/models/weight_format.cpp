#include "models/weight_format.h"

#include "core/text.h"

namespace kjit::model {
namespace {

std::string text_of(const std::optional<JsonNode>& config, const Words& keys) {
  const std::optional<JsonNode> value = config ? first_of(*config, keys) : std::nullopt;
  return value ? lowercase(value->string()) : "";
}

// -1 is for one group in a row.
std::optional<WeightFormat> int4_format(const JsonNode& config) {
  const std::optional<JsonNode> stated = first_of(config, {"group_size", "q_group_size"});
  const int64_t group = stated ? stated->integer(-1, kLargestDimension) : -1;
  if (dimension(config, {"bits", "w_bit", "num_bits"}).value_or(4) != 4) return std::nullopt;
  if (group == 32 || group == 64) return WeightFormat{{{"form", format("int4_g{}", group)}}};
  if (group == -1 || group % 128 == 0) return WeightFormat{{{"form", "int4_g128"}}};
  return std::nullopt;
}

std::optional<WeightFormat> fp8_format(const std::optional<JsonNode>& block, bool by_channel,
                                       bool is_static) {
  // Merged layers with a scale each have one for each row.
  if (!block) {
    return WeightFormat{{{"weight_dtype", "e4m3fn"},
                         {"weight_scale", by_channel ? Json("channel") : Json{"tensor", "channel"}}},
                        "token",
                        is_static ? "static" : "per_token"};
  }
  for (const JsonNode& side : block->elements()) {
    if (side.integer(1, kLargestDimension) != 128) return std::nullopt;
  }
  return WeightFormat{{{"weight_dtype", "e4m3fn"}, {"weight_scale", "block"}}, "group", "per_group_128"};
}

// compressed-tensors and ModelOpt describe groups of layers.
std::optional<WeightFormat> format_of_groups(const JsonNode& groups) {
  const std::optional<JsonNode> group = first_of(groups, {"group_0"});
  const std::optional<JsonNode> weights = group ? first_of(*group, {"weights"}) : std::nullopt;
  if (!weights) return std::nullopt;
  if (text_of(weights, {"type"}) == "int") return int4_format(*weights);
  if (dimension(*weights, {"num_bits"}) != 8) return std::nullopt;
  const std::optional<JsonNode> activations = first_of(*group, {"input_activations"});
  std::optional<WeightFormat> found =
      fp8_format(first_of(*weights, {"block_structure"}), text_of(weights, {"strategy"}) == "channel",
                 activations && !is_on(*activations, {"dynamic"}, false));
  if (found && !activations) found->x_scale.clear();
  return found;
}

std::optional<WeightFormat> format_of(const JsonNode& config) {
  const std::string method = text_of(config, {"quant_method"});
  if (method == "awq" && text_of(config, {"version"}).starts_with("gemv")) return std::nullopt;
  if (method == "gptq" || method == "awq") return int4_format(config);
  if (method == "mxfp4") return WeightFormat{{{"form", "mxfp4"}}};
  if (method == "fp8" || method == "fbgemm_fp8") {
    return fp8_format(first_of(config, {"weight_block_size"}), method == "fbgemm_fp8",
                      text_of(config, {"activation_scheme"}) == "static");
  }
  const std::optional<JsonNode> groups = first_of(config, {"config_groups"});
  return groups ? format_of_groups(*groups) : std::nullopt;
}

}  // namespace

WeightFormat weight_format_of(Problems& problems) {
  if (!problems.quantization) return {};
  const JsonNode& config = *problems.quantization;
  std::optional<WeightFormat> found = format_of(config);
  if (!found) {
    problems.note(config, "linear does not read this format, so the layers are taken in the model's dtype");
    return {};
  }
  if (const auto spared = first_of(config, {"modules_to_not_convert", "ignored_layers", "ignore"})) {
    for (const JsonNode& name : spared->elements())
      found->spares_attention |= name.string().find("att") != std::string::npos;
  }
  found->covers_head = is_on(config, {"lm_head"}, false);
  return *found;
}

}  // namespace kjit::model
