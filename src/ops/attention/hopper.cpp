// The `hopper` variant.

#include "core/text.h"
#include "ops/attention/variants.h"

namespace kjit::attention::hopper {
namespace {

constexpr int64_t kSharedBytes = 227 << 10;
constexpr int64_t kBookkeepingBytes = 1024;  // barriers and items
constexpr int64_t kSlabColumns = 64;
constexpr int64_t kRowBytes = 128;
constexpr int64_t kLeastBoxKeys = 8;  // TMA permutes the pieces of 8 rows together
// Of L2 for a section's keys and values, which leaves room for queries, outputs and the next section.
constexpr int64_t kSectionBytes = 8 << 20;

// What a complete choice comes to.
struct Tiling {
  int64_t rows, box_keys, query_stages, shared_bytes;

  Tiling(const Problem& problem, const Choice& choice)
      : rows(64 * choice.params[kConsumers]), box_keys(stretch_of(problem, choice)) {
    const int64_t key_slabs = ceil_div(problem.compiled[kWidth], kSlabColumns);
    const int64_t slabs = key_slabs + ceil_div(choice.params[kSliceColumns], kSlabColumns);
    const int64_t query_bytes = rows * key_slabs * kRowBytes;
    const int64_t other_bytes =
        choice.params[kStages] * choice.params[kTileKeys] * slabs * kRowBytes + kBookkeepingBytes;
    query_stages = std::clamp<int64_t>((kSharedBytes - other_bytes) / query_bytes, 1, 2);
    shared_bytes = other_bytes + query_stages * query_bytes;
  }
};

std::string why_not(const Problem& problem, const Choice& choice) {
  const auto& params = choice.params;
  const Tiling tiling(problem, choice);
  // The output, the scores, and the weights of the tile before. The rest of 232 or 160 is for bookkeeping.
  const int64_t registers = params[kSliceColumns] / 2 + params[kTileKeys] / 2 + params[kTileKeys] / 4;
  if (const int64_t most = params[kConsumers] == 3 ? 128 : 196; registers > most) {
    return format("a thread's data take {} registers, above {}", registers, most);
  }
  if (tiling.shared_bytes > kSharedBytes) {
    return format("its tiles take {} bytes of shared memory, above {}", tiling.shared_bytes, kSharedBytes);
  }
  return "";
}

TensorMapping mapping_of(kj::TensorMap& map, const kj::attention::View& view, std::array<int64_t, 4> extents,
                         int64_t rows) {
  std::array<int64_t, 3> strides{view.token_stride, view.head_stride, view.outer_stride};
  for (size_t axis = 0; axis < strides.size(); ++axis) {
    if (strides[axis] != 0) continue;
    strides[axis] = kSlabColumns;
    extents[axis + 1] = 1;
  }
  return {&map, view.data, 2, extents, strides, {kSlabColumns, rows, 1, 1}};
}

}  // namespace

std::string legalize(const Problem& problem, Choice& choice) {
  const auto& has = problem.compiled;
  if (has[kDtype] == KJ_F32 || has[kKvDtype] != has[kDtype]) return "TMA cannot convert q, k or v";
  if (has[kAligned] == 0) return "TMA needs aligned tensors";
  if (has[kPageSize] % kLeastBoxKeys != 0)
    return format("pages of {} are not a multiple of {}", has[kPageSize], kLeastBoxKeys);

  const Choice given = choice;
  auto& params = choice.params;
  const int64_t slices = ceil_div(has[kValueWidth], given_or(params[kSliceColumns], 256));
  params[kSliceColumns] = round_up(ceil_div(has[kValueWidth], slices), 16);
  params[kStages] =
      given_or(params[kStages], std::max(has[kWidth], has[kValueWidth]) <= kSlabColumns ? 3 : 2);

  // Where the lengths are not known, more blocks than fit let the GPU even out the load.
  params[kBlocksPerMultiprocessor] = given_or(params[kBlocksPerMultiprocessor], has[kRagged] != 0 ? 4 : 1);
  std::string why;
  for (const int64_t consumers : given_or_any(given.params[kConsumers], {2, 1})) {
    for (const int64_t keys : given_or_any(given.params[kTileKeys], {128, 96, 80, 64, 48, 32})) {
      params[kConsumers] = consumers;
      params[kTileKeys] = keys;
      why = why_not(problem, choice);
      if (why.empty()) return why;
    }
  }
  return why;
}

void add_recipes(const Problem& problem, std::vector<Choice>& recipes) {
  if (problem.sizes[kQueries] < 16) return;
  for (const int64_t consumers : {2, 3, 1}) {
    for (const int64_t keys : {kUnset, int64_t{80}, int64_t{96}, int64_t{176}}) {
      if (keys > problem.sizes[kKeys] + 16 || (consumers == 1 && keys != kUnset)) continue;
      recipes.push_back(recipe(Kind::hopper, {consumers, kUnset, keys, kUnset, kUnset, kUnset}));
    }
  }
}

KernelSpec kernel(const Solution& solution) {
  const auto& [problem, choice] = solution;
  const Tiling tiling(problem, choice);
  KernelSpec spec = spec_with_options(solution, "attention/hopper.h", "Hopper");
  spec.config.insert(spec.config.end(), {{"kConsumers", choice.params[kConsumers]},
                                         {"kBlockDv", choice.params[kSliceColumns]},
                                         {"kStages", choice.params[kStages]},
                                         {"kQueryStages", tiling.query_stages}});
  spec.shared_bytes = tiling.shared_bytes;
  spec.arch_specific = true;
  return spec;
}

void launch(CheckedCall& checked, const Choice& choice, LaunchSink& sink) {
  const Problem& problem = checked.problem;
  const auto& has = problem.compiled;
  const Tiling tiling(problem, choice);
  kj::attention::HopperArgs all{.rest = checked.notes<kj::attention::Args>()};
  kj::attention::Args& args = all.rest;

  const bool packed = args.cu_seqlens_q != nullptr;
  const int64_t heads = packed ? args.heads : int64_t{args.batch} * args.heads;
  const int64_t head_bytes = 2 * problem.sizes[kKeys] * (has[kWidth] + has[kValueWidth]);
  args.swizzle_heads = std::min(std::max<int64_t>(kSectionBytes / head_bytes, 1) * group_of(problem), heads);
  args.m_blocks = row_blocks_of(args, tiling.rows, 1);
  args.work_tiles = heads * args.m_blocks * ceil_div(has[kValueWidth], choice.params[kSliceColumns]);

  // A map cannot be empty. With no keys, the kernel hides what it gets for them.
  const kj_tensor& k = *checked.call.tensors[kK];
  const auto kv_mapping = [&](kj::TensorMap& map, const kj::attention::View& view, int64_t width) {
    if (checked.facts[kK].empty) return mapping_of(map, {args.q.data}, {kWidthField.min}, tiling.box_keys);
    return mapping_of(map, view, {width, k.shape[k.rank == 3 ? 0 : 2], args.kv_heads, k.shape[0]},
                      tiling.box_keys);
  };
  const std::array mappings{
      mapping_of(all.q, args.q,
                 {has[kWidth], packed ? args.q_tokens : args.max_seqlen_q, args.heads, args.batch},
                 tiling.rows),
      kv_mapping(all.k, args.k, has[kWidth]), kv_mapping(all.v, args.v, has[kValueWidth])};
  const int64_t blocks = choice.params[kBlocksPerMultiprocessor] * sink.multiprocessors();
  sink.submit({.blocks = blocks_in_lines(std::min<int64_t>(args.work_tiles, blocks)),
               .threads = static_cast<uint32_t>(128 * (1 + choice.params[kConsumers])),
               .args = &all,
               .args_size = sizeof all,
               .shared_bytes = static_cast<uint32_t>(tiling.shared_bytes),
               .mappings = mappings});
}

}  // namespace kjit::attention::hopper
