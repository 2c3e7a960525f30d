#include "workload/model.h"

#include <nlohmann/json.hpp>

#include "core/dtype.h"
#include "core/error.h"
#include "core/file.h"
#include "workload/model_family.h"

namespace kjit {
namespace {

// Keeps products of a config's numbers far from overflow.
constexpr int64_t kLargestDimension = int64_t{1} << 20;
// The most images that an --image-size is taken to stand for in one batch, guidance included.
constexpr int64_t kImagesPerBatch = 32;
constexpr int64_t kPixelsPerLatent = 64;
constexpr int64_t kPromptTokens = 512;
constexpr int64_t kMaxTokens = int64_t{1} << 36;

// Configs write null for a value that the model derives, so null counts as absent.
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

int64_t head_count(const JsonNode& config) {
  return required_dimension(config, "the number of heads",
                            {"num_attention_heads", "num_heads", "n_head", "n_heads"});
}

// Collects a model's problems in the form that a workload file has them.
class ModelReader {
 public:
  explicit ModelReader(const Serving& serving) : serving_(serving) {}

  void read(const JsonNode& root) {
    const std::optional<JsonNode> text = first_of(root, {"text_config", "llm_config", "language_config"});
    read_dtypes(root, text.value_or(root));
    read_part(text.value_or(root), family_of(text.value_or(root), root), serving_.max_tokens);

    const std::optional<JsonNode> vision = first_of(root, {"vision_config"});
    if (!vision) return;
    const Family* family = find_vision_family(name_of(*vision).value_or(name_of(root).value_or("")));
    if (family != nullptr && first_of(*vision, {"embed_dim", "hidden_size"})) {
      add_norm(family->norm, required_dimension(*vision, "the width", {"embed_dim", "hidden_size"}),
               std::nullopt);
    } else {
      note(*vision, "left out, because its family or its width is not known; record a run to cover it");
    }
  }

  Json problems = Json::array();
  std::vector<std::string> notes;

 private:
  using Norm = Family::Norm;
  using Rows = std::optional<int64_t>;  // the most there can be, if that is known

  static std::optional<std::string> name_of(const JsonNode& config) {
    const std::optional<JsonNode> name = first_of(config, {"_class_name", "model_type"});
    if (!name) return std::nullopt;
    return name->string();
  }

  void note(const JsonNode& where, std::string_view text) {
    notes.push_back(format("{}: {}", where.location(), text));
  }

  void read_dtypes(const JsonNode& root, const JsonNode& text) {
    const Words keys{"dtype", "torch_dtype"};
    const std::optional<JsonNode> stated = first_of(text, keys) ? first_of(text, keys) : first_of(root, keys);
    if (serving_.dtype) {
      dtypes_ = dtype_name(*serving_.dtype);
    } else if (stated) {
      const kj_dtype dtype = parse_dtype(stated->string()).value_or(kNoDtype);
      if (dtype == kNoDtype) {
        stated->refuse(format("{} is not f32, f16 or bf16; give --dtype", quote(stated->string())));
      }
      dtypes_ = dtype_name(dtype);
    } else {
      note(root, "it names no dtype, so f32, f16 and bf16 are all taken; --dtype picks one");
      dtypes_ = {"f32", "f16", "bf16"};
    }
  }

  // "layer_norm_epsilon" tells nothing: T5 and others use it for an RMSNorm.
  Family family_of(const JsonNode& config, const JsonNode& root) {
    const std::optional<std::string> name = name_of(config) ? name_of(config) : name_of(root);
    if (const Family* family = find_family(name.value_or(""))) return *family;
    const std::string why =
        name ? format("the family {} is not known", quote(*name)) : "it has no model_type or _class_name";
    if (!first_of(config, {"rms_norm_eps"})) {
      config.refuse(
          format("cannot tell which norm the model uses: {}, and it has no rms_norm_eps; write a workload, "
                 "or record one with KERNJIT_RECORD",
                 why));
    }
    note(config,
         format("{}; rms_norm_eps tells of an RMSNorm across its width, but any per-head norm is left out",
                why));
    return {"", Family::Layout::transformer, Norm::rms};
  }

