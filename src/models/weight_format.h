// From a config's quantization_config to the fields of its linear layers.
#pragma once

#include "models/model_problems.h"

namespace kjit::model {

struct WeightFormat {
  Json weights = Json::object();  // the fields that tell it. None, for weights in the model's dtype.
  std::string x_scale{};          // if its activations are fp8 too
  std::string x_quantization{};   // that makes them so
  bool spares_attention = false;  // some or all of attention's layers keep the model's dtype
  bool covers_head = false;
};

// One that `linear` cannot read gives a note, and plain weights.
WeightFormat weight_format_of(Problems& problems);

}  // namespace kjit::model
