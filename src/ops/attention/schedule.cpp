#include "ops/attention/schedule.h"

#include "core/text.h"
#include "ops/attention/variants.h"

namespace kjit::attention {
namespace {

namespace device = kj::attention;

// Places in Op::kernels. The kernel that classifies a mask comes after those that there are.
enum KernelSlot : uint8_t { kMainKernel, kCombineKernel, kPlanKernel };

// With fewer, the mask is so small that a launch to classify it costs more than it saves.
constexpr int64_t kLeastClassifiedQueries = 32;
constexpr int64_t kMaxPartialRows = 16384;
constexpr int64_t kMaxSplits = 128;
constexpr int64_t kCombineBlocksPerSm = 8;
// Of L2 for a swizzle group's K and V, which leaves room for Q, O and the next group.
constexpr int64_t kSwizzleGroupBytes = 8 << 20;

int64_t partial_rows(const Problem& problem) {
  const int64_t splits = std::min(problem.sizes[kSeqlenK] / kLeastKeysPerSplit, kMaxSplits);
  const int64_t tokens = std::min(problem.sizes[kBatch] * problem.sizes[kSeqlenQ], kMaxPartialRows);
  return splits < 2 ? 0 : std::min(tokens * problem.compiled[kHeads] * splits, kMaxPartialRows);
}

int64_t partial_bytes(const Problem& problem) {
  return problem.compiled[kHeadDimV] * int64_t{sizeof(float)} + int64_t{sizeof(device::Partial)};
}

int64_t bytes_per_key(const Problem& problem) {
  return dtype_size(problem.compiled[kKvDtype]) * (problem.compiled[kHeadDim] + problem.compiled[kHeadDimV]);
}

template <class T>
T* take(std::byte*& next, int64_t count) {
  return reinterpret_cast<T*>(std::exchange(next, next + count * sizeof(T)));
}

}  // namespace

std::vector<KernelSpec> with_helper_kernels(const Problem& problem, KernelSpec main, bool splits) {
  const auto& has = problem.compiled;
  std::vector<KernelSpec> all{std::move(main)};
  if (splits) {
    all.push_back({format("attention_combine_{}_{}", dtype_name(has[kDtype]), has[kHeadDimV]),
                   {"attention/combine.h"},
                   "kj::attention::Combine<Config>",
                   {{"Out", element_type(problem, kDtype)},
                    {"kHeadDimV", has[kHeadDimV]},
                    {"kAligned", has[kAligned] != 0}}});
  }
  if (splits && has[kVarlen] != 0)
    all.push_back({"attention_plan", {"attention/plan.h"}, "kj::attention::Planner"});
  if (const kj_dtype mask = kMaskDtypes[has[kMaskKind]]; mask != kNoDtype) {
    all.push_back({format("attention_classify_{}", dtype_name(mask)),
                   {"attention/classify_mask.h"},
                   "kj::attention::ClassifyMask<Config>",
                   {{"Mask", KernelSpec::ElementType{mask}}}});
  }
  return all;
}

size_t schedule_workspace_size(const Problem& problem) {
  return partial_rows(problem) * partial_bytes(problem);
}

Scheduler::Scheduler(CheckedCall& checked, device::Args& args, const TileShape& shape, LaunchSink& sink)
    : problem_(checked.problem),
      workspace_(static_cast<std::byte*>(checked.call.workspace)),
      workspace_bytes_(static_cast<int64_t>(schedule_workspace_size(problem_))),
      args_(args),
      shape_(shape),
      sink_(sink),
      tiles_per_block_(args.heads / shape.pack * shape.dv_blocks) {
  device::Schedule& schedule = args.schedule;
  const bool varlen_q = args.cu_seqlens_q != nullptr;
  schedule.m_blocks = varlen_q ? args.q_tokens * shape.pack / shape.rows + args.batch
                               : ceil_div(args.max_seqlen_q * shape.pack, shape.rows);
  const int64_t sequences = varlen_q ? 1 : args.batch;
  unsplit_tiles_ = sequences * schedule.m_blocks * tiles_per_block_;

  const int64_t window_keys = int64_t{args.window} * (problem_.compiled[kCausal] != 0 ? 1 : 2) +
                              std::min<int64_t>(shape.rows / shape.pack, args.max_seqlen_q);
  keys_ = args.window == 0 ? args.max_seqlen_k : std::min<int64_t>(args.max_seqlen_k, window_keys);
  schedule.least_keys = shape.least_keys;
  // Where a sequence's keys are cut would depend on the batch, and on the queries beside each query.
  const bool invariant = problem_.op->is_batch_invariant(problem_);
  schedule.splits = invariant || shape.least_keys == kNoSplits
                        ? 1
                        : std::clamp<int64_t>(keys_ / shape.least_keys, 1, kMaxSplits);

  if (problem_.compiled[kMaskKind] != 0 && args.max_seqlen_q >= kLeastClassifiedQueries &&
      args.max_seqlen_k > shape.keys)
    classify_mask();
}

void Scheduler::classify_mask() {
  const auto unless_broadcast = [](int64_t stride, int64_t count) { return stride == 0 ? 1 : count; };
  const std::array extents{
      unless_broadcast(args_.mask.outer_stride, args_.batch),
      unless_broadcast(args_.mask.head_stride, args_.heads / shape_.pack),
      unless_broadcast(args_.mask.token_stride, ceil_div(args_.max_seqlen_q * shape_.pack, shape_.rows)),
      ceil_div(args_.max_seqlen_k, shape_.keys)};
  int64_t tiles = 1;
  for (const int64_t extent : extents) tiles = std::min<int64_t>(tiles * extent, INT32_MAX);
  if (tiles > std::min<int64_t>(workspace_bytes_ / 2, kj::kBlocksPerLine)) return;

  workspace_bytes_ -= tiles;
  const auto narrow = [](int64_t count) { return static_cast<uint32_t>(count); };
  args_.schedule.mask_tiles = {reinterpret_cast<device::TileClass*>(workspace_ + workspace_bytes_),
                               narrow(extents[0]),
                               narrow(extents[1]),
                               narrow(extents[2]),
                               narrow(extents[3]),
                               narrow(shape_.rows),
                               narrow(shape_.pack),
                               narrow(shape_.keys)};
  const int slot = shape_.least_keys == kNoSplits ? kCombineKernel : kPlanKernel + problem_.compiled[kVarlen];
  submit({.kernel = slot, .blocks = {narrow(tiles), 1}, .threads = device::kClassifyThreads});
}

// Each of a call's kernels waits for the one before it, and may start ahead of that.
void Scheduler::submit(Launch launch) {
  launch.dependent = std::exchange(has_launched_, true);
  if (launch.args == nullptr) {
    launch.args = &args_;
    launch.args_size = sizeof args_;
  }
  sink_.submit(launch);
}

bool Scheduler::share_splits(int64_t tiles) {
  constexpr int64_t kMostSequences = 16;
  device::Schedule& schedule = args_.schedule;
  const int64_t splits = tiles / tiles_per_block_;
  const int64_t most_queries = args_.cu_seqlens_q != nullptr ? args_.q_tokens : args_.max_seqlen_q;
  // With two splits for each sequence, none is longer than twice an even share.
  if (problem_.compiled[kVarlen] == 0 || args_.batch == 1 ||
      args_.batch > std::min(splits / 2, kMostSequences) || most_queries * shape_.pack > shape_.rows ||
      schedule.splits == 1)
    return false;
  const int64_t most = std::min<int64_t>(splits - args_.batch + 1, schedule.splits);
  const int64_t rows = int64_t{args_.q_tokens} * args_.heads;
  if (rows * most * partial_bytes(problem_) > workspace_bytes_) return false;

  schedule.splits = most;
  schedule.shared_splits = splits;
  schedule.terms.most_keys = static_cast<int>(keys_);
  schedule.work_tiles = splits * tiles_per_block_;
  combined_rows_ = rows;
  place_partials(workspace_, rows * most);
  return true;
}

bool Scheduler::plan(int64_t narrow_tiles, int64_t wide_tiles) {
  if (problem_.compiled[kVarlen] == 0 || args_.batch == 1) return false;
  // No sequence has more splits than its cost has pieces, so split-KV adds at most what it aims for.
  const int64_t tiles =
      unsplit_tiles_ / tiles_per_block_ + ceil_div(std::max(narrow_tiles, wide_tiles), tiles_per_block_) + 1;

  const int64_t list_bytes = int64_t{sizeof(device::Plan)} + tiles * int64_t{sizeof(device::PlannedTile)};
  if (list_bytes > workspace_bytes_ / 2) return false;
  // A split token has at least two partials for each head.
  const int64_t token_bytes = ceil_div(sizeof(device::SplitToken), 2 * args_.heads);
  const int64_t rows = (workspace_bytes_ - list_bytes) / (partial_bytes(problem_) + token_bytes);

  device::Schedule& schedule = args_.schedule;
  std::byte* next = workspace_;
  schedule.plan = take<device::Plan>(next, 1);
  schedule.tiles = take<device::PlannedTile>(next, tiles);
  schedule.split_tokens = take<device::SplitToken>(next, rows / (2 * args_.heads));
  place_partials(next, rows);
  schedule.work_tiles = tiles * tiles_per_block_;
  combined_rows_ = std::min(int64_t{args_.q_tokens} * args_.heads, rows / 2);

  const auto per_block = [&](int64_t count) {
    return static_cast<float>(count) / static_cast<float>(tiles_per_block_);
  };
  const int64_t packs_per_kv_head = gqa_group_of(problem_) / shape_.pack;
  // The planned tiles of a group are not all under way at once, so it may be twice as large.
  const int64_t swizzle_keys = 2 * kSwizzleGroupBytes / bytes_per_key(problem_) * packs_per_kv_head;
  schedule.terms = {.tile_rows = static_cast<int>(shape_.rows),
                    .pack = static_cast<int>(shape_.pack),
                    .most_keys = static_cast<int>(keys_),
                    .most_tiles = static_cast<uint32_t>(tiles),
                    .most_partials = static_cast<uint32_t>(rows),
                    .narrow_tiles = per_block(narrow_tiles),
                    .wide_tiles = per_block(wide_tiles),
                    .swizzle_keys = static_cast<float>(swizzle_keys)};
  submit({.kernel = kPlanKernel, .threads = device::kPlanThreads});
  return true;
}

int64_t Scheduler::most_even_splits() const {
  if (args_.cu_seqlens_q != nullptr && args_.batch > 1) return 1;
  return std::clamp<int64_t>(workspace_bytes_ / (partial_bytes(problem_) * args_.q_tokens * args_.heads), 1,
                             most_splits());
}

void Scheduler::split_evenly(int64_t splits) {
  args_.schedule.splits = splits;
  args_.schedule.work_tiles = unsplit_tiles_ * splits;
  combined_rows_ = int64_t{args_.q_tokens} * args_.heads;
  if (splits > 1) place_partials(workspace_, combined_rows_ * splits);
}

bool Scheduler::split_last_round(int64_t blocks) {
  device::Schedule& schedule = args_.schedule;
  if (args_.cu_seqlens_q != nullptr || schedule.m_blocks != 1 || shape_.dv_blocks != 1 ||
      unsplit_tiles_ <= blocks)
    return false;
  const int64_t unsplit = unsplit_tiles_ / blocks * blocks / tiles_per_block_;
  const int64_t rest = (args_.batch - unsplit) * tiles_per_block_;
  const int64_t rows = (args_.batch - unsplit) * args_.max_seqlen_q * args_.heads;
  if (rest == 0) return false;
  const int64_t splits =
      std::min({blocks / rest, most_splits(), workspace_bytes_ / (partial_bytes(problem_) * rows)});
  if (splits < 2) return false;

  schedule.splits = splits;
  schedule.unsplit_sequences = unsplit;
  schedule.work_tiles = unsplit * tiles_per_block_ + rest * splits;
  combined_rows_ = rows;
  place_partials(workspace_, rows * splits);
  return true;
}

void Scheduler::order_for_persistent_grid(int64_t blocks, int64_t most_parts) {
  device::Schedule& schedule = args_.schedule;
  const int64_t sequence_packs = args_.heads / shape_.pack;
  const int64_t packs = (args_.cu_seqlens_q != nullptr ? 1 : args_.batch) * sequence_packs;
  const int64_t kv_heads =
      std::max<int64_t>(kSwizzleGroupBytes / (problem_.sizes[kSeqlenK] * bytes_per_key(problem_)), 1);
  const int64_t group = std::min(kv_heads * gqa_group_of(problem_) / shape_.pack, packs);
  const int64_t last_group = (packs - 1) / group;

  const int64_t rest = schedule.splits == 1 ? schedule.work_tiles % blocks : 0;
  const int64_t parts = rest == 0 ? 1 : std::min(blocks / rest, most_parts);
  schedule.order = {.group_tiles = static_cast<uint32_t>(group * schedule.m_blocks),
                    .group_packs = static_cast<uint32_t>(group),
                    .last_group_packs = static_cast<uint32_t>(packs - last_group * group),
                    .sequence_packs = static_cast<uint32_t>(sequence_packs),
                    .last_group = static_cast<uint32_t>(last_group),
                    .whole_tiles = static_cast<uint32_t>(schedule.work_tiles - (parts > 1 ? rest : 0)),
                    .parts = static_cast<uint32_t>(parts)};
  schedule.work_tiles += rest * (parts - 1);
}

void Scheduler::place_partials(std::byte* start, int64_t rows) {
  args_.schedule.partial_out = take<float>(start, rows * problem_.compiled[kHeadDimV]);
  args_.schedule.partials = take<device::Partial>(start, rows);
}

void Scheduler::launch(Launch main) {
  submit(main);
  if (args_.schedule.splits == 1 || combined_rows_ == 0) return;

  const int64_t threads =
      combined_rows_ * problem_.compiled[kHeadDimV] / device::kCombineColumns * device::kCombineLanes;
  args_.schedule.combine_blocks =
      std::min(ceil_div(threads, device::kCombineThreads), kCombineBlocksPerSm * sink_.multiprocessors());
  submit({.kernel = kCombineKernel,
          .blocks = {args_.schedule.combine_blocks, 1},
          .threads = device::kCombineThreads});
}

}  // namespace kjit::attention