  void read_part(const JsonNode& config, const Family& family, Rows tokens) {
    const size_t before = problems.size();
    if (family.layout == Family::Layout::transformer) read_transformer(config, family, tokens);
    if (family.layout == Family::Layout::diffusion_transformer) read_diffusion_transformer(config, family);
    if (family.layout == Family::Layout::unet) read_unet(config, family);
    if (problems.size() == before) note(config, "it uses none of this release's ops");
  }

  void read_transformer(const JsonNode& config, const Family& family, Rows tokens) {
    const int64_t width = required_dimension(config, "the model's width",
                                             {"hidden_size", "d_model", "n_embd", "n_embed", "dim"});
    weight_offset_ = family.weight_offset;
    add_norm(family.norm, width, tokens);
    add_with_own_dtype(add_norm(family.norm, width, tokens), {"residual_dtype"});
    add_state_space_norms(config, tokens);
    if (const std::optional<int64_t> vocabulary = dimension(config, {"vocab_size"})) {
      add("softmax", *vocabulary, tokens).update({{"dtype", "f32"}, {"log", {false, true}}});
    }
    for (const std::string_view latent : {"q_lora_rank", "kv_lora_rank"}) {
      if (const std::optional<int64_t> rank = dimension(config, {latent})) add_norm(Norm::rms, *rank, tokens);
    }
    if (family.heads == Family::Heads::plain) return;

    const int64_t heads = head_count(config);
    const int64_t head_width =
        dimension(config, {"head_dim", "attention_head_dim", "kv_channels", "d_kv"}).value_or(width / heads);
    if (family.heads == Family::Heads::normed_together) {
      const int64_t kv_heads =
          dimension(config, {"num_key_value_heads", "multi_query_group_num", "n_head_kv"}).value_or(heads);
      for (const int64_t count : {heads, kv_heads}) add_norm(Norm::rms, count * head_width, tokens);
      return;
    }
    add_head_norm(config, head_width, tokens);
    if (const std::optional<int64_t> global = dimension(config, {"global_head_dim"})) {
      add_head_norm(config, *global, tokens);
    }
  }

  // The gated norms of linear attention, which never have the offset, and of Mamba 2, with a weight for each
  // group.
  void add_state_space_norms(const JsonNode& config, Rows tokens) {
    if (const std::optional<int64_t> width = dimension(config, {"linear_value_head_dim"})) {
      const int64_t heads = required_dimension(config, "the linear heads", {"linear_num_value_heads"});
      add("rms_norm", *width, times(tokens, heads)).update({{"gate", "after"}, {"outer_dims", {1, 2}}});
    }
    if (const std::optional<int64_t> heads = dimension(config, {"mamba_num_heads"})) {
      const int64_t groups = dimension(config, {"n_groups", "mamba_n_groups"}).value_or(1);
      const int64_t width =
          *heads * required_dimension(config, "the width of a Mamba head", {"mamba_head_dim"}) / groups;
      add("rms_norm", width, times(tokens, groups))
          .update({{"gate", "before"}, {"per_head_weights", {false, true}}, {"outer_dims", {1, 2}}});
    }
  }

  void read_diffusion_transformer(const JsonNode& config, const Family& family) {
    constexpr int64_t kLatentsPerPatch = 4;
    const int64_t head_width = required_dimension(config, "the width of a head", {"attention_head_dim"});
    const Rows tokens = image_tokens(kLatentsPerPatch, kPromptTokens);
    add_norm(family.norm, head_count(config) * head_width, tokens);
    Json& modulated = add_norm(family.norm, head_count(config) * head_width, tokens);
    modulated["outer_dims"] = {1, 2};
    add_with_own_dtype(modulated, {"scale_dtype", "shift_dtype"});
    if (family.heads != Family::Heads::plain) add_head_norm(config, head_width, tokens);
  }

