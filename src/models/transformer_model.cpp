// The problems of language models and other transformers.
#include "models/model_problems.h"
#include "ops/rope/rope.h"

namespace kjit::model {
namespace {

// The gated norms of linear attention, which never have the offset, and of Mamba 2, with a weight for each
// group.
void add_state_space_norms(const JsonNode& config, Most tokens, Problems& problems) {
  if (const std::optional<int64_t> width = dimension(config, {"linear_value_head_dim"})) {
    const int64_t heads = required_dimension(config, "the linear heads", {"linear_num_value_heads"});
    problems.add_rows("rms_norm", *width, times(tokens, heads))
        .update({{"gate", "after"}, {"outer_dims", {1, 2}}});
  }
  if (const std::optional<int64_t> heads = dimension(config, {"mamba_num_heads"})) {
    const int64_t groups = dimension(config, {"n_groups", "mamba_n_groups"}).value_or(1);
    const int64_t width =
        *heads * required_dimension(config, "the width of a Mamba head", {"mamba_head_dim"}) / groups;
    problems.add_rows("rms_norm", width, times(tokens, groups))
        .update({{"gate", "before"}, {"per_head_weights", {false, true}}, {"outer_dims", {1, 2}}});
  }
}

void add_query_and_key_norms(const JsonNode& config, const Family& family, int64_t width,
                             Problems& problems) {
  const Most tokens = problems.serving.max_tokens;
  if (family.heads == Family::Heads::normed_together) {
    for (const int64_t count : {head_count(config), kv_head_count(config)}) {
      problems.add_norm(Family::Norm::rms, count * head_dim_of(config, width), tokens);
    }
  }
  if (family.heads != Family::Heads::normed_each) return;
  problems.add_head_norm(config, head_dim_of(config, width), tokens);
  if (const std::optional<int64_t> global = dimension(config, {"global_head_dim"})) {
    problems.add_head_norm(config, *global, tokens);
  }
}

void add_rope(const JsonNode& config, const Family& family, int64_t width, Problems& problems) {
  const JsonNode own = first_of(config, {"rope_parameters", "rope_scaling"}).value_or(config);
  if (!has_heads(config) ||
      (!first_of(config, {"rope_theta", "rope_parameters"}) && family.norm != Family::Norm::rms))
    return;
  const int64_t head_dim = head_dim_of(config, width);
  const bool is_plain = !first_of(config, {"kv_lora_rank", "partial_rotary_factor", "rotary_pct",
                                           "global_head_dim", "relative_attention_num_buckets"}) &&
                        !first_of(own, {"partial_rotary_factor", "mrope_section"});
  if (!is_plain || head_dim < 2 || head_dim % 2 != 0 || head_dim > rope::kMaxHeadDim)
    return problems.note(
        config,
        "rope is left out, since it does not rotate whole heads by one position; record a run to cover it");
  const int64_t normalized = family.heads == Family::Heads::normed_each ? head_dim : 0;
  problems.add("rope", {{"head_dim", head_dim}, {"q_norm_dim", normalized}, {"k_norm_dim", normalized}}, {});
  if (problems.serving.kv_dtype && *problems.serving.kv_dtype != KJ_E5M2) {
    problems.list.back()["cache_dtype"] = dtype_name(*problems.serving.kv_dtype);
  } else {
    problems.give_own_dtype({"cache_dtype"});
  }
}

}  // namespace

void read_transformer(const JsonNode& config, const Family& family, Problems& problems) {
  const Most tokens = problems.serving.max_tokens;
  const int64_t width =
      required_dimension(config, "the model's width", {"hidden_size", "d_model", "n_embd", "n_embed", "dim"});
  problems.weight_offset = family.weight_offset;
  problems.add_norm(family.norm, width, tokens);
  problems.add_norm(family.norm, width, tokens);
  problems.give_own_dtype({"residual_dtype"});
  // As transformers' own modules round, which a patched model keeps.
  if (family.norm == Family::Norm::rms && !family.weight_offset)
    problems.add_norm(family.norm, width, tokens)["round_before_weight"] = true;
  add_state_space_norms(config, tokens, problems);
  if (const std::optional<int64_t> vocabulary = dimension(config, {"vocab_size"})) {
    problems.add_rows("softmax", *vocabulary, tokens).update({{"dtype", "f32"}, {"log", {false, true}}});
    problems.add("sample", {{"dtype", "f32"}, {"cols", *vocabulary}}, {});
  }
  for (const std::string_view latent : {"q_lora_rank", "kv_lora_rank"}) {
    if (const std::optional<int64_t> rank = dimension(config, {latent})) {
      problems.add_norm(Family::Norm::rms, *rank, tokens);
    }
  }
  add_query_and_key_norms(config, family, width, problems);
  read_attention(config, width, problems);
  add_rope(config, family, width, problems);
  read_linear_layers(config, family, width, problems);
}

}  // namespace kjit::model
