// Fills in a Description from its JSON. read_tensors.cpp and read_variants.cpp have those two lists.
#pragma once

#include "ops/user/description.h"

namespace kjit::user {

std::vector<JsonNode> list_at(const JsonNode& node, std::string_view key, size_t least, size_t most);
bool is_set(const JsonNode& node, std::string_view key);
std::optional<Formula> formula_at(const JsonNode& node, std::string_view key, const Words& variables);

class DescriptionReader {
 public:
  DescriptionReader(const JsonNode& root, Description& description) : root_(root), own_(description) {}

  void read();

 private:
  std::string_view identifier(const JsonNode& node);
  std::string_view new_name(const JsonNode& node, Words& taken);
  // For a name that a key of `node` brings with it.
  std::string_view derived_name(const JsonNode& node, std::string name);
  int next_slot(const JsonNode& node, bool compiled);
  Field add_field(const JsonNode& node, std::string_view name, bool compiled, bool flag, int64_t least);
  [[nodiscard]] ValueRange range_of(const JsonNode& node) const;

  void read_dtypes();
  void read_dimension(const JsonNode& node);
  void read_scalar(const JsonNode& node);

  void read_tensor(const JsonNode& node, const Words& dimensions);
  DtypeSet read_tensor_dtypes(const JsonNode& node, TensorArgument& tensor);
  void require_complete_shapes();

  void read_variant(const JsonNode& node);
  [[nodiscard]] std::optional<Choice> choice_at(std::string_view key) const;

  const JsonNode& root_;
  Description& own_;
  Words taken_{"op", "note", "dtype", "aligned", "element_size", "T", "kThreads", "dependent_launch"};
  Words variant_names_;
  Words variables_ = Words(kMaxVariables);
  int compiled_ = kAligned + 1;
  int sizes_ = 0;
};

}  // namespace kjit::user
