// What a config does not say about its model, but its family's name does.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace kjit {

enum class Trait : uint8_t {
  // Norms
  weight_offset,     // they multiply by 1 + weight
  norm_each_head,    // an RMSNorm of each head of queries and keys
  norm_all_heads,    // one across all the heads
  unweighted_heads,  // an RMSNorm of each head that has no weight
  norm_of_text,      // a diffusion transformer's RMSNorm of its prompt
  norm_merged_patches,
  // Attention
  encoder,
  encoder_decoder,
  alibi,
  sinks,
  position_bias,  // as an additive mask
  additive_mask,  // its padding is no boolean mask
  // RoPE
  no_rope,
  rope,  // even if no key tells of it
  rope_interleaved,
  rope_on_half,
  rope_on_quarter,
  // Linear layers and convolutions
  qkv_bias,
  output_gate,  // on attention's output, from the queries' projection
  ungated_mlp,
  shared_expert,  // one, as wide as the routed ones
  sigmoid_router,
  patch_conv,
  patch_conv_3d,
  patch_conv_without_bias,
};

struct Family {
  enum class Layout : uint8_t { transformer, diffusion_transformer, unet, control_net, autoencoder };
  enum class Norm : uint8_t { none, rms, layer, layer_without_bias, layer_without_weights };

  std::string name;  // its "model_type" or "_class_name"
  Layout layout;
  Norm norm;  // across the model's width

  [[nodiscard]] bool has(Trait trait) const;
};

std::optional<Family> find_family(std::string_view name);
// For a "vision_config", which may repeat its language model's name.
std::optional<Family> find_vision_family(std::string_view name);

}  // namespace kjit
