// Patch embeddings, and the vision tower of a multimodal model.
#include "models/model_problems.h"
#include "ops/conv/conv.h"

namespace kjit::model {
namespace {

// Qwen's: an MLP on each square of neighbouring patches.
void add_patch_merger(const Config& config, const Family& family, Problems& problems) {
  const int64_t side = dimension(config, {"spatial_merge_size"}).value_or(2);
  const int64_t merged = side * side * model_width(config);
  if (merged > kLargestDimension) config.refuse("its merged patches are wider than 2^20");
  if (family.has(Trait::norm_merged_patches)) problems.add_norm(family.norm, merged, std::nullopt);
  const int64_t out =
      dimension(config, {"out_hidden_size"}).value_or(dimension(config, {"hidden_size"}).value_or(merged));
  for (const auto& [rows, activations] : {std::pair(merged, Json{"none", "gelu"}), {out, Json("none")}}) {
    if (problems.add_linear(config, merged, rows, {{"activation", activations}}, std::nullopt))
      problems.give_own_dtype({"bias_dtype"});
  }
}

}  // namespace

void read_patch_embedding(const Config& config, const Family& family, int64_t model_width,
                          Problems& problems) {
  const bool is_3d = family.has(Trait::patch_conv_3d);
  if (!is_3d && !family.has(Trait::patch_conv)) return;
  const std::optional<JsonNode> stated = first_of(config, {"patch_size", "spatial_patch_size"});
  if (!stated) return problems.note_gap(config, "the patch embedding is left out: it has no patch_size");
  const std::vector<JsonNode> sides = stated->one_or_more();
  const int64_t height = sides.front().integer(1, kLargestDimension);
  const int64_t width = sides.back().integer(1, kLargestDimension);
  const int64_t depth = is_3d ? dimension(config, {"temporal_patch_size"}).value_or(2) : 1;
  const int64_t channels = dimension(config, {"num_channels", "in_channels", "in_chans"}).value_or(3);
  if (std::max({height, width, depth}) > conv::kMaxKernelSide ||
      std::max(channels, model_width) > conv::kMaxChannels)
    return problems.note(config, "the patch embedding is left out: it is past the limits of a convolution");

  Json fields{{"in_channels", channels},      {"out_channels", model_width}, {"kernel_height", height},
              {"kernel_width", width},        {"stride_y", height},          {"stride_x", width},
              {"layout", problems.layouts()}, {"tf32", {false, true}}};
  if (is_3d) fields.update({{"kernel_depth", depth}, {"stride_z", depth}});
  if (family.has(Trait::patch_conv_without_bias)) fields["bias_dtype"] = "none";
  problems.add(is_3d ? "conv3d" : "conv2d", fields, {});
}

// Its tokens are patches, which no flag limits. Engines shard its heads, or give each rank all of it.
void read_vision_tower(const Config& config, const Family& family, Problems& problems) {
  for (const int64_t ranks : std::set<int64_t>{1, problems.serving.tensor_parallel}) {
    if (ranks > 1 && (!has_heads(config) || head_count(config) % ranks != 0)) continue;
    const Serving serving{.tensor_parallel = ranks, .layout = problems.serving.layout};
    Problems own{serving, problems.dtypes};
    read_transformer(config, family, own);
    if (family.has(Trait::patch_conv_3d)) add_patch_merger(config, family, own);
    if (family.has(Trait::unweighted_heads))  // such a tower's output has a norm with no weight too
      own.add_rows("rms_norm", model_width(config), std::nullopt)["weight_dtype"] = "none";
    problems.list.insert(problems.list.end(), own.list.begin(), own.list.end());
    if (ranks == 1) problems.notes.insert(problems.notes.end(), own.notes.begin(), own.notes.end());
  }
}

}  // namespace kjit::model
