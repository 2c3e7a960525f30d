#include "core/dtype.h"
#include "ops/user/user_op.h"

#include <algorithm>

namespace kjit::user {
namespace {

std::string element_type_of(kj_dtype dtype) {
  if (dtype == kNoDtype) return "typename Config::T";
  return dtype == KJ_I32 ? "int" : dtype == KJ_BOOL ? "bool" : format("kj::{}", dtype_name(dtype));
}

// A file's name goes between quotes, and must end there.
std::string plain_name(std::string name) {
  std::ranges::replace_if(
      name,
      [](unsigned char letter) { return letter < ' ' || letter == '"' || letter == '\\' || letter == '?'; },
      '_');
  return name;
}

}  // namespace

// Every member takes 8 bytes, in the order that UserOp::launch fills them in.
std::string device_code(const Description& description, const UserVariant& variant) {
  std::string members;
  for (size_t i = 0; i < description.tensors.size(); ++i) {
    const bool written = description.operands[i].access == Operand::Access::write;
    members += format("  {}{}* {};\n", written ? "" : "const ", element_type_of(description.tensors[i].dtype),
                      description.tensors[i].name);
  }
  for (const Field& dimension : description.dimensions) {
    if (dimension.stage == Field::Stage::size) members += format("  kj::i64 {};\n", dimension.name);
  }
  for (const ScalarArgument& scalar : description.scalars) {
    constexpr std::array kTypes{"float", "kj::i64", "bool"};
    if (!scalar.compiled)
      members += format("  alignas(8) {} {};\n", kTypes[static_cast<size_t>(scalar.type)], scalar.name);
  }
  return format(R"(#line 1 "the description's arguments"
template <class Config>
struct Args {{
{0}  kj::u64 kj_blocks;
}};
#line 1 "{1}"
{2}

#line 1 "the entry point of {3}"
template <class Config>
struct kj_Entry {{
  using Args = ::Args<Config>;
  static constexpr int kThreads = Config::kThreads;
  static KJ_DEVICE void run(const Args& args) {{
    kj::pdl_wait();
    if (kj::block_index() < args.kj_blocks) ::{4}<Config>(args);
  }}
}};
)",
                members, plain_name(description.source_name), description.source, variant.name,
                variant.function);
}

}  // namespace kjit::user
