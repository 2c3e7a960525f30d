#include "capi/op_api.h"
#include "ops/attention/attention.h"
#include "ops/attention/expression.h"
#include "ops/registry.h"

namespace kjit::attention {
namespace {

constexpr auto kFillCall = [](const kj_attention_args& args, Call& call) {
  call.tensors = {args.q,
                  args.k,
                  args.v,
                  args.out,
                  args.lse,
                  args.mask,
                  args.alibi_slopes,
                  args.sinks,
                  args.q_starts,
                  args.kv_starts,
                  args.kv_lengths,
                  args.block_table,
                  args.k_scale,
                  args.v_scale};
  call.scalars = {args.scale, args.soft_cap, static_cast<double>(args.window),
                  static_cast<double>(args.max_queries), static_cast<double>(args.max_keys)};
  if (args.expression == nullptr) return;
  call.scalars[kExpressionId] = args.expression->id;
  if (const size_t count = args.expression->argument_names.size(); count != 0) {
    std::copy_n(&non_null(args.expression_arguments, "expression_arguments"), count,
                &call.scalars[kFirstArgument]);
  }
};

}  // namespace
}  // namespace kjit::attention

KJ_DEFINE_OP(attention, expression_arguments, kjit::attention::kFillCall)

kj_status kj_expression_create(const kj_expression_source* source, const kj_expression** expression) {
  return kjit::guarded("expression", [&] {
    kj_expression_source converted;
    const kj_expression_source& given =
        kjit::read_struct(source, "source", KJ_SIZE_THROUGH(kj_expression_source, arguments), converted);
    const auto text = [](const char* part) { return part == nullptr ? "" : part; };
    kjit::non_null(expression, "expression") = &kjit::attention::add_expression(
        text(given.score), text(given.mask), kjit::split(text(given.arguments), ", "));
  });
}
