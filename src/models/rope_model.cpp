// A transformer's RoPE, with the write into its KV cache.
#include "models/model_problems.h"
#include "ops/rope/rope.h"

namespace kjit::model {
namespace {

// transformers 5 moved the keys into one object, or into one for each type of layer.
Config settings_of(const Config& config, std::string_view layer_type) {
  const Config own = first_of(config, {"rope_parameters", "rope_scaling"}).value_or(config);
  return first_of(own, {layer_type}).value_or(own);
}

int64_t rotated_columns(const Config& config, const Config& settings, const Family& family,
                        int64_t head_dim) {
  if (const std::optional<int64_t> stated = dimension(config, {"rotary_dim"})) return *stated;
  const Words keys{"partial_rotary_factor", "rotary_pct"};
  const std::optional<JsonNode> outer = first_of(config, keys);
  const std::optional<JsonNode> stated = first_of(settings, keys) ? first_of(settings, keys) : outer;
  // Its table spans the head, and turns the columns past the factor by an angle of 0.
  if (const auto type = first_of(settings, {"rope_type"}); type && type->string() == "proportional")
    return head_dim;
  const double usual = family.has(Trait::rope_on_half) ? 0.5 : family.has(Trait::rope_on_quarter) ? 0.25 : 1;
  const double share = stated ? stated->number() : usual;
  if (stated && !(share >= 0 && share <= 1)) stated->refuse("it is not from 0 to 1");
  return static_cast<int64_t>(static_cast<double>(head_dim) * share);
}

// Text alone may come with one position for each token.
Json sections_of(const Config& settings) {
  if (!first_of(settings, {"mrope_section"})) return "none";
  return {"none", is_on(settings, {"mrope_interleaved"}, false) ? "interleaved" : "runs"};
}

void add_rope(const Config& config, const Family& family, Json fields, Problems& problems) {
  const auto head_dim = fields["head_dim"].get<int64_t>();
  const auto rotary = fields["rotary_dim"].get<int64_t>();
  const int64_t key_dim = fields.value("head_dim_k", head_dim);
  if ((head_dim | rotary | key_dim) % 2 != 0 || rotary < 2 || rotary > head_dim ||
      std::max(head_dim, key_dim) > rope::kMaxHeadDim)
    return problems.note(config,
                         format("rope is left out: it cannot rotate {} columns of {}", rotary, head_dim));
  fields["interleaved"] = is_on(config, {"rope_interleave"}, family.has(Trait::rope_interleaved));
  const std::optional<kj_dtype> cache = problems.serving.kv_dtype;
  const bool writes_own_dtype = !cache || *cache == KJ_E5M2;
  if (!family.has(Trait::encoder) && !writes_own_dtype) fields["cache_dtype"] = dtype_name(*cache);
  problems.add("rope", fields, {});
  if (!family.has(Trait::encoder) && writes_own_dtype) problems.give_own_dtype({"cache_dtype"});
}

// The cache takes the latent and its rotary part as one key. The queries come whole, as their rotary part
// alone, or with the keys' projection absorbed.
void add_latent_rope(const Config& config, const Family& family, const LatentHeads& heads,
                     Problems& problems) {
  const int64_t cached = heads.rank + heads.rotary;
  for (const int64_t queries : {heads.plain + heads.rotary, heads.rotary, cached}) {
    for (const int64_t normalized : {heads.rank, int64_t{0}}) {
      add_rope(config, family,
               {{"head_dim", queries},
                {"head_dim_k", cached},
                {"head_dim_v", 0},
                {"rotary_dim", heads.rotary},
                {"k_norm_dim", normalized},
                {"rotate_last", true}},
               problems);
    }
  }
}

}  // namespace

void read_rope(const Config& config, const Family& family, int64_t model_width, Problems& problems) {
  const bool rotates = family.has(Trait::rope) || family.norm == Family::Norm::rms ||
                       first_of(config, {"rope_theta", "rope_parameters"});
  if (!rotates || family.has(Trait::no_rope) || is_on(config, {"alibi"}, false) || !has_heads(config)) return;
  if (const std::optional<LatentHeads> latent = latent_heads(config))
    return add_latent_rope(config, family, *latent, problems);
  for (const LayerHeads& layer : layer_heads(config, model_width)) {
    const Config settings = settings_of(config, layer.type);
    const int64_t normalized = family.has(Trait::norm_each_head) ? layer.head_dim : 0;
    add_rope(config, family,
             {{"head_dim", layer.head_dim},
              {"rotary_dim", rotated_columns(config, settings, family, layer.head_dim)},
              {"sections", sections_of(settings)},
              {"q_norm_dim", normalized},
              {"k_norm_dim", normalized}},
             problems);
  }
}

}  // namespace kjit::model
