// A transformer's attention, in each way that engines hold its keys: dense, padded, varlen and paged.
#include "core/dtype.h"
#include "models/model_problems.h"

namespace kjit::model {
namespace {

Json options_of(const Config& config, const Family& family) {
  const bool encodes = family.has(Trait::encoder);
  Json options{{"causal", family.has(Trait::encoder_decoder) ? Json{false, true} : Json(!encodes)},
               {"soft_cap", first_of(config, {"attn_logit_softcapping"}).has_value()},
               {"alibi", is_on(config, {"alibi"}, family.has(Trait::alibi))},
               {"sinks", family.has(Trait::sinks)}};
  // Models mix layers with and without one.
  const bool may_slide = is_on(config, {"use_sliding_window"}, true);
  if (first_of(config, {"sliding_window", "local_attention", "window_size"}) && may_slide)
    options["window"] = {false, true};
  return options;
}

void note_other_layer_types(const Config& config, Problems& problems) {
  const std::optional<JsonNode> types = first_of(config, {"layer_types"});
  if (!types) return;
  for (const JsonNode& type : types->elements()) {
    const std::string& name = type.string();
    if (name == "full_attention" || name == "sliding_attention") continue;
    if (name == "linear_attention" && first_of(config, {"linear_value_head_dim", "mamba_num_heads"}))
      continue;
    return problems.note_gap(type, format("layers of the type {} are not understood", quote(name)));
  }
}

// `fresh` is for keys straight from the projection, and `cached` for those in pages.
void add_each_way(const Config& config, const Family& family, const Json& fresh, Json cached,
                  Problems& problems) {
  const Serving& serving = problems.serving;
  const auto add = [&](const Json& heads, const Json& way, bool is_additive) {
    Json all = options_of(config, family);
    all.update(heads);
    all.update(way);
    if (!problems.add_attention(config, all, serving.max_tokens, serving.max_tokens, std::nullopt))
      return false;
    if (is_additive) problems.give_own_dtype({"mask"});
    return true;
  };
  const bool biased = family.has(Trait::position_bias);
  if (!add(fresh, {{"ragged", {false, true}}}, biased)) return;
  // transformers puts the padding, the window and the causal order into one mask.
  add(fresh, {{"causal", false}, {"window", false}, {"mask", "bool"}},
      biased || family.has(Trait::additive_mask));
  if (family.has(Trait::encoder)) return;
  if (serving.kv_dtype) cached["kv_dtype"] = dtype_name(*serving.kv_dtype);
  add(cached, {{"page_size", serving.page_size}}, biased);
}

}  // namespace

std::optional<LatentHeads> latent_heads(const Config& config) {
  const std::optional<int64_t> rank = dimension(config, {"kv_lora_rank"});
  if (!rank || !first_of(config, {"qk_rope_head_dim"})) return std::nullopt;
  for (const std::string_view derived : {"num_key_value_heads", "head_dim", "qk_head_dim"})
    config.mark_read(derived);
  const auto width = [&](std::string_view key) { return required_dimension(config, "the head_dim", {key}); };
  return LatentHeads{*rank, width("qk_nope_head_dim"), width("qk_rope_head_dim"), width("v_head_dim")};
}

std::vector<LayerHeads> layer_heads(const Config& config, int64_t model_width) {
  const int64_t kv_heads = kv_head_count(config);
  const int64_t head_dim = head_dim_of(config, model_width);
  const std::optional<int64_t> global = dimension(config, {"global_head_dim"});
  if (!global) return {{"full_attention", head_dim, kv_heads}};
  return {{"sliding_attention", head_dim, kv_heads},
          {"full_attention", *global, dimension(config, {"num_global_key_value_heads"}).value_or(kv_heads),
           is_on(config, {"attention_k_eq_v"}, false)}};
}

void read_attention(const Config& config, const Family& family, int64_t model_width, Problems& problems) {
  if (!has_heads(config))
    return problems.note_gap(config, "attention is left out: it does not say how many heads there are");
  note_other_layer_types(config, problems);
  const int64_t heads = problems.heads_of_a_rank(config);
  if (const std::optional<LatentHeads> own = latent_heads(config)) {
    return add_each_way(
        config, family, {{"width", own->plain + own->rotary}, {"value_width", own->value}, {"heads", heads}},
        {{"width", own->rank + own->rotary}, {"value_width", own->rank}, {"heads", heads}, {"kv_heads", 1}},
        problems);
  }
  for (const LayerHeads& layer : layer_heads(config, model_width)) {
    const Json fields{
        {"width", layer.head_dim}, {"heads", heads}, {"kv_heads", problems.kv_heads_of_a_rank(layer)}};
    add_each_way(config, family, fields, fields, problems);
  }
}

}  // namespace kjit::model
