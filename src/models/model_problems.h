// What the readers of each kind of model share: the problems found so far.
#pragma once

#include <nlohmann/json.hpp>

#include "models/config.h"
#include "models/model.h"
#include "models/model_family.h"

namespace kjit::model {

using Most = std::optional<int64_t>;  // the most there can be of something, if that is known

Most times(Most count, int64_t factor);

// Of the layers of one type.
struct LayerHeads {
  std::string_view type;  // as in "layer_types"
  int64_t head_dim;
  int64_t kv_heads;
  bool values_are_keys = false;
};
std::vector<LayerHeads> layer_heads(const Config& config, int64_t model_width);

// The widths of multi-head latent attention (MLA).
struct LatentHeads {
  int64_t rank;
  int64_t plain;  // of a key, beside its rotary part
  int64_t rotary;
  int64_t value;
};
std::optional<LatentHeads> latent_heads(const Config& config);

int64_t model_width(const Config& config);

// Collects a model's problems in the form that a workload file has them.
struct Problems {
  const Serving& serving;
  Json dtypes{};
  Json list = Json::array();
  std::vector<std::string> notes{};
  std::optional<JsonNode> quantization{};  // the quantization_config
  bool weight_offset = false;              // of the RMSNorms added from now on

  // In every dtype. Each of `sizes` goes from 1 to its most.
  Json& add(std::string_view op, const Json& fields,
            std::initializer_list<std::pair<const char*, Most>> sizes);
  Json& add_rows(std::string_view op, int64_t cols, Most rows);
  // An RMSNorm comes in both rounding orders, unless it has the offset.
  Json& add_norm(Family::Norm norm, int64_t cols, Most rows);
  // In each order of docs/norms.md.
  void add_norm_after_residual(Family::Norm norm, int64_t cols, Most rows);
  Json& add_head_norm(const Config& config, int64_t head_dim, Most tokens);
  // False, with a note, for a head_dim that attention does not take.
  bool add_attention(const Config& config, const Json& fields, Most batch, Most queries, Most keys);
  // Likewise, for sizes past the limits of `linear`.
  bool add_linear(const Config& config, int64_t in_features, int64_t out_features, const Json& fields,
                  Most tokens);
  // Replaces the last problem by one for each dtype, with these fields set to that dtype too.
  void give_own_dtype(const Words& fields);
  void note(const JsonNode& where, std::string_view text);
  // For what the config does not tell, and a run of the model would.
  void note_gap(const JsonNode& where, std::string_view text);

  // The heads that each tensor-parallel rank has.
  [[nodiscard]] int64_t heads_of_a_rank(const Config& config) const;
  // Ranks that outnumber the KV heads each get a copy of one.
  [[nodiscard]] int64_t kv_heads_of_a_rank(const LayerHeads& layer) const {
    return std::max<int64_t>(layer.kv_heads / serving.tensor_parallel, 1);
  }
  [[nodiscard]] Json layouts() const {
    return serving.layout.empty() ? Json{"nchw", "nhwc"} : Json(serving.layout);
  }
};

inline constexpr std::string_view kAdviceToTrace =
    "`python -m kernjit.torch trace` gives what the model runs";

void read_transformer(const Config& config, const Family& family, Problems& problems);
void read_vision_tower(const Config& config, const Family& family, Problems& problems);
void read_patch_embedding(const Config& config, const Family& family, int64_t model_width,
                          Problems& problems);
void read_attention(const Config& config, const Family& family, int64_t model_width, Problems& problems);
void read_rope(const Config& config, const Family& family, int64_t model_width, Problems& problems);
void read_linear_layers(const Config& config, const Family& family, int64_t model_width, Problems& problems);
void read_diffusion_transformer(const Config& config, const Family& family, Problems& problems);
void read_unet(const Config& config, Problems& problems, bool has_way_up);
void read_autoencoder(const Config& config, Problems& problems);

}  // namespace kjit::model
