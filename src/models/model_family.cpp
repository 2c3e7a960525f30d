#include "models/model_family.h"

#include <algorithm>
#include <array>

#include "core/text.h"

namespace kjit {
namespace {

using enum Family::Layout;
using enum Family::Norm;
using enum Trait;

// In both tables, names stand between spaces.
struct Kind {
  std::string_view names;
  Family::Layout layout;
  Family::Norm norm;
};

constexpr auto kKinds = std::to_array<Kind>({
    {"llama llama4_text mistral mixtral ministral qwen2 qwen2_moe qwen2_vl qwen2_vl_text qwen2_5_vl "
     "qwen2_5_vl_text qwen3 qwen3_moe qwen3_vl_text qwen3_vl_moe_text qwen3_next qwen3_5_text "
     "qwen3_5_moe_text phi3 deepseek_v2 deepseek_v3 kimi_k2 gpt_oss nemotron_h chatglm glm glm4 glm4_moe "
     "granite internlm2 baichuan smollm3 t5 mt5 umt5 gemma gemma2 gemma3_text gemma4_text exaone4 olmo2 "
     "olmo3 olmoe qwen2_5_vl_vision pixtral gemma4_vision",
     transformer, rms},
    {"gpt2 gptj gpt_neo gpt_neox gpt_bigcode starcoder2 opt bloom falcon RefinedWeb RefinedWebModel phi "
     "stablelm bert distilbert roberta xlm-roberta bart whisper vit dinov2 clip_text_model "
     "clip_vision_model siglip_text_model siglip_vision_model siglip2_vision_model llama4_vision_model "
     "qwen2_vl_vision qwen3_vl_vision qwen3_vl_moe_vision qwen3_5_vision qwen3_5_moe_vision",
     transformer, layer},
    {"cohere cohere2 mpt dbrx modernbert", transformer, layer_without_bias},
    {"olmo", transformer, layer_without_weights},
    {"FluxTransformer2DModel SD3Transformer2DModel QwenImageTransformer2DModel PixArtTransformer2DModel "
     "DiTTransformer2DModel",
     diffusion_transformer, layer_without_weights},
    {"UNet2DConditionModel", unet, layer},
    {"ControlNetModel", control_net, layer},
    {"AutoencoderKL", autoencoder, none},
});

// A trait may have several rows.
constexpr std::string_view kQwen3Towers =
    "qwen3_vl_vision qwen3_vl_moe_vision qwen3_5_vision qwen3_5_moe_vision";
constexpr std::string_view kQwen2Towers = "qwen2_vl_vision qwen2_5_vl_vision";
constexpr std::string_view kT5 = "t5 mt5 umt5";
constexpr auto kTraits = std::to_array<std::pair<Trait, std::string_view>>({
    {weight_offset, "gemma gemma2 gemma3_text qwen3_next qwen3_5_text qwen3_5_moe_text"},
    {norm_each_head,
     "qwen3 qwen3_moe qwen3_vl_text qwen3_vl_moe_text qwen3_next qwen3_5_text qwen3_5_moe_text gemma3_text "
     "gemma4_text gemma4_vision glm4_moe exaone4 FluxTransformer2DModel SD3Transformer2DModel "
     "QwenImageTransformer2DModel"},
    {norm_all_heads, "olmo2 olmo3 olmoe"},
    {unweighted_heads, "gemma4_text gemma4_vision llama4_text"},
    {norm_of_text, "QwenImageTransformer2DModel"},
    {norm_merged_patches, kQwen3Towers},

    {encoder,
     "bert distilbert roberta xlm-roberta modernbert vit dinov2 clip_vision_model siglip_text_model "
     "siglip_vision_model siglip2_vision_model llama4_vision_model pixtral gemma4_vision"},
    {encoder, kQwen2Towers},
    {encoder, kQwen3Towers},
    {encoder_decoder, "bart whisper"},
    {encoder_decoder, kT5},
    {alibi, "bloom mpt"},
    {sinks, "gpt_oss"},
    {position_bias, kT5},
    {additive_mask, "gpt_oss pixtral PixArtTransformer2DModel"},

    {no_rope, "nemotron_h"},
    {no_rope, kT5},
    {rope,
     "gptj gpt_neox falcon RefinedWeb RefinedWebModel phi stablelm starcoder2 cohere cohere2 olmo modernbert "
     "qwen2_vl_vision"},
    {rope, kQwen3Towers},
    {rope_interleaved, "gptj cohere cohere2 chatglm glm glm4 llama4_text deepseek_v2 deepseek_v3 kimi_k2"},
    {rope_on_half, "chatglm glm glm4 glm4_moe phi"},
    {rope_on_quarter, "gpt_neox stablelm qwen3_next qwen3_5_text qwen3_5_moe_text"},

    {qkv_bias, "qwen2 qwen2_moe qwen2_vl qwen2_vl_text qwen2_5_vl qwen2_5_vl_text qwen2_5_vl_vision"},
    {output_gate, "qwen3_next qwen3_5_text qwen3_5_moe_text"},
    {ungated_mlp, "nemotron_h"},
    {shared_expert, "llama4_text"},
    {sigmoid_router, "deepseek_v3 kimi_k2 glm4_moe llama4_text"},
    {patch_conv,
     "vit dinov2 clip_vision_model siglip_vision_model pixtral SD3Transformer2DModel "
     "PixArtTransformer2DModel "
     "DiTTransformer2DModel"},
    {patch_conv_3d, kQwen2Towers},
    {patch_conv_3d, kQwen3Towers},
    {patch_conv_without_bias, "clip_vision_model pixtral"},
    {patch_conv_without_bias, kQwen2Towers},
});

bool is_among(std::string_view name, std::string_view names) {
  const std::vector<std::string> each = split(names, " ");
  return std::ranges::find(each, name) != each.end();
}

}  // namespace

bool Family::has(Trait trait) const {
  return std::ranges::any_of(
      kTraits, [&](const auto& row) { return row.first == trait && is_among(name, row.second); });
}

std::optional<Family> find_family(std::string_view name) {
  for (const Kind& kind : kKinds) {
    if (is_among(name, kind.names)) return Family{std::string(name), kind.layout, kind.norm};
  }
  return std::nullopt;
}

std::optional<Family> find_vision_family(std::string_view name) {
  if (std::optional<Family> tower = find_family(format("{}_vision", name))) return tower;
  std::optional<Family> own = find_family(name);
  return own && own->has(encoder) ? own : std::nullopt;
}

}  // namespace kjit