  // Each level halves the map's sides. Those with attention, and the middle block, have LayerNorms.
  void read_unet(const JsonNode& config, const Family& family) {
    const std::vector<JsonNode> channels = config.at("block_out_channels").elements();
    const std::vector<JsonNode> kinds = config.at("down_block_types").elements();
    if (kinds.size() != channels.size() || kinds.size() > 16) {
      config.refuse(format(
          "down_block_types has {} levels and block_out_channels {}; they must agree, and be 16 at most",
          kinds.size(), channels.size()));
    }
    const std::optional<JsonNode> middle = config.find("mid_block_type");
    const bool middle_attends = !middle || (!middle->is_null() && middle->string().ends_with("CrossAttn"));
    for (size_t level = 0; level < kinds.size(); ++level) {
      if (!kinds[level].string().starts_with("CrossAttn") && !(middle_attends && level + 1 == kinds.size())) {
        continue;
      }
      add_norm(family.norm, channels[level].integer(1, kLargestDimension),
               image_tokens(int64_t{1} << 2 * level, 0));
    }
  }

  [[nodiscard]] Rows image_tokens(int64_t latents_per_token, int64_t others) const {
    if (!serving_.image_pixels) return std::nullopt;
    return (*serving_.image_pixels / kPixelsPerLatent / latents_per_token + 1 + others) * kImagesPerBatch;
  }

  // Engines pass the heads as a dense tensor, as a slice of a fused QKV buffer, or as that with a batch axis.
  void add_head_norm(const JsonNode& config, int64_t head_width, Rows tokens) {
    const int64_t heads = head_count(config);
    if (heads % serving_.tensor_parallel != 0) {
      config.refuse(format("its {} heads do not divide among {} tensor-parallel ranks", heads,
                           serving_.tensor_parallel));
    }
    add_norm(Norm::rms, head_width, times(tokens, heads / serving_.tensor_parallel))["outer_dims"] = {1, 2,
                                                                                                      3};
  }

  static Rows times(Rows rows, int64_t factor) {
    return rows ? Rows(std::min(*rows, kMaxTokens) * factor) : rows;
  }

  Json& add(std::string_view op, int64_t cols, Rows rows) {
    Json problem{{"op", op}, {"dtype", dtypes_}, {"cols", cols}};
    if (rows) problem["rows"] = {{"min", 1}, {"max", std::min(*rows, kMaxTokens)}};
    return problems.emplace_back(std::move(problem));
  }

  Json& add_norm(Norm norm, int64_t cols, Rows rows) {
    Json& problem = add(norm == Norm::rms ? "rms_norm" : "layer_norm", cols, rows);
    if (norm == Norm::layer_without_bias) problem["bias_dtype"] = "none";
    if (norm == Norm::layer_without_weights) problem["weight_dtype"] = "none";
    if (norm == Norm::rms && weight_offset_) problem["weight_offset"] = true;
    return problem;
  }

  // Replaces the last problem by one for each dtype, with these fields set to that dtype too.
  void add_with_own_dtype(Json last, const Words& fields) {
    problems.erase(problems.size() - 1);
    for (const Json& dtype : dtypes_) {
      last["dtype"] = dtype;
      for (const std::string_view field : fields) last[std::string(field)] = dtype;
      problems.push_back(last);
    }
  }

  bool weight_offset_ = false;
  const Serving& serving_;
  Json dtypes_;
};

std::vector<std::string> configs_in(const std::string& folder) {
  std::vector<std::string> named;
  std::vector<std::string> others;
  for (const std::string& name : list_directory(folder)) {
    const std::string path = format("{}/{}", folder, name);
    if (name.starts_with('.')) continue;
    if (name.ends_with(".json") && is_file(path)) (name == "config.json" ? named : others).push_back(path);
    if (is_file(path + "/config.json")) named.push_back(path + "/config.json");
  }
  if (named.empty() && others.empty()) {
    refuse("{}: there is no config.json in this folder or its subfolders", folder);
  }
  return named.empty() ? others : named;
}

}  // namespace

ModelWorkload read_model(const JsonNode& config, const Serving& serving, OpList ops) {
  ModelReader reader(serving);
  reader.read(config);
  const Json workload{{"format", 1}, {"problems", reader.problems}};
  return {merge_ranges(
              read_workload(JsonNode::parse(workload.dump(), "the workload of " + config.location()), ops)),
          reader.notes};
}

ModelWorkload read_models(const std::string& path, const Serving& serving, OpList ops) {
  ModelWorkload all;
  for (const std::string& file : is_directory(path) ? configs_in(path) : std::vector{path}) {
    all.append(read_model(JsonNode::read(file), serving, ops));
  }
  all.workload = merge_ranges(all.workload);
  return all;
}

}  // namespace kjit
