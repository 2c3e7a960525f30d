// From a Hugging Face or diffusers config to the problems that serving the model brings.
#pragma once

#include "workload/workload.h"

namespace kjit {

// How the model is served. Whatever is left out is taken to be anything, so that nothing is missed.
struct Serving {
  std::optional<kj_dtype> dtype;  // in place of the config's
  int64_t tensor_parallel = 1;
  std::optional<int64_t> max_tokens;                      // in one forward pass, over the whole batch
  std::optional<std::pair<int64_t, int64_t>> image_size;  // of the largest image
  std::string layout;                                     // of images: "nchw" or "nhwc"
  int64_t page_size = 16;                                 // of the KV cache
  std::optional<kj_dtype> kv_dtype;                       // of a paged cache, if it is not the model's
};

// Refuses a member by its name.
Serving read_serving(const kj_serving& given);

struct ModelWorkload {
  Workload workload;
  std::vector<std::string> notes;  // what was assumed or left out

  void append(const ModelWorkload& other) {
    workload.insert(workload.end(), other.workload.begin(), other.workload.end());
    notes.insert(notes.end(), other.notes.begin(), other.notes.end());
  }
};

// As opposed to one of kernjit's own files.
bool is_model_config(const JsonNode& root);

ModelWorkload read_model(const JsonNode& config, const Serving& serving, OpList ops);

// A file; or a folder's config.json and those of its subfolders; or, if it has none, its .json files.
ModelWorkload read_models(const std::string& path, const Serving& serving, OpList ops);

}  // namespace kjit
