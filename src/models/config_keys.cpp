// The keys of a config that are known to change no kernel. Any other that is set and was not read gets a
// note.
#include <algorithm>

#include "models/config.h"

namespace kjit::model {
namespace {

// Between spaces. A star at either end stands for any text, and "=" allows one value only.
constexpr std::string_view kIdleKeys =
    // Bookkeeping, tokens and generation
    "_* architectures auto_map model_type *_version *dtype id2label label2id num_labels problem_type "
    "finetuning_task task_specific_params tokenizer_class *_token_id *_token_ids *_token_index *_tokens "
    "padding_idx use_cache cache_implementation output_attentions output_hidden_states output_past "
    "output_router_logits return_dict *logits_to_keep max_length min_length do_sample temperature top_k "
    "top_p "
    "typical_p num_beams num_beam_groups num_return_sequences *_penalty early_stopping no_repeat_ngram_size "
    "forced_decoder_ids summary_* pretraining_tp ep_size use_mamba_kernels tie_word_embeddings "
    "is_encoder_decoder is_decoder "
    // Heads for other tasks
    "pooler_* classifier_* encoder_stride use_mask_token median_filter_width apply_layernorm "
    "reshape_hidden_states "
    // Training
    "*dropout* *pdrop *layerdrop drop_path_rate initializer_* init_std *_coef aux_loss_alpha seq_aux "
    "router_jitter_noise gradient_checkpointing rescale_prenorm_residual mask_time_* mask_feature_* "
    "apply_spec_augment time_step_* "
    // Numbers that are run-time arguments
    "*_eps *_epsilon *_multiplier *_scale *_scaling_factor scaling_factor shift_factor *_scale_factor "
    "layerscale_value query_pre_attn_scalar final_logit_softcapping scale_attn_* scale_embedding "
    "scale_decoder_outputs rope_* "
    "*_rope_theta rotary_emb_base no_rope_* norm_topk_prob n_group topk_group topk_method latents_mean "
    "latents_std freq_shift flip_sin_to_cos downsample_padding interpolation_scale force_upcast "
    // Lengths, and the sizes of embedding tables
    "*max_position_embeddings n_positions n_ctx seq_length max_seq_len initial_context_length "
    "max_source_positions max_target_positions image_size sample_size type_vocab_size "
    "num_position_embeddings "
    "position_embedding_size pos_embed_max_size relative_attention_* *_seq_length *_per_image "
    "default_output_length chunk_size vocab_size_per_layer_input position_embedding_type=absolute "
    // How many layers there are of each kind, and in which order
    "*_layers n_layer depth transformer_layers_per_block first_k_dense_replace moe_layer_freq "
    "decoder_sparse_step "
    "*_interval *_layer_step *_pattern *_indexes mlp_layer_types use_parallel_residual parallel_attn "
    "do_layer_norm_before stage_names out_features out_indices "
    // A denoiser's conditions, which only its linear layers see
    "cross_attention_dim joint_attention_dim pooled_projection_dim caption_* guidance_embeds axes_dims_rope "
    "addition_embed_type=text_time addition_embed_type_num_heads addition_time_embed_dim "
    "projection_class_embeddings_input_dim time_embedding_type num_embeds_ada_norm use_linear_projection "
    "resnet_time_scale_shift=default act_fn=silu attention_type=default activation_fn=gelu-approximate "
    "mid_block_add_attention use_quant_conv use_post_quant_conv";

bool matches(std::string_view pattern, std::string_view key, const JsonNode& value) {
  if (const size_t equals = pattern.find('='); equals != std::string_view::npos)
    return key == pattern.substr(0, equals) && value.is_string() &&
           value.string() == pattern.substr(equals + 1);
  const bool open_start = pattern.starts_with('*');
  const bool open_end = pattern.ends_with('*');
  pattern.remove_prefix(open_start ? 1 : 0);
  pattern.remove_suffix(open_end ? 1 : 0);
  if (open_start && open_end) return key.find(pattern) != std::string_view::npos;
  return open_start ? key.ends_with(pattern) : open_end ? key.starts_with(pattern) : key == pattern;
}

}  // namespace

Words Config::unread_keys() const {
  const std::vector<std::string> idle = split(kIdleKeys, " ");
  Words unread = keys();
  std::erase_if(unread, [&](std::string_view key) {
    const JsonNode value = at(key);
    // What is off adds nothing, but a layer without its bias or its weights is another kernel.
    const bool removes = !value.is_null() && (key.ends_with("bias") || key.ends_with("affine"));
    return read_->contains(key) || (value.is_nothing() && !removes) ||
           std::ranges::any_of(idle,
                               [&](const std::string& pattern) { return matches(pattern, key, value); });
  });
  return unread;
}

}  // namespace kjit::model
