#include "core/error.h"
#include "models/model.h"
#include "ops/attention/attention.h"
#include "ops/common/images.h"

namespace kjit {
namespace {

std::optional<int64_t> word_of(std::string_view name, const char* given, const Field& field) {
  if (given == nullptr || *given == '\0') return std::nullopt;
  try {
    return field.parse(lowercase(given));
  } catch (const Error& error) {
    refuse("{}: {}", name, error.what());
  }
}

std::optional<int64_t> count_of(std::string_view name, int64_t given, int64_t most) {
  if (given < 0 || given > most) refuse("{}: {} is not from 1 to {}", name, given, most);
  return given == 0 ? std::nullopt : std::optional(given);
}

}  // namespace

Serving read_serving(const kj_serving& given) {
  constexpr int64_t kMaxRanks = 4096;
  constexpr int64_t kMaxImageSide = 65536;
  Serving serving;
  serving.dtype = word_of("dtype", given.dtype, kDtypeField);
  serving.kv_dtype = word_of("kv_dtype", given.kv_dtype, dtype_field("", 0, attention::kKvDtypes));
  if (const auto layout = word_of("layout", given.layout, word_field("", 0, kLayoutWords)))
    serving.layout = kLayoutWords[*layout];
  serving.max_tokens = count_of("max_tokens", given.max_tokens, INT32_MAX);
  serving.tensor_parallel = count_of("tensor_parallel", given.tensor_parallel, kMaxRanks).value_or(1);
  serving.page_size =
      count_of("page_size", given.page_size, attention::kPageSizeField.max).value_or(serving.page_size);
  const std::optional<int64_t> width = count_of("image_width", given.image_width, kMaxImageSide);
  const std::optional<int64_t> height = count_of("image_height", given.image_height, kMaxImageSide);
  if (height && !width) refuse("image_height: it needs image_width");
  if (width) serving.image_size = {*width, height.value_or(*width)};
  return serving;
}

}  // namespace kjit
