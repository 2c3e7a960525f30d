// The variants of templates/attention/hopper.h: `hopper` and `mla`.
#include "core/text.h"
#include "ops/attention/schedule.h"
#include "ops/attention/tensor_maps.h"
#include "ops/attention/variants.h"

namespace kjit::attention::hopper {
namespace {

constexpr kj::mma::Shape kAtom = kj::mma::kSm90Shape;
constexpr int64_t kSharedBytes = 227 << 10;
constexpr int64_t kBookkeepingBytes = 1024;  // mbarriers and work tiles

constexpr int64_t kLeastBoxKeys = 8;  // the 128B swizzle repeats every 8 rows
constexpr int64_t kMostRawStages = 8;

bool is_fp8(const Problem& problem) { return problem.compiled[kFp8Queries] != 0; }
int64_t operand_size(const Problem& problem) { return dtype_size(q_dtype_of(problem)); }
int64_t swizzle_columns(const Problem& problem) { return kRowBytes / operand_size(problem); }
bool converts(const Problem& problem) { return problem.compiled[kKvDtype] != q_dtype_of(problem); }
bool gathers(const Problem& problem) { return problem.compiled[kPageSize] % kLeastBoxKeys != 0; }

// The most heads of a GQA group that an M tile takes. A tile holds whole queries, and one of several
// consumers, which is for prefill, may leave no more than a sixteenth of its rows unused.
int64_t pack_of(int64_t group, int64_t block_m) {
  int64_t pack = std::min(group, block_m);
  while (group % pack != 0 || (block_m > kAtom.m && block_m % pack > block_m / 16)) --pack;
  return pack;
}

// What a complete choice comes to: see HopperStorage.
struct Tiling {
  bool one_ring, overlaps;
  int64_t consumers, consumer_dv, pack, rows, dv_blocks, query_stages, shared_bytes;
  int64_t raw_stages = 0;
  int64_t mask_stages = 0;

