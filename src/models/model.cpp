#include "models/model.h"

#include "core/dtype.h"
#include "core/error.h"
#include "core/file.h"
#include "models/model_problems.h"

namespace kjit {
namespace {

using model::Config;
using model::first_of;

std::optional<std::string> family_name(const Config& config) {
  const std::optional<JsonNode> name = first_of(config, {"_class_name", "model_type"});
  if (!name) return std::nullopt;
  return name->string();
}

Json dtypes_of(const Config& root, const Config& text, model::Problems& problems) {
  if (problems.serving.dtype) return Json::array({dtype_name(*problems.serving.dtype)});
  const Words keys{"dtype", "torch_dtype"};
  const std::optional<JsonNode> stated = first_of(text, keys) ? first_of(text, keys) : first_of(root, keys);
  if (!stated) {
    problems.note(root, "it names no dtype, so f32, f16 and bf16 are all taken; --dtype picks one");
    return {"f32", "f16", "bf16"};
  }
  const kj_dtype dtype = parse_dtype(stated->string()).value_or(kNoDtype);
  if (!kFloats.has(dtype))
    stated->refuse(format("{} is not f32, f16 or bf16; give --dtype", quote(stated->string())));
  return Json::array({dtype_name(dtype)});
}

// "layer_norm_epsilon" tells nothing: T5 and others use it for an RMSNorm.
Family family_of(const Config& config, const Config& root, model::Problems& problems) {
  const std::optional<std::string> name = family_name(config) ? family_name(config) : family_name(root);
  if (const std::optional<Family> family = find_family(name.value_or(""))) return *family;
  const std::string why =
      name ? format("the family {} is not known", quote(*name)) : "it has no model_type or _class_name";
  if (!first_of(config, {"rms_norm_eps"})) {
    config.refuse(
        format("cannot tell which norm the model uses: {}, and it has no rms_norm_eps; {}, and so "
               "does a recording with KERNJIT_RECORD",
               why, model::kAdviceToTrace));
  }
  problems.note_gap(
      config,
      format("{}; rms_norm_eps tells of an RMSNorm across its width, but any per-head norm is left out",
             why));
  return {"", Family::Layout::transformer, Family::Norm::rms};
}

void note_unread_keys(const Config& config, model::Problems& problems) {
  Words plain;
  for (const std::string_view key : config.unread_keys()) {
    if (const JsonNode value = config.at(key); value.is_object()) {
      problems.note_gap(value, "this sub-config is not understood, and is left out");
    } else {
      plain.push_back(key);
    }
  }
  if (!plain.empty())
    problems.note_gap(
        config, format("these keys are not understood, and may shape the model: {}", join(plain, ", ")));
}

void read_vision(const Config& vision, const Config& root, model::Problems& problems) {
  const std::optional<Family> family =
      find_vision_family(family_name(vision).value_or(family_name(root).value_or("")));
  if (!family || !first_of(vision, {"embed_dim", "hidden_size"}))
    return problems.note_gap(vision, "left out, because its family or its width is not known");
  model::read_vision_tower(vision, *family, problems);
  note_unread_keys(vision, problems);
}

void read_config(const Config& root, model::Problems& problems) {
  const std::optional<JsonNode> text = first_of(root, {"text_config", "llm_config", "language_config"});
  const Config config = text ? Config(*text) : root;
  problems.dtypes = dtypes_of(root, config, problems);
  problems.quantization = first_of(root, {"quantization_config"});
  if (!problems.quantization) problems.quantization = first_of(config, {"quantization_config"});
  switch (const Family family = family_of(config, root, problems); family.layout) {
    using enum Family::Layout;
    case transformer: model::read_transformer(config, family, problems); break;
    case diffusion_transformer: model::read_diffusion_transformer(config, family, problems); break;
    case unet:
    case control_net: model::read_unet(config, problems, family.layout == unet); break;
    case autoencoder: model::read_autoencoder(config, problems); break;
  }
  if (const std::optional<JsonNode> vision = first_of(root, {"vision_config"}))
    read_vision(*vision, root, problems);
  note_unread_keys(config, problems);
  if (text) note_unread_keys(root, problems);
}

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

bool is_model_config(const JsonNode& root) {
  return root.is_object() && !root.find("problems") &&
         first_of(root, {"model_type", "_class_name", "rms_norm_eps"}).has_value();
}

ModelWorkload read_model(const JsonNode& config, const Serving& serving, OpList ops) {
  model::Problems problems{serving};
  read_config(config, problems);
  const Json workload{{"format", 1}, {"problems", problems.list}};
  return {merge_ranges(
              read_workload(JsonNode::parse(workload.dump(), "the workload of " + config.location()), ops)),
          problems.notes};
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
