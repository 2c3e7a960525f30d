// A transformer's linear layers. Each comes alone, and fused with the steps around it.
#include "models/weight_format.h"
#include "ops/experts/experts.h"

namespace kjit::model {
namespace {

// Of a config's name for it, or "" if no op fuses it.
std::string_view activation_of(const Config& config, const Family& family, Problems& problems) {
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
  if (name == "gelu") return "gelu";
  if (name == "relu") return "relu";
  if (name != "relu2" && name != "quick_gelu")
    problems.note(*stated, format("the activation {} is not known, so it is not fused", quote(name)));
  return "";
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
  Layers(const Config& config, const Family& family, int64_t width, Problems& problems)
      : config_(config),
        family_(family),
        width_(width),
        problems_(problems),
        format_(weight_format_of(problems)) {}

  void add_attention() {
    using enum Layer::Place;
    const int64_t heads = problems_.heads_of_a_rank(config_);
    const bool bias = is_on(config_, {"attention_bias"}, has_biases());
    const auto add = [&](const Layer& layer) {
      add_layer(layer, format_);
      if (format_.spares_attention) add_layer(layer, {});
    };
    if (const std::optional<LatentHeads> own = latent_heads(config_)) {
      const std::optional<int64_t> query_rank = dimension(config_, {"q_lora_rank"});
      add({width_, query_rank.value_or(0) + own->rank + own->rotary, bias, after_norm});
      add({query_rank.value_or(width_), heads * (own->plain + own->rotary), false, after_norm});
      add({own->rank, heads * (own->plain + own->value), false, after_norm});
      return add({heads * own->value, width_, bias, before_residual});
    }
    const bool qkv_bias =
        is_on(config_, {"qkv_bias", "add_qkv_bias", "use_qkv_bias"}, bias || family_.has(Trait::qkv_bias));
    const int64_t query_parts = is_on(config_, {"attn_output_gate"}, family_.has(Trait::output_gate)) ? 2 : 1;
    for (const LayerHeads& layer : layer_heads(config_, width_)) {
      const int64_t kv_heads = (layer.values_are_keys ? 1 : 2) * problems_.kv_heads_of_a_rank(layer);
      add({width_, (query_parts * heads + kv_heads) * layer.head_dim, qkv_bias, after_norm});
      add({heads * layer.head_dim, width_, bias, before_residual});
    }
  }

  // The projections into and out of linear attention and Mamba 2.
  void add_state_space_blocks() {
    using enum Layer::Place;
    const auto size = [&](const Words& keys) {
      return required_dimension(config_, "a state-space block's size", keys);
    };
    // They run no op of ours.
    for (const std::string_view key :
         {"linear_conv_kernel_dim", "conv_kernel", "use_conv_bias", "expand", "mamba_hidden_act"})
      config_.mark_read(key);
    if (first_of(config_, {"linear_value_head_dim"}) && first_of(config_, {"linear_key_head_dim"})) {
      const int64_t heads = of_a_rank(size({"linear_num_value_heads"}));
      const int64_t values = heads * size({"linear_value_head_dim"});
      const int64_t keys = of_a_rank(size({"linear_num_key_heads"})) * size({"linear_key_head_dim"});
      add_layer({width_, 2 * (keys + values), false, after_norm}, format_);
      add_layer({width_, 2 * heads, false, after_norm}, {});
      add_layer({values, width_, false, before_residual}, format_);
    }
    if (first_of(config_, {"mamba_num_heads"}) && first_of(config_, {"ssm_state_size"})) {
      const int64_t heads = of_a_rank(size({"mamba_num_heads"}));
      const int64_t inner = heads * size({"mamba_head_dim"});
      const int64_t groups = of_a_rank(dimension(config_, {"n_groups", "mamba_n_groups"}).value_or(1));
      const bool bias = is_on(config_, {"mamba_proj_bias"}, false);
      add_layer({width_, 2 * (inner + groups * size({"ssm_state_size"})) + heads, bias, after_norm}, format_);
      add_layer({inner, width_, bias, before_residual}, format_);
    }
  }

  // They run as one MLP. Qwen's has a gate of its own.
  void add_shared_experts(int64_t routed_inner) {
    const int64_t count = dimension_if_any(config_, {"n_shared_experts", "num_shared_experts"})
                              .value_or(family_.has(Trait::shared_expert) ? 1 : 0);
    if (const auto own = dimension_if_any(config_, {"shared_expert_intermediate_size"})) {
      add_mlp(*own);
      add_layer({width_, 1, false, Layer::Place::after_norm}, {});
    } else if (count > 0) {
      add_mlp(
          dimension_if_any(config_, {"moe_shared_expert_intermediate_size"}).value_or(count * routed_inner));
    }
  }

  void add_mlp(int64_t whole_inner) {
    const int64_t inner = of_a_rank(whole_inner);
    const std::string_view activation = activation_of(config_, family_, problems_);
    const bool clamped = first_of(config_, {"swiglu_limit"}).has_value();  // gpt-oss
    const bool bias = is_on(config_, {"mlp_bias"}, has_biases() || clamped);
    const bool gated = is_on(config_, {"is_gated_act"},
                             !family_.has(Trait::ungated_mlp) &&
                                 (activation == "silu" || (has_rms_norm() && activation != "relu")));
    config_.mark_read("feed_forward_proj");  // T5 derives is_gated_act and dense_act_fn from it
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
    const int64_t top_k =
        dimension(config_, {"num_experts_per_tok", "top_k_experts", "experts_per_token"}).value_or(1);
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
                   {"scoring", (scoring ? scoring->string() == "sigmoid" : family_.has(Trait::sigmoid_router))
                                   ? "sigmoid"
                                   : "softmax"},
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
    return is_on(config_, {"use_bias", "bias", "enable_bias"}, family_.norm == Family::Norm::layer);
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

  const Config& config_;
  const Family& family_;
  const int64_t width_;
  Problems& problems_;
  const WeightFormat format_;
};

}  // namespace

void read_linear_layers(const Config& config, const Family& family, int64_t model_width, Problems& problems) {
  std::optional<int64_t> inner =
      dimension(config, {"intermediate_size", "n_inner", "d_ff", "ffn_dim", "ffn_hidden_size",
                         "decoder_ffn_dim", "encoder_ffn_dim", "hidden_dim"});
  if (const std::optional<JsonNode> ratio = first_of(config, {"mlp_ratio"}); ratio && !inner)
    inner = static_cast<int64_t>(std::clamp(ratio->number() * static_cast<double>(model_width), 1.0, 0x1p30));
  // Models with a LayerNorm leave out what is four times the width.
  if (!inner && family.norm != Family::Norm::rms) inner = 4 * model_width;
  if (!inner || !has_heads(config))
    return problems.note_gap(config,
                             "the linear layers are left out: it does not give the MLP's size and the heads");
  Layers layers(config, family, model_width, problems);
  layers.add_attention();
  layers.add_mlp(*inner);
  if (const std::optional<int64_t> dense = dimension(config, {"intermediate_size_mlp"}))
    layers.add_mlp(*dense);
  if (const auto count = dimension_if_any(config, {"num_experts", "num_local_experts", "n_routed_experts"})) {
    config.mark_read("enable_moe_block");
    const int64_t routed_inner =
        dimension(config, {"moe_intermediate_size", "expert_intermediate_size"}).value_or(*inner);
    layers.add_experts(*count, routed_inner);
    layers.add_shared_experts(routed_inner);
  }
  layers.add_state_space_blocks();
  if (const std::optional<int64_t> vocabulary = dimension(config, {"vocab_size"}))
    layers.add_head(*vocabulary);
}

}  // namespace kjit::model
