// The problems of diffusion models: transformers, UNets and autoencoders, as diffusers builds them.
#include "core/text.h"
#include "models/model_problems.h"
#include "ops/group_norm/group_norm.h"

namespace kjit::model {
namespace {

// The most images that an --image-size is taken to stand for in one batch, guidance included.
constexpr int64_t kImagesPerBatch = 32;
constexpr int64_t kLatentSide = 8;  // in pixels
constexpr int64_t kPromptTokens = 512;
constexpr size_t kMaxLevels = 16;
constexpr int64_t kMaxLayersPerLevel = 64;

// The most cells of this side that an image has.
Most cells(const Serving& serving, int64_t side) {
  if (!serving.image_size) return std::nullopt;
  const auto [width, height] = *serving.image_size;
  return ((width + side - 1) / side) * ((height + side - 1) / side);
}

JsonNode required(const Config& config, std::string_view key) {
  config.mark_read(key);
  return config.at(key);
}

void note_other_blocks(const Config& config, const Words& known, Problems& problems) {
  for (const std::string_view key : {"down_block_types", "mid_block_type", "up_block_types"}) {
    const std::optional<JsonNode> stated = first_of(config, {key});
    for (const JsonNode& kind : stated ? stated->one_or_more() : std::vector<JsonNode>{}) {
      if (std::ranges::find(known, kind.string()) != known.end()) continue;
      problems.note_gap(kind, format("blocks of the type {} are not understood", quote(kind.string())));
      break;
    }
  }
}

// Walks the residual blocks of a UNet or an autoencoder. Each level down halves the map's sides.
class Blocks {
 public:
  Blocks(const Config& config, int64_t cell_side, bool has_time_embedding, Problems& problems)
      : norm_layouts(problems.layouts()),
        conv_layouts(problems.layouts()),
        config_(config),
        problems_(problems),
        cell_side_(cell_side),
        has_time_embedding_(has_time_embedding) {
    for (const JsonNode& width : required(config, "block_out_channels").elements()) {
      widths.push_back(width.integer(1, kLargestDimension));
    }
    if (widths.empty() || widths.size() > kMaxLevels) {
      config.refuse(format("block_out_channels has {} levels, not 1 to {}", widths.size(), kMaxLevels));
    }
    channels = widths.front();
  }

  // Of this level. It may be one number for all levels, and `otherwise` is the class's default.
  [[nodiscard]] int64_t setting(const Words& keys, int64_t otherwise, int64_t max = kLargestDimension) const {
    const std::optional<JsonNode> stated = first_of(config_, keys);
    if (!stated) return otherwise;
    const std::vector<JsonNode> values = stated->one_or_more();
    if (values.size() != 1 && values.size() != widths.size()) {
      stated->refuse(format("it has {} values for {} levels", values.size(), widths.size()));
    }
    return values[level % values.size()].integer(1, max);
  }

  [[nodiscard]] int64_t layers(int64_t otherwise) const {
    return setting({"layers_per_block"}, otherwise, kMaxLayersPerLevel);
  }
  [[nodiscard]] bool is_lowest() const { return level + 1 == widths.size(); }
  [[nodiscard]] Most pixels() const { return cells(problems_.serving, cell_side_ << level); }

  // Engines differ in whether they fuse the SiLU, so both are taken.
  Json& normalize() {
    const Most most = pixels();
    return problems_.add("group_norm",
                         {{"channels", channels},
                          {"groups", setting({"norm_num_groups"}, 32)},
                          {"layout", norm_layouts},
                          {"activation", {"none", "silu"}}},
                         {{"pixels", most ? Most(std::min(*most, group_norm::kMaxGroupElements)) : most},
                          {"batch", most ? Most(kImagesPerBatch) : most}});
  }

  // From the channels in hand to `out`. With plain weights, whose prepared form comes with them.
  Json& convolve(int64_t out, int64_t kernel = 3) {
    Most side;
    if (const auto& size = problems_.serving.image_size)
      side = (std::max(size->first, size->second) - 1) / (cell_side_ << level) + 1;
    return problems_.add("conv2d",
                         {{"in_channels", std::exchange(channels, out)},
                          {"out_channels", out},
                          {"kernel_height", kernel},
                          {"kernel_width", kernel},
                          {"layout", kernel == 1 ? norm_layouts : conv_layouts},
                          {"tf32", {false, true}}},
                         {{"height", side}, {"width", side}, {"batch", side ? Most(kImagesPerBatch) : side}});
  }

