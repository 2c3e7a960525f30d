// A model's config, which remembers the keys that were read, so that the others are not passed over in
// silence.
#pragma once

#include <set>

#include "core/json.h"

namespace kjit::model {

// Keeps products of a config's numbers far from overflow.
inline constexpr int64_t kLargestDimension = int64_t{1} << 20;

class Config : public JsonNode {
 public:
  // NOLINTNEXTLINE(google-explicit-constructor): any object within a config is one too
  Config(JsonNode node) : JsonNode(std::move(node)) {}

  void mark_read(std::string_view key) const { read_->emplace(key); }
  // Those that were not read, and may add a layer or change one's shape.
  [[nodiscard]] Words unread_keys() const;

 private:
  std::shared_ptr<std::set<std::string, std::less<>>> read_ =
      std::make_shared<std::set<std::string, std::less<>>>();
};

// The value of the first key that the config has. Configs write null for what the model derives, so null
// counts as absent. The later keys count as read only if they agree.
std::optional<JsonNode> first_of(const Config& config, const Words& keys);
std::optional<int64_t> dimension(const Config& config, const Words& keys);
// 0, which configs write for a part that the model lacks, counts as absent too.
std::optional<int64_t> dimension_if_any(const Config& config, const Words& keys);
int64_t required_dimension(const Config& config, std::string_view what, const Words& keys);
bool is_on(const Config& config, const Words& keys, bool otherwise);

int64_t head_count(const Config& config);
bool has_heads(const Config& config);
int64_t head_dim_of(const Config& config, int64_t model_width);
int64_t kv_head_count(const Config& config);

}  // namespace kjit::model
