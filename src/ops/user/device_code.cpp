#include <algorithm>

#include "core/dtype.h"
#include "ops/user/user_op.h"

namespace kjit::user {
namespace {

// The types that C++ has itself go by those names.
std::string_view plain_type_of(kj_dtype dtype) {
  return dtype == KJ_I32 ? "int" : dtype == KJ_BOOL ? "bool" : "";
}

std::string type_of(const TensorArgument& tensor) {
  std::string element = tensor.role == TensorArgument::Role::input ? "const " : "";
  if (tensor.dtype_slot != kNoPlace) {
    element += format("typename Config::{}_dtype", tensor.name);
  } else if (tensor.dtype == kNoDtype) {
    element += "typename Config::T";
  } else {
    element += plain_type_of(tensor.dtype).empty() ? format("kj::{}", dtype_name(tensor.dtype))
                                                   : std::string(plain_type_of(tensor.dtype));
  }
  if (tensor.strides == TensorArgument::Strides::dense) return element + "*";
  return format("kj::kj_user::Tensor<{}, {}, {}, {}>", element, tensor.shape.size(),
                tensor.strides == TensorArgument::Strides::unit_last, tensor.folded);
}

// Every member takes a multiple of 8 bytes, in the order that UserOp::launch fills them in.
std::string members_of(const Description& description) {
  std::string members;
  for (const TensorArgument& tensor : description.tensors)
    members += format("  {} {};\n", type_of(tensor), tensor.name);
  for (const Field& dimension : description.dimensions) {
    if (dimension.stage == Field::Stage::size) members += format("  kj::i64 {};\n", dimension.name);
  }
  for (const ScalarArgument& scalar : description.scalars) {
    constexpr std::array kTypes{"float", "kj::i64", "bool"};
    if (!scalar.compiled)
      members += format("  alignas(8) {} {};\n", kTypes[static_cast<size_t>(scalar.type)], scalar.name);
  }
  return members + (description.workspace ? "  void* workspace;\n" : "");
}

std::string device_code(const Description& description, const UserVariant& variant, int64_t cluster) {
  return format(R"(#line 1 "the description's arguments"
template <class Config>
struct Args {{
{0}  kj::kj_user::Grid kj_grid;
}};
{1}
#line 1 "the entry point of {2}"
template <class Config>
struct kj_Entry {{
  using Args = ::Args<Config>;
  static constexpr int kThreads = Config::kThreads;
{4}  static KJ_DEVICE void run(const Args& args) {{
    kj::pdl_wait();
    if (kj::block_index() < args.kj_grid.kj_blocks) ::{3}<Config>(args);
  }}
}};
)",
                members_of(description), description.source.text, variant.name, variant.function,
                cluster > 1 ? format("  static constexpr int kBlocks = {};\n", cluster) : "");
}

KernelSpec::Constant constant_of(const Field& field, const Problem& problem) {
  const int64_t value = field.get(problem);
  if (field.type == Field::Type::flag) return {field.name, value != 0};
  if (field.type != Field::Type::dtype) return {field.name, value};
  const auto dtype = static_cast<kj_dtype>(value);
  return {field.slot == 0 ? "T" : field.name, KernelSpec::ElementType{dtype, plain_type_of(dtype)}};
}

}  // namespace

std::vector<KernelSpec> UserOp::kernels(const Solution& solution) const {
  const auto& [problem, choice] = solution;
  const UserVariant& variant = own_->variant_of(choice);
  const BlockShape block = block_of(variant, variables_of(problem, choice));
  // Any other name comes only with a header that the source includes, so it cannot clash with an older
  // source's.
  KernelSpec spec{.name = format("{}_{}_{}", name(), variant.name, dtype_name(problem.compiled[0])),
                  .files = {"epilogue/activation.h", "device/indexing.h", "device/reduce.h",
                            "device/statistics.h", "device/vector.h", "user/tensor.h"},
                  .kernel = "kj_Entry<Config>",
                  .config = {{"kThreads", block.threads}},
                  .shared_bytes = block.shared_bytes,
                  .user_code = device_code(*own_, variant, block.cluster),
                  .in_clusters = block.cluster > 1};
  spec.files.insert(spec.files.end(), own_->source.library_headers.begin(),
                    own_->source.library_headers.end());
  for (const Field& field : fields()) {
    if (field.stage == Field::Stage::compiled) spec.config.push_back(constant_of(field, problem));
  }
  for (const Field& param : variant.params) spec.config.push_back({param.name, choice.params[param.slot]});
  return {spec};
}

}  // namespace kjit::user
