#include "ops/attention/expression_tensors.h"

#include "core/error.h"
#include "ops/attention/schema.h"

namespace kjit::attention {
namespace {

using kj::attention::kMaxExpressionRank;

static_assert(kj::attention::kMaxExpressionTensors == KJ_MAX_EXPRESSION_TENSORS);

// Kernels count its indices and offsets in ints.
constexpr int64_t kMaxReach = int64_t{1} << 30;

kj::attention::ExpressionTensor checked_view(const TensorDeclaration& declared, const kj_tensor& tensor) {
  kj::attention::ExpressionTensor view{tensor.data, {}, {}};
  int64_t reach = 0;
  for (int axis = 0; axis < tensor.rank; ++axis) {
    const int64_t extent = tensor.shape[axis];
    const int64_t stride = extent > 1 ? tensor.strides[axis] : 0;
    reach += std::min(std::abs(stride), kMaxReach) * std::min(extent - 1, kMaxReach);
    if (extent > kMaxReach || reach >= kMaxReach) {
      refuse("expression_tensors: with shape {} and strides {}, {} spans more than 2^30 elements",
             format_extents(shape_of(tensor)), format_extents(strides_of(tensor)), quote(declared.name));
    }
    view.extents[axis] = static_cast<int>(extent);
    view.strides[axis] = static_cast<int>(stride);
  }
  return view;
}

}  // namespace

TensorDeclaration TensorDeclaration::parse(std::string_view text) {
  const size_t first_bracket = std::min(text.find('['), text.size());
  const std::vector<std::string> words = split(text.substr(0, first_bracket), " \t\r\n");
  const std::string axes = join(split(text.substr(first_bracket), " \t\r\n"), "");
  const int rank = static_cast<int>(std::min<size_t>(axes.size() / 2, kMaxExpressionRank));
  if (words.size() != 2 || rank == 0 || axes != join(Words(rank, "[]"), "")) {
    refuse("tensors: {} is not a dtype, a name and [] for each of 1 to {} axes, as in \"i32 doc[][]\"",
           quote(text), kMaxExpressionRank);
  }
  const kj_dtype dtype = parse_dtype(words[0]).value_or(kNoDtype);
  if (!kExpressionDtypes.has(dtype))
    refuse("tensors: in {}, the dtype is not {}", quote(text), kExpressionDtypes.describe());
  return {words[1], dtype, rank};
}

std::string TensorDeclaration::text() const {
  return format("{} {}{}", dtype_name(dtype), name, join(Words(rank, "[]"), ""));
}

std::string TensorDeclaration::device_type() const {
  const std::string element =
      dtype == KJ_I32 ? "int" : format("kj::{}", dtype == KJ_BOOL ? "boolean" : dtype_name(dtype));
  return format("kj::attention::user::Tensor<{}, {}>", element, rank);
}

void check_expression_tensors(const CheckedCall& checked, std::span<const TensorDeclaration> declared,
                              kj::attention::ExpressionInputs& inputs) {
  const auto* given = &checked.call.tensors[kExpressionTensors];
  for (size_t i = declared.size(); i < KJ_MAX_EXPRESSION_TENSORS; ++i) {
    if (given[i] != nullptr)
      refuse("expression_tensors: entry {} is set, and the expression declares {}", i, declared.size());
  }
  for (size_t i = 0; i < declared.size(); ++i) {
    if (given[i] == nullptr) refuse("expression_tensors: entry {}, {}, is null", i, quote(declared[i].name));
    const kj_tensor& tensor = *given[i];
    if (tensor.dtype != declared[i].dtype || tensor.rank != declared[i].rank) {
      refuse("expression_tensors: {} has dtype {} and shape {}, and the expression declares {}",
             quote(declared[i].name), dtype_name(tensor.dtype), format_extents(shape_of(tensor)),
             quote(declared[i].text()));
    }
    if (!checked.facts[kExpressionTensors + i].empty) {
      inputs.tensors[i] = checked_view(declared[i], tensor);
    } else if (!checked.facts[kOut].empty) {
      refuse("expression_tensors: {} has shape {}, so there is no element to clamp an index to",
             quote(declared[i].name), format_extents(shape_of(tensor)));
    }
  }
}

}  // namespace kjit::attention
