// The problems of language models and other transformers.
#include "models/model_problems.h"

namespace kjit::model {
namespace {

// The gated norms of linear attention, which never have the offset, and of Mamba 2, with a weight for each
// group.
void add_state_space_norms(const Config& config, Most tokens, Problems& problems) {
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

void add_query_and_key_norms(const Config& config, const Family& family, int64_t width, Problems& problems) {
  const Most tokens = problems.serving.max_tokens;
  if (!has_heads(config) || latent_heads(config)) return;
  for (const LayerHeads& layer : layer_heads(config, width)) {
    if (family.has(Trait::norm_all_heads)) {
      for (const int64_t count : {head_count(config), layer.kv_heads})
        problems.add_norm(Family::Norm::rms, count * layer.head_dim, tokens);
    }
    if (family.has(Trait::norm_each_head)) {
      config.mark_read("use_qk_norm");
      problems.add_head_norm(config, layer.head_dim, tokens);
    }
    if (family.has(Trait::unweighted_heads) && is_on(config, {"use_qk_norm"}, true))
      problems.add_head_norm(config, layer.head_dim, tokens)
          .update({{"weight_dtype", "none"}, {"round_before_weight", false}});
  }
}

}  // namespace

int64_t model_width(const Config& config) {
  // Where a vision tower has both, hidden_size is that of its output.
  config.mark_read("hidden_size");
  return required_dimension(
      config, "the model's width",
      {config.find("embed_dim") ? "embed_dim" : "hidden_size", "d_model", "n_embd", "n_embed", "dim"});
}

void read_transformer(const Config& config, const Family& family, Problems& problems) {
  const Most tokens = problems.serving.max_tokens;
  const int64_t width = model_width(config);
  problems.weight_offset = family.has(Trait::weight_offset);
  problems.add_norm(family.norm, width, tokens);
  problems.add_norm_after_residual(family.norm, width, tokens);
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
  read_patch_embedding(config, family, width, problems);
  read_attention(config, family, width, problems);
  read_rope(config, family, width, problems);
  read_linear_layers(config, family, width, problems);
}

}  // namespace kjit::model
