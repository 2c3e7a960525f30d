// A transformer's linear layers. Each comes alone, and fused with the steps around it.
#include "models/weight_format.h"
#include "ops/experts/experts.h"

namespace kjit::model {
namespace {

// Of a config's name for it, or "" if no op fuses it.
std::string_view activation_of(const JsonNode& config, const Family& family, Problems& problems) {
  const std::optional<JsonNode> stated =
      first_of(config, {"hidden_activation", "hidden_act", "mlp_hidden_act", "activation_function",
                        "dense_act_fn", "activation"});
  if (!stated) {
    const std::string_view usual = family.norm == Family::Norm::rms ? "silu" : "gelu";
    problems.note(config, format("it names no activation, so its MLP is taken to have {}", usual));
    return usual;
  }
  const std::string name = stated->string();
  if (name == "silu" || name == "swish" || name == "swiglu") return "silu";
  if (name == "gelu_new" || name == "gelu_pytorch_tanh" || name == "gelu_fast") return "gelu_tanh";
  return name == "gelu" ? "gelu" : name == "relu" ? "relu" : "";
}

struct Layer {
  enum class Place : uint8_t { after_norm, before_residual };

  int64_t in_features;
  int64_t rows;
  bool bias;
  Place place;
  Json epilogue = Json::object();  // the fields of what may be fused after it, but for a residual
};

class Layers {
 public:
  Layers(const JsonNode& config, const Family& family, int64_t width, Problems& problems)
      : config_(config),
        family_(family),
        width_(width),
        problems_(problems),
        format_(weight_format_of(problems)) {}

  void add_attention() {
    using enum Layer::Place;
    const int64_t heads = problems_.heads_of_a_rank(config_);
    const bool bias = is_on(config_, "attention_bias", has_biases());
    const auto add = [&](const Layer& layer) {
      add_layer(layer, format_);
      if (format_.spares_attention) add_layer(layer, {});
    };
    const auto size = [&](std::string_view key) {
      return required_dimension(config_, "the head_dim", {key});
    };
    if (const auto rank = dimension(config_, {"kv_lora_rank"});
        rank && first_of(config_, {"qk_rope_head_dim"})) {
      const std::optional<int64_t> query_rank = dimension(config_, {"q_lora_rank"});
      add({width_, query_rank.value_or(0) + *rank + size("qk_rope_head_dim"), bias, after_norm});
      add({query_rank.value_or(width_), heads * (size("qk_nope_head_dim") + size("qk_rope_head_dim")), false,
           after_norm});
      add({*rank, heads * (size("qk_nope_head_dim") + size("v_head_dim")), false, after_norm});
      return add({heads * size("v_head_dim"), width_, bias, before_residual});
    }
    const std::optional<JsonNode> name = first_of(config_, {"model_type"});
    const bool qkv_bias =
        bias || (name && name->string().starts_with("qwen2")) || is_on(config_, "add_qkv_bias", false);
    // A gate on attention's output comes out of the queries' projection.
    const int64_t query_parts =
        is_on(config_, "attn_output_gate", name && name->string() == "qwen3_next") ? 2 : 1;
    const auto add_both = [&](int64_t head_dim, int64_t all_kv_heads, int64_t kv_parts) {
      const int64_t kv_heads = std::max<int64_t>(all_kv_heads / problems_.serving.tensor_parallel, 1);
      add({width_, (query_parts * heads + kv_parts * kv_heads) * head_dim, qkv_bias, after_norm});
      add({heads * head_dim, width_, bias, before_residual});
    };
    add_both(head_dim_of(config_, width_), kv_head_count(config_), 2);
    if (const std::optional<int64_t> global = dimension(config_, {"global_head_dim"})) {
      add_both(*global, dimension(config_, {"num_global_key_value_heads"}).value_or(kv_head_count(config_)),
               is_on(config_, "attention_k_eq_v", false) ? 1 : 2);
    }
  }

  void add_mlp(int64_t whole_inner) {
    const int64_t inner = of_a_rank(whole_inner);
    const std::string_view activation = activation_of(config_, family_, problems_);
    const bool clamped = first_of(config_, {"swiglu_limit"}).has_value();  // gpt-oss
    const bool bias = is_on(config_, "mlp_bias", has_biases() || clamped);
    const bool gated = is_on(config_, "is_gated_act",
                             activation == "silu" || (has_rms_norm() && activation.starts_with("gelu")));
    Layer up{width_, (gated ? 2 : 1) * inner, bias, Layer::Place::after_norm};
    if (!activation.empty()) {
      up.epilogue = {{"activation", activation},
                     {"gated", gated},
                     {"interleaved", gated && clamped},
                     {"gate_terms", gated && clamped}};
    }
    add_layer(up, format_);
    add_layer({inner, width_, bias, Layer::Place::before_residual}, format_);
  }

  // Engines shard the head, or give each rank all of it.
  void add_head(int64_t vocabulary) {
    for (const int64_t rows : {of_a_rank(vocabulary), vocabulary}) {
      add_layer({width_, rows, false, Layer::Place::after_norm, {{"out_dtype", "f32"}}},
                format_.covers_head ? format_ : WeightFormat{});
    }
  }