  void go_down() {
    ++level;
    convolve(channels).update({{"stride_y", 2}, {"stride_x", 2}});
  }

  void go_up() {
    --level;
    convolve(channels);
  }

  void attend(int64_t heads) {
    const Most most = pixels();
    problems_.add_attention(config_, {{"width", channels / heads}, {"heads", heads}},
                            most ? Most(kImagesPerBatch) : most, most,
                            most ? Most(std::max(*most, kPromptTokens)) : most);
  }

  // To this level's width.
  void residual_block() {
    const int64_t given = channels;
    normalize();
    if (given != widths[level]) convolve(widths[level], 1);
    channels = given;
    convolve(widths[level]);
    normalize();
    convolve(channels)["residual"] = {false, true};
    if (!has_time_embedding_) return;
    normalize()["activation"] = "silu";
    problems_.give_own_dtype({"add_dtype"});
  }

  std::vector<int64_t> widths;
  size_t level = 0;
  int64_t channels = 0;
  Json norm_layouts;  // and those of 1x1 convolutions, whose weights look the same in both
  Json conv_layouts;

 private:
  const Config& config_;
  Problems& problems_;
  int64_t cell_side_;
  bool has_time_embedding_;
};

}  // namespace

void read_diffusion_transformer(const Config& config, const Family& family, Problems& problems) {
  const int64_t head_dim = required_dimension(config, "the head_dim", {"attention_head_dim"});
  const Most patches = cells(problems.serving, 2 * kLatentSide);
  const Most tokens = times(patches ? Most(*patches + kPromptTokens) : patches, kImagesPerBatch);
  problems.add_norm(family.norm, head_count(config) * head_dim, tokens)["outer_dims"] = {1, 2};
  problems.add_norm(family.norm, head_count(config) * head_dim, tokens)["outer_dims"] = {1, 2};
  problems.give_own_dtype({"scale_dtype", "shift_dtype"});
  if (family.has(Trait::norm_each_head)) problems.add_head_norm(config, head_dim, tokens);
  if (family.has(Trait::norm_of_text))
    problems.add_norm(Family::Norm::rms,
                      required_dimension(config, "the prompt's width", {"joint_attention_dim"}), tokens);
  if (is_on(config, {"norm_elementwise_affine"}, false))
    problems.add_norm(Family::Norm::layer, head_count(config) * head_dim, tokens);
  if (const auto kind = config.find("qk_norm"); kind && kind->is_string() && kind->string() == "rms_norm")
    config.mark_read("qk_norm");
  read_patch_embedding(config, family, head_count(config) * head_dim, problems);
  const Most length = patches ? Most(*patches + kPromptTokens) : patches;
  const auto attend = [&](std::string_view mask) {
    return problems.add_attention(
        config, {{"width", head_dim}, {"heads", problems.heads_of_a_rank(config)}, {"mask", mask}},
        length ? Most(kImagesPerBatch) : length, length, length);
  };
  // A mask hides a prompt's padding.
  if (attend("none") && family.has(Trait::norm_of_text)) attend("bool");
  if (family.has(Trait::additive_mask) && attend("bool")) problems.give_own_dtype({"mask"});

  constexpr int64_t kMlpRatio = 4;
  const int64_t width = head_count(config) * head_dim;
  for (const auto& [in, out, activations] : {std::tuple(width, width, Json("none")),
                                             {width, 3 * width, Json("none")},
                                             {width, kMlpRatio * width, Json{"none", "gelu_tanh"}},
                                             {kMlpRatio * width, width, Json("none")}}) {
    if (problems.add_linear(config, in, out, {{"activation", activations}}, tokens))
      problems.give_own_dtype({"bias_dtype"});
  }
  for (const std::string_view key :
       {"in_channels", "out_channels", "patch_size", "attention_bias", "norm_type", "norm_num_groups"})
    config.mark_read(key);  // they shape the other linear layers
  problems.note(
      config,
      "of the linear layers, only attention's and the MLP's are taken; record a run to cover the rest");
}

void read_unet(const Config& config, Problems& problems, bool has_way_up) {
  Blocks blocks(config, kLatentSide, /*has_time_embedding=*/true, problems);
  const std::vector<JsonNode> kinds = required(config, "down_block_types").elements();
  if (kinds.size() != blocks.widths.size()) {
    config.refuse(format("down_block_types has {} levels and block_out_channels {}; they must agree",
                         kinds.size(), blocks.widths.size()));
  }
  note_other_blocks(
      config,
      {"DownBlock2D", "CrossAttnDownBlock2D", "UNetMidBlock2DCrossAttn", "UpBlock2D", "CrossAttnUpBlock2D"},
      problems);
  // PyTorch's transformer blocks give NCHW, whatever the weights' layout.
  if (problems.serving.layout == "nhwc") blocks.norm_layouts = {"nchw", "nhwc"};
  const std::optional<JsonNode> middle = config.find("mid_block_type");
  const bool middle_attends = !middle || (!middle->is_null() && middle->string().ends_with("CrossAttn"));

  blocks.channels = blocks.setting({"in_channels"}, 4);
  blocks.convolve(blocks.widths.front(), blocks.setting({"conv_in_kernel"}, 3));
  std::vector<int64_t> skips{blocks.channels};
  for (;; blocks.go_down()) {
    for (int64_t layer = 0; layer < blocks.layers(2); ++layer) {
      blocks.residual_block();
      skips.push_back(blocks.channels);
    }
    // The way up mirrors the way down, so it attends on the same levels.
    if (kinds[blocks.level].string().starts_with("CrossAttn") || (middle_attends && blocks.is_lowest())) {
      problems.add_norm(Family::Norm::layer, blocks.channels, times(blocks.pixels(), kImagesPerBatch));
      blocks.attend(blocks.setting({"num_attention_heads", "attention_head_dim"}, 8));  // both count heads
    }
    // For attention's projections, or a ControlNet's outputs.
    blocks.convolve(blocks.channels, 1);
    if (blocks.is_lowest()) break;
    skips.push_back(blocks.channels);
  }
  blocks.residual_block();
  if (!has_way_up) return;

  for (;; blocks.go_up()) {
    for (int64_t layer = 0; layer <= blocks.layers(2); ++layer) {
      blocks.channels += skips.back();
      skips.pop_back();
      blocks.residual_block();
    }
    if (blocks.level == 0) break;
  }
  blocks.convolve(blocks.setting({"out_channels"}, 4), blocks.setting({"conv_out_kernel"}, 3));
}

void read_autoencoder(const Config& config, Problems& problems) {
  Blocks blocks(config, 1, /*has_time_embedding=*/false, problems);
  note_other_blocks(config, {"DownEncoderBlock2D", "UpDecoderBlock2D"}, problems);
  config.mark_read("layers_per_block");  // a level's later blocks are all alike
  const int64_t latent = blocks.setting({"latent_channels"}, 4);
  blocks.channels = blocks.setting({"in_channels"}, 3);
  blocks.convolve(blocks.widths.front());
  for (;; blocks.go_down()) {
    blocks.residual_block();
    blocks.residual_block();
    if (blocks.is_lowest()) break;
  }
  // In PyTorch, attention takes NCHW and leaves its result in NHWC.
  blocks.norm_layouts = {"nchw", "nhwc"};
  if (problems.serving.layout == "nchw") blocks.conv_layouts = blocks.norm_layouts;
  blocks.attend(1);
  blocks.residual_block();
  blocks.convolve(2 * latent);  // a mean and a variance
  blocks.convolve(2 * latent, 1);

  blocks.channels = latent;
  blocks.convolve(latent, 1);
  blocks.convolve(blocks.widths.back());
  for (;; blocks.go_up()) {
    blocks.residual_block();
    blocks.residual_block();
    if (blocks.level == 0) break;
  }
  blocks.convolve(blocks.setting({"out_channels"}, 3));
}

}  // namespace kjit::model
