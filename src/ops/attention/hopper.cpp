// The `hopper` variant.

#include "core/text.h"
#include "ops/attention/variants.h"

namespace kjit::attention::hopper {
namespace {

constexpr kj::mma::Shape kAtom = kj::mma::kSm90Shape;
constexpr int64_t kSharedBytes = 227 << 10;
constexpr int64_t kBookkeepingBytes = 1024;  // mbarriers and work tiles
constexpr int64_t kSwizzleColumns = 64;
constexpr int64_t kRowBytes = 128;
constexpr int64_t kLeastBoxKeys = 8;  // the 128B swizzle repeats every 8 rows
// Of L2 for a swizzle group's K and V, which leaves room for Q, O and the next group.
constexpr int64_t kSwizzleGroupBytes = 8 << 20;

// What a complete choice comes to.
struct Tiling {
  int64_t rows, box_keys, query_stages, shared_bytes;

  Tiling(const Problem& problem, const Choice& choice)
      : rows(kAtom.m * choice.params[kConsumers]), box_keys(page_run_of(problem, choice)) {
    const int64_t qk_tiles = ceil_div(problem.compiled[kHeadDim], kSwizzleColumns);
    const int64_t swizzled_tiles = qk_tiles + ceil_div(choice.params[kBlockDv], kSwizzleColumns);
    const int64_t query_bytes = rows * qk_tiles * kRowBytes;
    const int64_t other_bytes =
        choice.params[kStages] * choice.params[kBlockN] * swizzled_tiles * kRowBytes + kBookkeepingBytes;
    query_stages = std::clamp<int64_t>((kSharedBytes - other_bytes) / query_bytes, 1, 2);
    shared_bytes = other_bytes + query_stages * query_bytes;
  }
};

std::string why_not(const Problem& problem, const Choice& choice) {
  const auto& params = choice.params;
  const Tiling tiling(problem, choice);
  // O, S, and the P of the tile before. The rest of 232 or 160 is for bookkeeping.
  const int64_t registers = params[kBlockDv] / 2 + params[kBlockN] / 2 + params[kBlockN] / 4;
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
    strides[axis] = kSwizzleColumns;
    extents[axis + 1] = 1;
  }
  return {&map, view.data, 2, extents, strides, {kSwizzleColumns, rows, 1, 1}};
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
  const int64_t dv_blocks = ceil_div(has[kHeadDimV], given_or(params[kBlockDv], 256));
  params[kBlockDv] = round_up(ceil_div(has[kHeadDimV], dv_blocks), kAtom.n);
  params[kStages] =
      given_or(params[kStages], std::max(has[kHeadDim], has[kHeadDimV]) <= kSwizzleColumns ? 3 : 2);

  // Where the lengths are not known, more blocks than fit let the GPU even out the load.
  params[kBlocksPerSm] = given_or(params[kBlocksPerSm], has[kVarlen] != 0 ? 4 : 1);
  std::string why;
  for (const int64_t consumers : given_or_any(given.params[kConsumers], {2, 1})) {
    for (const int64_t keys : given_or_any(given.params[kBlockN], {128, 96, 80, 64, 48, 32})) {
      params[kConsumers] = consumers;
      params[kBlockN] = keys;
      why = why_not(problem, choice);
      if (why.empty()) return why;
    }
  }
  return why;
}

void add_recipes(const Problem& problem, std::vector<Choice>& recipes) {
  if (problem.sizes[kSeqlenQ] < 16) return;
  for (const int64_t consumers : {2, 3, 1}) {
    for (const int64_t keys : {kUnset, int64_t{80}, int64_t{96}, int64_t{176}}) {
      if (keys > problem.sizes[kSeqlenK] + 16 || (consumers == 1 && keys != kUnset)) continue;
      recipes.push_back(recipe(Kind::hopper, {consumers, kUnset, keys, kUnset, kUnset, kUnset}));
    }
  }
}

KernelSpec kernel(const Solution& solution) {
  const auto& [problem, choice] = solution;
  const Tiling tiling(problem, choice);
  KernelSpec spec =
      spec_with_options(solution, {kSm90Atom.file, "attention/hopper.h"}, "Hopper", kSm90Atom.type);
  spec.config.insert(spec.config.end(), {{"kConsumers", choice.params[kConsumers]},
                                         {"kBlockDv", choice.params[kBlockDv]},
                                         {"kStages", choice.params[kStages]},
                                         {"kQueryStages", tiling.query_stages},
                                         {"kSplitKv", false}});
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

  const bool varlen = args.cu_seqlens_q != nullptr;
  const int64_t heads = varlen ? args.heads : int64_t{args.batch} * args.heads;
  const int64_t head_bytes = 2 * problem.sizes[kSeqlenK] * (has[kHeadDim] + has[kHeadDimV]);
  args.schedule.swizzle_heads =
      std::min(std::max<int64_t>(kSwizzleGroupBytes / head_bytes, 1) * gqa_group_of(problem), heads);
  args.schedule.m_blocks = m_blocks_of(args, tiling.rows, 1);
  args.schedule.work_tiles =
      heads * args.schedule.m_blocks * ceil_div(has[kHeadDimV], choice.params[kBlockDv]);

  // A tensor map cannot be empty. With no keys, the kernel masks what it gets for them.
  const kj_tensor& k = *checked.call.tensors[kK];
  const auto kv_mapping = [&](kj::TensorMap& map, const kj::attention::View& view, int64_t head_dim) {
    if (checked.facts[kK].empty) return mapping_of(map, {args.q.data}, {kHeadDimField.min}, tiling.box_keys);
    return mapping_of(map, view, {head_dim, k.shape[k.rank == 3 ? 0 : 2], args.kv_heads, k.shape[0]},
                      tiling.box_keys);
  };
  const std::array mappings{
      mapping_of(all.q, args.q,
                 {has[kHeadDim], varlen ? args.q_tokens : args.max_seqlen_q, args.heads, args.batch},
                 tiling.rows),
      kv_mapping(all.k, args.k, has[kHeadDim]), kv_mapping(all.v, args.v, has[kHeadDimV])};
  args.schedule.blocks =
      std::min<int64_t>(args.schedule.work_tiles, choice.params[kBlocksPerSm] * sink.multiprocessors());
  sink.submit({.blocks = blocks_in_lines(args.schedule.blocks),
               .threads = static_cast<uint32_t>(kAtom.lanes * (1 + choice.params[kConsumers])),
               .args = &all,
               .args_size = sizeof all,
               .shared_bytes = static_cast<uint32_t>(tiling.shared_bytes),
               .mappings = mappings});
}

}  // namespace kjit::attention::hopper