  Tiling(const Problem& problem, const Choice& choice)
      : one_ring(kind_of(choice) == Kind::mla),
        overlaps(!one_ring && choice.params[kOverlaps] != 0),
        consumers(one_ring ? 2 : choice.params[kConsumers]),
        consumer_dv(one_ring
                        ? round_up(ceil_div(problem.compiled[kHeadDimV], consumers), swizzle_columns(problem))
                        : choice.params[kBlockDv]) {
    const int64_t block_m = kAtom.m * (one_ring ? 1 : consumers);
    const int64_t block_dv = consumer_dv * (one_ring ? consumers : 1);
    pack = pack_of(gqa_group_of(problem), block_m);
    rows = block_m / pack * pack;
    dv_blocks = ceil_div(problem.compiled[kHeadDimV], block_dv);

    const int64_t columns = swizzle_columns(problem);
    const int64_t keys = choice.params[kBlockN];
    const int64_t qk_tiles = ceil_div(problem.compiled[kHeadDim], columns);
    const int64_t query_bytes = block_m * qk_tiles * kRowBytes;
    const int64_t k_bytes = keys * qk_tiles * kRowBytes;
    const int64_t v_bytes = keys * ceil_div(block_dv, columns) * kRowBytes;
    const int64_t stage_bytes =
        one_ring ? std::max(k_bytes, v_bytes)
                 : k_bytes + (is_fp8(problem) ? block_dv * round_up(keys, columns) : v_bytes);
    const int64_t long_sum_bytes = is_fp8(problem) ? block_m * block_dv * int64_t{sizeof(float)} : 0;
    shared_bytes = kBookkeepingBytes + query_bytes + choice.params[kStages] * stage_bytes + long_sum_bytes;

    // What is left goes first to the fewest raw or mask stages that work well, then to the next Q, and then
    // to more of those stages.
    const auto add = [&](int64_t bytes, int64_t least, int64_t most) {
      const int64_t count = std::clamp((kSharedBytes - shared_bytes) / bytes, least, most);
      shared_bytes += count * bytes;
      return count;
    };
    const int64_t raw_bytes =
        keys * round_up(is_fp8(problem) ? block_dv : std::max<int64_t>(problem.compiled[kHeadDim], block_dv),
                        kRowBytes);
    if (is_quantized(problem.compiled[kKvDtype])) raw_stages = add(raw_bytes, 2, is_fp8(problem) ? 2 : 4);
    const kj_dtype mask = kMaskDtypes[problem.compiled[kMaskKind]];
    const int64_t mask_bytes = block_m * round_up(keys * dtype_size(mask), kRowBytes);
    if (mask != kNoDtype && raw_stages == 0 && !one_ring) mask_stages = add(mask_bytes, 0, 1);
    query_stages = 1 + add(query_bytes, 0, 1);
    if (mask_stages != 0) mask_stages += add(mask_bytes, 0, 1);
    if (raw_stages != 0) raw_stages += add(raw_bytes, 0, kMostRawStages - raw_stages);
    // Where work tiles have one KV tile each, Q runs as far ahead as K.
    if (choice.params[kStages] > 2) query_stages += add(query_bytes, 0, 1);
  }
};

std::string why_not(const Problem& problem, const Choice& choice) {
  const int64_t keys = choice.params[kBlockN];
  const Tiling tiling(problem, choice);
  // O, S, and with overlap the P of the tile before. The rest of 232 or 160 is for bookkeeping.
  const int64_t registers =
      tiling.consumer_dv / 2 + keys / 2 + (tiling.overlaps ? keys * operand_size(problem) / 8 : 0);
  if (const int64_t most = tiling.consumers == 3 ? 128 : 196; registers > most) {
    return format("a thread's data take {} registers, above {}", registers, most);
  }
  if (is_fp8(problem) && keys % 32 != 0) return "an fp8 MMA takes 32 keys";
  if (tiling.overlaps && choice.params[kStages] == 1) return "overlap needs two stages";
  if (tiling.consumer_dv > 256) return "a wgmma has at most 256 columns";
  if (tiling.consumers == 3 && (gathers(problem) || converts(problem)))
    return "three consumers leave too few registers to gather or convert K and V";
  if (tiling.shared_bytes > kSharedBytes) {
    return format("its tiles take {} bytes of shared memory, above {}", tiling.shared_bytes, kSharedBytes);
  }
  return "";
}

// What the first key of a window's tiles is a multiple of, or 0 if tiles lie alike for all queries.
int64_t origin_step(const Problem& problem, const Choice& choice) {
  if (problem.compiled[kWindow] == 0 || problem.compiled[kMaskKind] != 0 ||
      problem.op->is_batch_invariant(problem))
    return 0;
  return problem.compiled[kPageSize] == 0 || gathers(problem) ? 1 : page_run_of(problem, choice);
}

// Whether work tiles cost the same, and can be cut between two consumers.
bool has_parts(const Problem& problem, const Tiling& tiling) {
  const auto& has = problem.compiled;
  return (has[kVarlen] | has[kCausal] | has[kWindow]) == 0 && !tiling.one_ring && tiling.consumers > 1 &&
         kAtom.m % tiling.pack == 0;
}

// The count that takes the least time, in whole rounds of the grid.
int64_t even_splits(const Scheduler& scheduler, int64_t blocks, int64_t rows) {
  constexpr int64_t kMostRounds = 4;
  constexpr int64_t kCombineCost = 192;  // in keys, as are a round's Q and output at one for each row
  const auto cost = [&](int64_t splits) {
    return ceil_div(scheduler.unsplit_tiles() * splits, blocks) * (scheduler.keys() / splits + 64 + rows) +
           (splits > 1 ? kCombineCost : 0);
  };
  const int64_t most = scheduler.most_even_splits();
  int64_t best = 1;
  for (int64_t rounds = 1; rounds <= kMostRounds && most > 1; ++rounds) {
    const int64_t splits = std::clamp<int64_t>(rounds * blocks / scheduler.unsplit_tiles(), 1, most);
    if (cost(splits) < cost(best)) best = splits;
  }
  return best;
}

bool same_rows(const kj::attention::View& a, const kj::attention::View& b) {
  return a.data == b.data && a.outer_stride == b.outer_stride && a.head_stride == b.head_stride &&
         a.token_stride == b.token_stride;
}

}  // namespace

std::string legalize(const Problem& problem, Choice& choice) {
  const auto& has = problem.compiled;
  const bool mla = kind_of(choice) == Kind::mla;
  if (has[kDtype] == KJ_F32) return "TMA cannot convert q";
  if (has[kAligned] == 0) return "TMA needs aligned tensors";
  if (is_quantized(has[kKvDtype]) && mla) return "its stages leave no room to convert K and V";
  if (is_fp8(problem) && has[kKvDtype] != KJ_E4M3FN) return "wgmma has no e4m3fnuz";
  if (is_fp8(problem) && gathers(problem)) return "fp8 queries need a page_size that is a multiple of 8";
  if (converts(problem) && (has[kHeadDim] | has[kHeadDimV]) % 16 != 0)
    return "an fp8 cache needs head dims that are multiples of 16";

  const Choice given = choice;
  auto& params = choice.params;
  if (!mla) {
    params[kOverlaps] = given_or(params[kOverlaps], 1);
    const int64_t dv_blocks =
        ceil_div(has[kHeadDimV], given_or(params[kBlockDv], is_fp8(problem) ? 128 : 256));
    params[kBlockDv] = round_up(ceil_div(has[kHeadDimV], dv_blocks), kAtom.n);
  }
  params[kStages] = given_or(params[kStages], std::max(has[kHeadDim], has[kHeadDimV]) <= 64 ? 3 : 2);
  params[kBlocksPerSm] = given_or(params[kBlocksPerSm], has[kVarlen] != 0 && !mla ? 4 : 1);
  std::string why;
  for (const int64_t consumers : given_or_any(given.params[kConsumers], {2, 1})) {
    for (const int64_t keys : given_or_any(given.params[kBlockN], {128, 96, 80, 64, 48, 32})) {
      if (!mla) params[kConsumers] = consumers;
      params[kBlockN] = keys;
      why = why_not(problem, choice);
      if (why.empty()) return why;
    }
  }
  return why;
}

void add_recipes(const Problem& problem, std::vector<Choice>& recipes) {
  const int64_t rows = problem.sizes[kSeqlenQ] * gqa_group_of(problem);
  if (problem.compiled[kHeadDimV] > 256) {
    for (const int64_t blocks : {1, 2})
      recipes.push_back(recipe(Kind::mla, {kUnset, kUnset, kUnset, kUnset, blocks, kUnset}));
  }
  if (rows <= kAtom.m) {
    for (const auto& [keys, stages] : {std::pair<int64_t, int64_t>{kUnset, kUnset}, {128, 3}, {64, 4}})
      recipes.push_back(recipe(Kind::hopper, {1, kUnset, keys, stages, kUnset, kUnset}));
    return;
  }
  for (const int64_t consumers : {2, 3, 1}) {
    // A rule also serves other expressions, which may need the registers that a third consumer takes.
    if (consumers == 3 && problem.compiled[kExpression] != 0) continue;
    for (const int64_t keys : {kUnset, int64_t{80}, int64_t{96}, int64_t{160}, int64_t{176}}) {
      if (keys > problem.sizes[kSeqlenK] + 16 || (consumers == 1 && keys != kUnset)) continue;
      recipes.push_back(recipe(Kind::hopper, {consumers, kUnset, keys}));
      // Three consumers hide each other's softmax, and without overlap have the registers for more keys. With
      // one KV tile, there is nothing to overlap.
      if (consumers == 3 || (consumers == 2 && keys == kUnset && problem.sizes[kSeqlenK] <= 256))
        recipes.push_back(recipe(Kind::hopper, {consumers, kUnset, keys, kUnset, kUnset, 0}));
    }
  }
}

std::vector<KernelSpec> kernels(const Solution& solution) {
  const auto& [problem, choice] = solution;
  const Tiling tiling(problem, choice);
  KernelSpec spec =
      spec_with_options(solution, {kSm90Atom.file, "attention/hopper.h"}, "Hopper", kSm90Atom.type);
  spec.config.insert(spec.config.end(), {{"kOneRing", tiling.one_ring},
                                         {"kOverlaps", tiling.overlaps},
                                         {"kMaskStages", tiling.mask_stages},
                                         {"kConsumers", tiling.consumers},
                                         {"kBlockDv", tiling.consumer_dv},
                                         {"kPack", tiling.pack},
                                         {"kStages", choice.params[kStages]},
                                         {"kQueryStages", tiling.query_stages},
                                         {"kRawStages", tiling.raw_stages},
                                         {"kGathers", gathers(problem)},
                                         {"kHasParts", has_parts(problem, tiling)},
                                         {"kOriginStep", origin_step(problem, choice)},
                                         {"kSplitKv", true}});
  spec.shared_bytes = tiling.shared_bytes;
  spec.arch_specific = true;
  return with_helper_kernels(problem, spec, /*splits=*/true);
}

void launch(CheckedCall& checked, const Choice& choice, LaunchSink& sink) {
  const Problem& problem = checked.problem;
  const auto& has = problem.compiled;
  const Tiling tiling(problem, choice);
  kj::attention::HopperArgs all{.rest = checked.notes<kj::attention::Args>()};
  kj::attention::Args& args = all.rest;
  all.v_in_k = same_rows(args.k, args.v) && has[kHeadDimV] <= has[kHeadDim];

  Scheduler scheduler(
      checked, args,
      {tiling.rows, tiling.pack, choice.params[kBlockN], 2 * choice.params[kBlockN], tiling.dv_blocks}, sink);
  const int64_t sms = sink.multiprocessors();
  int64_t blocks = sms;
  const bool could_be_uneven = scheduler.most_splits() > 1 || scheduler.unsplit_tiles() > sms;
  const int64_t tiles_per_sm = choice.params[kBlocksPerSm];
  const bool follows_lengths =
      could_be_uneven && (scheduler.share_splits(sms) ||
                          scheduler.plan(tiles_per_sm * sms, std::min<int64_t>(tiles_per_sm, 2) * sms));
  if (!follows_lengths) {
    if (has[kVarlen] != 0 || !scheduler.split_last_round(sms))
      scheduler.split_evenly(
          even_splits(scheduler, sms, std::min(tiling.rows, args.max_seqlen_q * tiling.pack)));
    // Where lengths differ and there is no plan, more blocks than fit let the GPU even out the load.
    if (has[kVarlen] == 0 || args.batch > 1) blocks *= choice.params[kBlocksPerSm];
    scheduler.order_for_persistent_grid(blocks,
                                        has_parts(problem, tiling) && blocks == sms ? tiling.consumers : 1);
  }
  args.schedule.blocks = std::min(scheduler.work_tiles(), blocks);

  const TensorMaps maps(checked,
                        {tiling.pack, tiling.rows / tiling.pack, page_run_of(problem, choice),
                         gathers(problem), tiling.mask_stages != 0},
                        all);
  scheduler.launch({.blocks = blocks_in_lines(args.schedule.blocks),
                    .threads = static_cast<uint32_t>(kAtom.lanes * (1 + tiling.consumers)),
                    .args = &all,
                    .args_size = sizeof all,
                    .shared_bytes = static_cast<uint32_t>(tiling.shared_bytes),
                    .mappings = maps.list()});
}

}  // namespace kjit::attention::hopper
