// The problems of language models and other transformers.
#include "models/model_problems.h"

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

}  // namespace

void read_transformer(const JsonNode& config, const Family& family, Problems& problems) {
  const Most tokens = problems.serving.max_tokens;
  const int64_t width =
      required_dimension(config, "the model's width", {"hidden_size", "d_model", "n_embd", "n_embed", "dim"});
  problems.weight_offset = family.weight_offset;
  problems.add_norm(family.norm, width, tokens);
  problems.add_norm(family.norm, width, tokens);
  problems.give_own_dtype({"residual_dtype"});
  add_state_space_norms(config, tokens, problems);
  if (const std::optional<int64_t> vocabulary = dimension(config, {"vocab_size"})) {
    problems.add_rows("softmax", *vocabulary, tokens).update({{"dtype", "f32"}, {"log", {false, true}}});
  }
  for (const std::string_view latent : {"q_lora_rank", "kv_lora_rank"}) {
    if (const std::optional<int64_t> rank = dimension(config, {latent})) {
      problems.add_norm(Family::Norm::rms, *rank, tokens);
    }
  }
  add_query_and_key_norms(config, family, width, problems);
  read_attention(config, width, problems);
  read_linear_layers(config, family, width, problems);
}

}  // namespace kjit::model
