#include "models/model_problems.h"

#include "core/text.h"
#include "ops/attention/attention.h"
#include "ops/linear/linear.h"
#include "ops/rows/row_views.h"

namespace kjit::model {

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
  if (norm == rms && !weight_offset) problem["round_before_weight"] = {false, true};
  return problem;
}

void Problems::add_norm_after_residual(Family::Norm norm, int64_t cols, Most rows) {
  add_norm(norm, cols, rows)["round_before_weight"] = false;
  give_own_dtype({"residual_dtype"});
  add_norm(norm, cols, rows)["round_sum"] = true;
  give_own_dtype({"residual_dtype"});
}

// Engines pass the heads as a dense tensor, as a slice of a fused QKV buffer, or as that with a batch axis.
Json& Problems::add_head_norm(const Config& config, int64_t head_dim, Most tokens) {
  Json& norm = add_norm(Family::Norm::rms, head_dim, times(tokens, heads_of_a_rank(config)));
  norm["outer_dims"] = {1, 2, 3};
  return norm;
}

bool Problems::add_attention(const Config& config, const Json& fields, Most batch, Most queries, Most keys) {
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

bool Problems::add_linear(const Config& config, int64_t in_features, int64_t out_features, const Json& fields,
                          Most tokens) {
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
  const std::string line = format("{}: {}", where.location(), text);
  if (std::ranges::find(notes, line) == notes.end()) notes.push_back(line);
}

void Problems::note_gap(const JsonNode& where, std::string_view text) {
  note(where, format("{}; {}", text, kAdviceToTrace));
}

int64_t Problems::heads_of_a_rank(const Config& config) const {
  const int64_t heads = head_count(config);
  if (heads % serving.tensor_parallel != 0) {
    config.refuse(
        format("its {} heads do not divide among {} tensor-parallel ranks", heads, serving.tensor_parallel));
  }
  return heads / serving.tensor_parallel;
}

}  // namespace kjit::model
