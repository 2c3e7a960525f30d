// A transformer's attention, in each way that engines hold its keys: dense, varlen and paged.
#include "core/dtype.h"
#include "models/model_problems.h"

namespace kjit::model {
namespace {

Json options_of(const JsonNode& config, const Attending& attending) {
  Json options{
      {"causal", attending.causal && attending.both_ways ? Json{false, true} : Json(attending.causal)},
      {"soft_cap", first_of(config, {"attn_logit_softcapping"}).has_value()},
      {"alibi", is_on(config, "alibi", attending.alibi)},
      {"sinks", attending.sinks}};
  // Models mix layers with and without one.
  if (first_of(config, {"sliding_window", "local_attention"}) && is_on(config, "use_sliding_window", true))
    options["window"] = {false, true};
  return options;
}

}  // namespace

void read_attention(const JsonNode& config, int64_t model_width, Problems& problems) {
  if (!has_heads(config))
    return problems.note(config, "attention is left out: it does not say how many heads there are");
  const Serving& serving = problems.serving;
  const std::optional<JsonNode> name = first_of(config, {"model_type"});
  const Attending attending = attending_of(name ? name->string() : "");
  const int64_t heads = problems.heads_of_a_rank(config);
  const auto add = [&](const Json& fields, const Json& way) {
    Json all = options_of(config, attending);
    all.update(fields);
    all.update(way);
    if (!problems.add_attention(config, all, serving.max_tokens, serving.max_tokens, std::nullopt))
      return false;
    if (attending.position_bias) problems.give_own_dtype({"mask"});
    return true;
  };

  // Ranks that outnumber the heads of keys each get a copy of one.
  Json fresh{{"width", head_dim_of(config, model_width)},
             {"heads", heads},
             {"kv_heads", std::max<int64_t>(kv_head_count(config) / serving.tensor_parallel, 1)}};
  Json cached = fresh;
  if (const std::optional<int64_t> rank = dimension(config, {"kv_lora_rank"});
      rank && first_of(config, {"qk_rope_head_dim"})) {
    const auto width = [&](std::string_view key) {
      return required_dimension(config, "the head_dim", {key});
    };
    fresh.update({{"width", width("qk_nope_head_dim") + width("qk_rope_head_dim")},
                  {"value_width", width("v_head_dim")},
                  {"kv_heads", heads}});
    cached.update({{"width", *rank + width("qk_rope_head_dim")}, {"value_width", *rank}, {"kv_heads", 1}});
  }
  if (serving.kv_dtype) cached["kv_dtype"] = dtype_name(*serving.kv_dtype);
  if (!add(fresh, {{"ragged", {false, true}}}) || !attending.causal) return;
  add(cached, {{"page_size", serving.page_size}, {"ragged", {false, true}}});
  // With one query the causal mask changes nothing, so callers leave it out.
  const auto add_decoding = [&](Json fields) {
    fields.update(options_of(config, attending));
    fields["causal"] = false;
    problems.add_attention(config, fields, serving.max_tokens, 1, std::nullopt);
  };
  cached["page_size"] = serving.page_size;
  add_decoding(fresh);
  add_decoding(cached);
}

}  // namespace kjit::model