  // Each rank has some of the experts, whole.
  void add_experts(int64_t count, int64_t inner) {
    const bool clamped = first_of(config_, {"swiglu_limit"}).has_value();
    add_layer({width_, count, clamped, Layer::Place::after_norm}, {});
    const std::string_view activation = activation_of(config_, family_, problems_);
    const int64_t top_k = dimension(config_, {"num_experts_per_tok", "top_k_experts"}).value_or(1);
    const std::optional<JsonNode> scoring = first_of(config_, {"scoring_func"});
    Json fields = format_.weights;
    const int64_t step = fields.value("weight_scale", Json()) == "block" ? 128 : experts::kWidthStep;
    if (activation.empty() || count > experts::kMaxExperts || top_k > experts::kMaxTopK ||
        (width_ | inner) % step != 0 || std::max(width_, inner) > experts::kMaxWidth) {
      return problems_.note(
          config_, "the experts are left out: `experts` does not take their sizes or their activation");
    }
    fields.update({{"hidden", width_},
                   {"inner", inner},
                   {"top_k", top_k},
                   {"held_experts", of_a_rank(count)},
                   {"routed_experts", count},
                   {"scoring", scoring && scoring->string() == "sigmoid" ? "sigmoid" : "softmax"},
                   {"activation", activation},
                   {"interleaved", clamped},
                   {"gate_terms", clamped}});
    const Most tokens = problems_.serving.max_tokens;
    problems_.add("experts", fields,
                  {{"tokens", tokens ? Most(std::min(*tokens, experts::kMaxTokens)) : tokens}});
    if (clamped) problems_.give_own_dtype({"bias_dtype"});
  }

 private:
  [[nodiscard]] bool has_biases() const {
    return is_on(config_, "use_bias", family_.norm == Family::Norm::layer);
  }
  [[nodiscard]] bool has_rms_norm() const { return family_.norm == Family::Norm::rms; }
  [[nodiscard]] int64_t of_a_rank(int64_t count) const {
    return (count + problems_.serving.tensor_parallel - 1) / problems_.serving.tensor_parallel;
  }

  void add_layer(const Layer& layer, const WeightFormat& format) {
    for (const Json& dtype : problems_.dtypes) {
      Json fields = format.weights;
      fields.update({{"dtype", dtype}, {"bias_dtype", layer.bias ? dtype : "none"}});
      add_each_fusion(layer, fields, dtype, has_rms_norm());
      if (format.x_scale.empty()) continue;
      fields.update({{"dtype", "e4m3fn"}, {"x_scale", format.x_scale}, {"out_dtype", dtype}});
      add_each_fusion(layer, fields, dtype, /*fuses_norm=*/false);
    }
    if (format.x_scale.empty() || layer.in_features > kLargestDimension) return;
    if (format.x_scale == "group" && layer.in_features % 128 != 0) return;
    problems_.add_rows("quantize", layer.in_features, problems_.serving.max_tokens)["quantization"] =
        format.x_quantization;
  }

  // With and without its norm, and with and without what follows. Most of these share their kernels.
  void add_each_fusion(const Layer& layer, const Json& plain, const Json& dtype, bool fuses_norm) {
    Json fused = plain;
    fused.update(layer.epilogue);
    if (layer.place == Layer::Place::before_residual) fused["residual_dtype"] = dtype;
    for (Json fields : {plain, fused}) {
      const auto add = [&] {
        return problems_.add_linear(config_, layer.in_features,
                                    layer.rows / (fields.value("gated", false) ? 2 : 1), fields,
                                    problems_.serving.max_tokens);
      };
      if (!add()) return;
      if (layer.place != Layer::Place::after_norm || !fuses_norm) continue;
      fields.update({{"norm_dtype", dtype}, {"norm_residual_dtype", Json::array({"none", dtype})}});
      add();
    }
  }

  const JsonNode& config_;
  const Family& family_;
  const int64_t width_;
  Problems& problems_;
  const WeightFormat format_;
};

}  // namespace

void read_linear_layers(const JsonNode& config, const Family& family, int64_t model_width,
                        Problems& problems) {
  std::optional<int64_t> inner = dimension(config, {"intermediate_size", "n_inner", "d_ff", "ffn_dim",
                                                    "ffn_hidden_size", "decoder_ffn_dim", "hidden_dim"});
  // Models with a LayerNorm leave out what is four times the width.
  if (!inner && family.norm != Family::Norm::rms) inner = 4 * model_width;
  if (!inner || !has_heads(config))
    return problems.note(config,
                         "the linear layers are left out: it does not give the MLP's size and the heads");
  Layers layers(config, family, model_width, problems);
  layers.add_attention();
  layers.add_mlp(*inner);
  // Dense models of a family with experts have null or 0 here.
  if (const auto count = first_of(config, {"num_experts", "num_local_experts", "n_routed_experts"});
      count && count->integer(0, kLargestDimension) > 0) {
    layers.add_experts(
        count->integer(1, kLargestDimension),
        dimension(config, {"moe_intermediate_size", "expert_intermediate_size"}).value_or(*inner));
  }
  if (first_of(config, {"n_shared_experts", "shared_expert_intermediate_size", "mamba_num_heads",
                        "linear_value_head_dim"}))
    problems.note(config,
                  "the linear layers of shared experts and state-space blocks are left out; record a run to "
                  "cover them");
  if (const std::optional<int64_t> vocabulary = dimension(config, {"vocab_size"}))
    layers.add_head(*vocabulary);
}

}  // namespace kjit::model
