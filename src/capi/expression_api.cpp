#include "capi/boundary.h"
#include "ops/expression/expression.h"

kj_status kj_expression_create(const kj_expression_source* source, const kj_expression** expression) {
  return kjit::guarded("expression", [&] {
    kj_expression_source converted;
    const kj_expression_source& given =
        kjit::read_struct(source, "source", KJ_SIZE_THROUGH(kj_expression_source, arguments), converted);
    const auto text = [](const char* part) { return part == nullptr ? "" : part; };
    kjit::non_null(expression, "expression") = &kjit::add_expression(
        {text(given.score), text(given.mask), text(given.epilogue), kjit::split(text(given.arguments), ", "),
         kjit::split(text(given.tensors), ",")});
  });
}
