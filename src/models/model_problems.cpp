#include "models/model_problems.h"

#include "core/text.h"
#include "ops/attention/attention.h"
#include "ops/linear/linear.h"
#include "ops/rows/row_views.h"

namespace kjit::model {
namespace {

Words head_keys() {
  return {"num_attention_heads", "num_heads", "n_head", "n_heads", "encoder_attention_heads"};
}

}  // namespace

std::optional<JsonNode> first_of(const JsonNode& config, const Words& keys) {
  for (const std::string_view key : keys) {
    if (std::optional<JsonNode> value = config.find(key); value && !value->is_null()) return value;
  }
  return std::nullopt;
}

std::optional<int64_t> dimension(const JsonNode& config, const Words& keys) {
  const std::optional<JsonNode> value = first_of(config, keys);
  if (!value) return std::nullopt;
  return value->integer(1, kLargestDimension);
}

int64_t required_dimension(const JsonNode& config, std::string_view what, const Words& keys) {
  const std::optional<int64_t> value = dimension(config, keys);
  if (!value) config.refuse(format("cannot tell {}: it has none of {}", what, join(keys)));
  return *value;
}

bool is_on(const JsonNode& config, std::string_view key, bool otherwise) {
  const std::optional<JsonNode> value = first_of(config, {key});
  return value ? value->boolean() : otherwise;
}

int64_t head_count(const JsonNode& config) {
  return required_dimension(config, "the number of heads", head_keys());
}
bool has_heads(const JsonNode& config) { return first_of(config, head_keys()).has_value(); }

int64_t head_dim_of(const JsonNode& config, int64_t model_width) {
  return dimension(config, {"head_dim", "attention_head_dim", "kv_channels", "d_kv"})
      .value_or(model_width / head_count(config));
}

int64_t kv_head_count(const JsonNode& config) {
  if (const auto shared = first_of(config, {"multi_query"});
      shared && shared->boolean() && !first_of(config, {"num_kv_heads"}))
    return 1;
  return dimension(config, {"num_key_value_heads", "multi_query_group_num", "n_head_kv", "num_kv_heads"})
      .value_or(head_count(config));
}

Most times(Most count, int64_t factor) { return count ? Most(std::min(*count, kMaxRows) * factor) : count; }

Json& Problems::add(std::string_view op, const Json& fields,
                    std::initializer_list<std::pair<const char*, Most>> sizes) {
  Json problem{{"op", op}, {"dtype", dtypes}};
  problem.update(fields);
  for (const auto& [name, most] : sizes) {
    if (most) problem[name] = {{"min", 1}, {"max", *most}};
  }
  return list.emplace_back(std::move(problem));
}

Json& Problems::add_rows(std::string_view op, int64_t cols, Most rows) {
  return add(op, {{"cols", cols}}, {{"rows", rows ? Most(std::min(*rows, kMaxRows)) : rows}});
}

Json& Problems::add_norm(Family::Norm norm, int64_t cols, Most rows) {
  using enum Family::Norm;
  Json& problem = add_rows(norm == rms ? "rms_norm" : "layer_norm", cols, rows);
  if (norm == layer_without_bias) problem["bias_dtype"] = "none";
  if (norm == layer_without_weights) problem["weight_dtype"] = "none";
  if (norm == rms && weight_offset) problem["weight_offset"] = true;
  return problem;
}

// Engines pass the heads as a dense tensor, as a slice of a fused QKV buffer, or as that with a batch axis.
void Problems::add_head_norm(const JsonNode& config, int64_t head_dim, Most tokens) {
  Json& norm = add_norm(Family::Norm::rms, head_dim, times(tokens, heads_of_a_rank(config)));
  norm["outer_dims"] = {1, 2, 3};
  if (!weight_offset) norm["round_before_weight"] = {false, true};
}

bool Problems::add_attention(const JsonNode& config, const Json& fields, Most batch, Most queries,
                             Most keys) {
  const Field& allowed = attention::kHeadDimField;
  for (const char* key : {"width", "value_width"}) {
    const int64_t width = fields.value(key, allowed.min);
    if (width % allowed.step == 0 && width >= allowed.min && width <= allowed.max) continue;
    note(config, format("attention is left out: its head_dim of {} is not a multiple of {} up to {}", width,
                        allowed.step, allowed.max));
    return false;
  }
  const auto capped = [&](Most most) { return most ? Most(std::min(*most, attention::kMaxLength)) : most; };
  add("attention", fields, {{"batch", capped(batch)}, {"queries", capped(queries)}, {"keys", capped(keys)}});
  return true;
}

bool Problems::add_linear(const JsonNode& config, int64_t in_features, int64_t out_features,
                          const Json& fields, Most tokens) {
  if (std::min(in_features, out_features) < 1 || std::max(in_features, out_features) > linear::kMaxFeatures) {
    note(config, format("a linear layer of {} to {} features is left out: it is past the limits", in_features,
                        out_features));
    return false;
  }
  add("linear", fields, {{"tokens", tokens ? Most(std::min(*tokens, linear::kMaxTokens)) : tokens}})
      .update({{"in_features", in_features}, {"out_features", out_features}});
  return true;
}

void Problems::give_own_dtype(const Words& fields) {
  Json last = list.back();
  list.erase(list.size() - 1);
  for (const Json& dtype : dtypes) {
    last["dtype"] = dtype;
    for (const std::string_view field : fields) last[std::string(field)] = dtype;
    list.push_back(last);
  }
}

void Problems::note(const JsonNode& where, std::string_view text) {
  notes.push_back(format("{}: {}", where.location(), text));
}

int64_t Problems::heads_of_a_rank(const JsonNode& config) const {
  const int64_t heads = head_count(config);
  if (heads % serving.tensor_parallel != 0) {
    config.refuse(
        format("its {} heads do not divide among {} tensor-parallel ranks", heads, serving.tensor_parallel));
  }
  return heads / serving.tensor_parallel;
}

}  // namespace kjit::model
