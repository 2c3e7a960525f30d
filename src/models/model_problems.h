// What the readers of each kind of model share: a config's numbers, and the problems found so far.
#pragma once

#include <nlohmann/json.hpp>

#include "models/model.h"
#include "models/model_family.h"

namespace kjit::model {

// Keeps products of a config's numbers far from overflow.
inline constexpr int64_t kLargestDimension = int64_t{1} << 20;

using Most = std::optional<int64_t>;  // the most there can be of something, if that is known

// The value of the first key that the config has. Configs write null for what the model derives, so null
// counts as absent.
std::optional<JsonNode> first_of(const JsonNode& config, const Words& keys);
std::optional<int64_t> dimension(const JsonNode& config, const Words& keys);
int64_t required_dimension(const JsonNode& config, std::string_view what, const Words& keys);
bool is_on(const JsonNode& config, std::string_view key, bool otherwise);
int64_t head_count(const JsonNode& config);
bool has_heads(const JsonNode& config);
int64_t head_dim_of(const JsonNode& config, int64_t model_width);
int64_t kv_head_count(const JsonNode& config);
Most times(Most count, int64_t factor);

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
  Json& add_norm(Family::Norm norm, int64_t cols, Most rows);
  void add_head_norm(const JsonNode& config, int64_t head_dim, Most tokens);
  // False, with a note, for a head_dim that attention does not take.
  bool add_attention(const JsonNode& config, const Json& fields, Most batch, Most queries, Most keys);
  // Likewise, for sizes past the limits of `linear`.
  bool add_linear(const JsonNode& config, int64_t in_features, int64_t out_features, const Json& fields,
                  Most tokens);
  // Replaces the last problem by one for each dtype, with these fields set to that dtype too.
  void give_own_dtype(const Words& fields);
  void note(const JsonNode& where, std::string_view text);

  // The heads that each tensor-parallel rank has.
  [[nodiscard]] int64_t heads_of_a_rank(const JsonNode& config) const;
};

void read_transformer(const JsonNode& config, const Family& family, Problems& problems);
void read_attention(const JsonNode& config, int64_t model_width, Problems& problems);
void read_linear_layers(const JsonNode& config, const Family& family, int64_t model_width,
                        Problems& problems);
void read_diffusion_transformer(const JsonNode& config, const Family& family, Problems& problems);
void read_unet(const JsonNode& config, Problems& problems, bool has_way_up);
void read_autoencoder(const JsonNode& config, Problems& problems);

}  // namespace kjit::model
