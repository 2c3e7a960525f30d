// Users' variants of attention, and their epilogues. A problem names one by a hash of its source, which the
// process must have been given: so a table or a workload never brings code with it.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/json.h"
#include "core/text.h"
#include "ops/expression/declaration.h"

struct kj_expression {
  int32_t id;
  std::string score;  // this and the next four are the source, which makes it again in another process
  std::string mask;
  std::string epilogue;
  std::vector<std::string> argument_names;
  std::vector<kjit::TensorDeclaration> tensors;
  std::string code;  // see ops/expression/code.h
  const kj_expression* older;

  [[nodiscard]] bool is_epilogue() const { return !epilogue.empty(); }
  // Of the arguments, and then of the tensors.
  [[nodiscard]] kjit::Words input_names() const;
};

namespace kjit {

// What a user writes: an epilogue, or else a score, a mask or both.
struct ExpressionText {
  std::string score{};
  std::string mask{};
  std::string epilogue{};
  std::vector<std::string> arguments{};
  std::vector<std::string> tensors{};
};

// Expressions are never destroyed, and none is kept twice.
const kj_expression& add_expression(const ExpressionText& text);
const kj_expression& read_expression(const JsonNode& root);

// Each of these refuses an expression of the other kind.
void require_kind(const kj_expression& expression, bool epilogue);
const kj_expression& find_expression(int32_t id);
const kj_expression& find_epilogue(int32_t id);

}  // namespace kjit
