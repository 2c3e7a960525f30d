// Users' variants of attention. A problem names one by a hash of its source, which the process must have
// been given: so a table or a workload never brings code with it.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/json.h"
#include "ops/attention/expression_tensors.h"

struct kj_expression {
  int32_t id;
  std::string score;  // this and the next three are the source, which makes it again in another process
  std::string mask;
  std::vector<std::string> argument_names;
  std::vector<kjit::attention::TensorDeclaration> tensors;
  std::string code;  // defines kj::attention::user::Expression
  const kj_expression* older;
};

namespace kjit::attention {

// An empty `score` or `mask` changes nothing. Expressions are never destroyed, and none is kept twice.
const kj_expression& add_expression(std::string_view score, std::string_view mask,
                                    const std::vector<std::string>& argument_names,
                                    const std::vector<std::string>& tensor_declarations = {});
const kj_expression& read_expression(const JsonNode& root);

const kj_expression& find_expression(int32_t id);

}  // namespace kjit::attention
