// What a config does not say about its model, but its family's name does.
#pragma once

#include <cstdint>
#include <string_view>

namespace kjit {

struct Family {
  enum class Layout : uint8_t { transformer, diffusion_transformer, unet, control_net, autoencoder };
  enum class Norm : uint8_t { none, rms, layer, layer_without_bias, layer_without_weights };
  // The RMSNorm of queries and keys: none, one for each head, or one across all heads.
  enum class Heads : uint8_t { plain, normed_each, normed_together };

  std::string_view names;  // values of "model_type" or "_class_name", between spaces
  Layout layout;
  Norm norm;  // across the model's width
  Heads heads = Heads::plain;
  bool weight_offset = false;  // its norms multiply by 1 + weight
};

// How a transformer attends, beyond what its config's keys say.
struct Attending {
  bool causal = true;
  bool both_ways = false;
  bool alibi = false;
  bool sinks = false;
  bool position_bias = false;  // as an additive mask
};

Attending attending_of(std::string_view name);

// Null for a name that is not known.
const Family* find_family(std::string_view name);
// For a "vision_config", which may repeat its language model's name.
const Family* find_vision_family(std::string_view name);

}  // namespace kjit
