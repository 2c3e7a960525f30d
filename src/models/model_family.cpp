#include "models/model_family.h"

#include <algorithm>
#include <array>
#include <span>

#include "core/text.h"

namespace kjit {
namespace {

using enum Family::Layout;
using enum Family::Norm;
using enum Family::Heads;

constexpr std::array kFamilies{
    Family{"llama llama4_text mistral mixtral ministral qwen2 qwen2_moe qwen2_vl qwen2_vl_text qwen2_5_vl "
           "qwen2_5_vl_text phi3 "
           "deepseek_v2 deepseek_v3 kimi_k2 gpt_oss nemotron_h chatglm glm glm4 granite internlm2 baichuan "
           "smollm3 t5 mt5 umt5",
           transformer, rms},
    Family{"gemma gemma2", transformer, rms, plain, true},
    Family{"qwen3 qwen3_moe qwen3_vl_text qwen3_vl_moe_text gemma4_text glm4_moe exaone4", transformer, rms,
           normed_each},
    Family{"qwen3_next qwen3_5_text qwen3_5_moe_text gemma3_text", transformer, rms, normed_each, true},
    Family{"olmo2 olmo3 olmoe", transformer, rms, normed_together},
    Family{"gpt2 gptj gpt_neo gpt_neox gpt_bigcode starcoder2 opt bloom falcon RefinedWeb RefinedWebModel "
           "phi stablelm bert "
           "distilbert roberta xlm-roberta bart whisper vit dinov2 clip_text_model clip_vision_model "
           "siglip_text_model siglip_vision_model",
           transformer, layer},
    Family{"cohere cohere2 mpt dbrx modernbert", transformer, layer_without_bias},
    Family{"olmo", transformer, layer_without_weights},
    Family{"FluxTransformer2DModel SD3Transformer2DModel QwenImageTransformer2DModel", diffusion_transformer,
           layer_without_weights, normed_each},
    Family{"PixArtTransformer2DModel DiTTransformer2DModel", diffusion_transformer, layer_without_weights},
    Family{"UNet2DConditionModel", unet, layer},
    Family{"ControlNetModel", control_net, layer},
    Family{"AutoencoderKL", autoencoder, none},
};

constexpr std::array kVisionFamilies{
    Family{"clip_vision_model siglip_vision_model siglip2_vision_model llama4_vision_model qwen2_vl qwen3_vl "
           "qwen3_vl_moe "
           "qwen3_5 qwen3_5_moe",
           transformer, layer},
    Family{"qwen2_5_vl pixtral", transformer, rms},
};

bool is_among(std::string_view name, std::string_view names) {
  const std::vector<std::string> each = split(names, " ");
  return std::find(each.begin(), each.end(), name) != each.end();
}

const Family* find_in(std::span<const Family> families, std::string_view name) {
  for (const Family& family : families) {
    if (is_among(name, family.names)) return &family;
  }
  return nullptr;
}

}  // namespace

Attending attending_of(std::string_view name) {
  const bool encodes = is_among(name,
                                "bert distilbert roberta xlm-roberta modernbert vit dinov2 clip_vision_model "
                                "siglip_text_model siglip_vision_model");
  const bool t5 = is_among(name, "t5 mt5 umt5");
  return {.causal = !encodes,
          .both_ways = encodes || t5 || is_among(name, "bart whisper"),
          .alibi = is_among(name, "bloom mpt"),
          .sinks = name == "gpt_oss",
          .position_bias = t5};
}

const Family* find_family(std::string_view name) { return find_in(kFamilies, name); }
const Family* find_vision_family(std::string_view name) { return find_in(kVisionFamilies, name); }

}  // namespace kjit
