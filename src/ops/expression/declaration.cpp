#include "ops/expression/declaration.h"

#include "attention/args.h"
#include "core/error.h"
#include "core/text.h"

namespace kjit {

TensorDeclaration TensorDeclaration::parse(std::string_view text, bool broadcast) {
  using kj::attention::kMaxExpressionRank;
  const size_t first_bracket = std::min(text.find('['), text.size());
  const std::vector<std::string> words = split(text.substr(0, first_bracket), " \t\r\n");
  const std::string axes = join(split(text.substr(first_bracket), " \t\r\n"), "");
  const int rank = static_cast<int>(std::min<size_t>(axes.size() / 2, kMaxExpressionRank));
  if (broadcast && (words.size() != 2 || !axes.empty())) {
    refuse(
        "tensors: {} is not a dtype and a name, as in \"bf16 gate\"; an epilogue's tensors are broadcast, "
        "not indexed",
        quote(text));
  }
  if (!broadcast && (words.size() != 2 || rank == 0 || axes != join(Words(rank, "[]"), ""))) {
    refuse("tensors: {} is not a dtype, a name and [] for each of 1 to {} axes, as in \"i32 doc[][]\"",
           quote(text), kMaxExpressionRank);
  }
  const DtypeSet allowed = broadcast ? kBroadcastDtypes : kIndexedDtypes;
  const kj_dtype dtype = parse_dtype(words[0]).value_or(kNoDtype);
  if (!allowed.has(dtype)) refuse("tensors: in {}, the dtype is not {}", quote(text), allowed.describe());
  return {words[1], dtype, rank};
}

std::string TensorDeclaration::text() const {
  return format("{} {}{}", dtype_name(dtype), name, join(Words(rank, "[]"), ""));
}

}  // namespace kjit
