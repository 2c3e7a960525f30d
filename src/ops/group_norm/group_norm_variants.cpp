// From a problem to kernels and launches. A panel is the groups of one image that blocks reduce together.
#include <numeric>

#include "ops/group_norm/group_norm.h"

namespace kjit::group_norm {
namespace {

enum class Kind : uint8_t { persistent, cluster, split };
enum Param : uint8_t { kThreads, kSlots, kPanelBytes, kBlocks, kStreaming };

constexpr int64_t kMaxSplitBlocks = 2048;
constexpr int64_t kMaxPanelGroups = 64;  // no more than a block has threads
constexpr int64_t kPartialBytes = 16;
// Of the 48 KiB that every target has; the rest holds a cluster's letters and the groups' scales.
constexpr int64_t kMaxDepositBytes = 36 << 10;

constexpr Field kThreadsParam{.name = "threads", .slot = kThreads, .min = 64, .max = kMaxBlockThreads};
constexpr Field kSlotsParam{.name = "vectors_per_thread", .slot = kSlots, .max = 24};
constexpr Field kPanelParam{.name = "panel_bytes", .slot = kPanelBytes, .min = 0, .max = 16384};
constexpr Field kStreamingParam{.name = "streaming", .slot = kStreaming, .min = 0, .max = 1};
constexpr std::array kPersistentParams{kThreadsParam, kSlotsParam, kPanelParam, kStreamingParam};
constexpr std::array kClusterParams{
    Field{.name = "blocks", .slot = kBlocks, .min = 2, .max = kMaxClusterBlocks}, kThreadsParam, kSlotsParam,
    kPanelParam, kStreamingParam};
constexpr std::array kSplitParams{
    Field{.name = "blocks_per_multiprocessor", .slot = kBlocks, .max = 16, .alias = "blocks_per_sm"},
    kThreadsParam, kSlotsParam, kPanelParam, kStreamingParam};
constexpr std::array kVariants{Variant{"persistent", kPersistentParams},
                               Variant{"cluster", kClusterParams, kNeedsClusters},
                               Variant{"split", kSplitParams}};

Kind kind_of(const Choice& choice) { return static_cast<Kind>(choice.variant - kVariants.data()); }

Choice recipe(Kind kind, const decltype(Choice::params)& params) {
  return {&kVariants[static_cast<size_t>(kind)], params};
}

// What a thread's accesses come to.
struct Tiling {
  int64_t panel_groups;  // 0 where a block walks one group in the order of memory
  int64_t vector;        // elements
  int64_t piece;         // the elements of a vector that are sure to lie in one group

  Tiling(const Problem& problem, int64_t panel_bytes)
      : panel_groups(panel_bytes == 0 ? 0 : panel_bytes / (group_channels(problem) * element_size(problem))),
        vector(problem.compiled[kAlign] / element_size(problem)),
        piece(layout_of(problem) == Layout::nchw ? vector : std::gcd(vector, group_channels(problem))) {
    if (panel_groups == 0) vector = piece;
  }
};

// The narrowest panel of whole groups and whole vectors that reaches `wanted` bytes, or else the widest that
// the block holds. It is 0 if there is none.
int64_t panel_bytes_for(const Problem& problem, int64_t wanted, int64_t threads) {
  if (layout_of(problem) == Layout::nchw) return 0;
  const int64_t align = problem.compiled[kAlign];
  int64_t found = 0;
  for (int64_t groups = 1; groups <= kMaxPanelGroups && found < wanted; ++groups) {
    const int64_t bytes = groups * group_channels(problem) * element_size(problem);
    if (problem.compiled[kGroups] % groups == 0 && bytes % align == 0 && bytes / align <= threads)
      found = bytes;
  }
  return found;
}

// The blocks that share each panel of a `split`: as many as asked for, while each has half a chunk.
int64_t parts_of(const Problem& problem, const Choice& choice, int64_t panels, int64_t multiprocessors) {
  const int64_t blocks = std::min(choice.params[kBlocks] * multiprocessors, kMaxSplitBlocks);
  const int64_t panel_bytes = static_cast<int64_t>(problem.compiled[kChannels]) / panels *
                              problem.sizes[kPixels] * element_size(problem);
  const int64_t chunk_bytes = choice.params[kThreads] * choice.params[kSlots] * problem.compiled[kAlign];
  return std::clamp<int64_t>(blocks / (problem.sizes[kBatch] * panels), 1,
                             ceil_div(2 * panel_bytes, chunk_bytes));
}

// One launch, with registers enough that a panel is read once.
void add_resident_recipes(const Problem& problem, int64_t panel, std::vector<Choice>& recipes) {
  for (const int64_t threads : {128, 256, 512, 1024}) {
    const int64_t row_bytes =
        std::max(panel_bytes_for(problem, panel, threads), group_channels(problem) * element_size(problem));
    const int64_t vectors = row_bytes * problem.sizes[kPixels] / problem.compiled[kAlign];
    for (const int64_t blocks : {1, 2, 4, 8}) {
      const int64_t needed = ceil_div(vectors, threads * blocks);
      if (needed == 1 && (blocks > 1 || threads > 256)) continue;
      // A row of vectors may leave threads idle, and a panel a little too large is partly read twice.
      for (const int64_t slots : {1, 2, 3, 4, 6, 8, 12}) {
        if (slots * threads > 8192 || 2 * slots < needed || slots > needed + 2) continue;
        if (slots < needed && slots != 4 && slots != 8) continue;
        recipes.push_back(blocks == 1 ? recipe(Kind::persistent, {threads, slots, panel, kUnset, 0, kUnset})
                                      : recipe(Kind::cluster, {threads, slots, panel, blocks, 0, kUnset}));
      }
    }
  }
}

// That is a copy, which wants many short blocks and long lines.
std::vector<Choice> recipes_with_statistics() {
  std::vector<Choice> recipes;
  for (const int64_t panel : {128, 512}) {
    for (const auto& [threads, slots, blocks] : {std::array<int64_t, 3>{256, 2, 16},
                                                 {256, 4, 16},
                                                 {256, 4, 4},
                                                 {256, 8, 2},
                                                 {512, 2, 8},
                                                 {512, 4, 2}}) {
      for (const int64_t streams : {0, 1})
        recipes.push_back(recipe(Kind::split, {threads, slots, panel, blocks, streams, kUnset}));
    }
  }
  return recipes;
}

}  // namespace

std::span<const Variant> all_variants() { return kVariants; }

std::string GroupNormOp::legalize(const Problem& problem, const Target& target, Choice& choice) const {
  constexpr int64_t kSector = 32;
  constexpr int64_t kCacheLine = 128;
  const Kind kind = kind_of(choice);
  if (problem.compiled[kStatistics] != 0 && kind != Kind::split)
    return "with statistics given there is nothing to reduce, so only `split` applies";
  auto& params = choice.params;
  params[kThreads] = given_or(params[kThreads], 256);
  params[kSlots] = given_or(params[kSlots], 4);
  params[kStreaming] = given_or(params[kStreaming], 0);
  if (kind == Kind::cluster) {
    params[kBlocks] = given_or(params[kBlocks], kMaxClusterBlocks);
    if (std::string why = target.refuse_cluster(params[kBlocks]); !why.empty()) return why;
  }
  if (kind == Kind::split) params[kBlocks] = given_or(params[kBlocks], 4);

  if (params[kThreads] % target.wave_size != 0) {
    return format("{} threads are not whole waves of {}", params[kThreads], target.wave_size);
  }
  params[kPanelBytes] = panel_bytes_for(
      problem, given_or(params[kPanelBytes], kind == Kind::split ? kCacheLine : kSector), params[kThreads]);
  const Tiling tiling(problem, params[kPanelBytes]);
  if (const int64_t bytes = tiling.vector / tiling.piece * params[kThreads] * kPartialBytes;
      bytes > kMaxDepositBytes) {
    return format("the partials of {} threads take {} bytes of shared memory, above {}", params[kThreads],
                  bytes, kMaxDepositBytes);
  }
  return "";
}

std::vector<Choice> GroupNormOp::recipes(const Problem& problem, const Target& /*target*/) const {
  constexpr double kBeyondL2 = 36e6;
  if (problem.compiled[kStatistics] != 0) return recipes_with_statistics();
  const bool channels_last = layout_of(problem) == Layout::nhwc;
  std::vector<Choice> recipes{recipe(Kind::persistent, {512, 4, 16, kUnset, 0, kUnset})};
  add_resident_recipes(problem, 16, recipes);
  if (channels_last) add_resident_recipes(problem, 64, recipes);
  const bool large = bytes_moved(problem) > kBeyondL2;
  const int64_t streams = bytes_moved(problem) > kBeyondL2 / 2 ? 1 : 0;
  using Shapes = std::vector<std::array<int64_t, 3>>;  // threads, slots and blocks
  const Shapes shapes =
      large ? Shapes{{256, 4, 4}, {256, 8, 2}, {512, 2, 2}, {512, 4, 2}, {512, 8, 1}, {1024, 4, 1}}
            : Shapes{{128, 6, 4}, {256, 3, 4}, {256, 4, 2}, {256, 6, 2}, {512, 4, 2}, {512, 6, 1}};
  for (const int64_t panel : {64, 128, 512}) {
    for (const auto& [threads, slots, blocks] : shapes) {
      recipes.push_back(recipe(Kind::split, {threads, slots, panel, blocks, streams, kUnset}));
    }
  }
  return recipes;
}

std::optional<Solution> GroupNormOp::generic(const Problem& problem) const {
  Problem any = problem;
  any.compiled[kChannels] = any.compiled[kGroups] = 0;
  any.compiled[kAlign] = static_cast<int32_t>(element_size(problem));
  return Solution{any, recipe(Kind::split, {256, 4, 0, 8, 0, kUnset})};
}

std::vector<KernelSpec> GroupNormOp::kernels(const Solution& solution) const {
  const Problem& problem = solution.problem;
  const Choice& choice = solution.choice;
  const Kind kind = kind_of(choice);
  const Tiling tiling(problem, choice.params[kPanelBytes]);
  // Only what a kernel uses is compiled in, so that layers share kernels wherever they can.
  const auto spec = [&](std::string_view step, std::string_view type, bool applies) {
    const auto if_applies = [&](int slot) {
      return applies ? element_type(problem, slot) : KernelSpec::ElementType{};
    };
    KernelSpec kernel{format("group_norm_{}_{}_{}", step, dtype_name(problem.compiled[kDtype]),
                             kLayoutWords[problem.compiled[kLayout]]),
                      {kind == Kind::cluster ? "group_norm/cluster.h" : "group_norm/kernels.h"},
                      format("kj::group_norm::{}<Config>", type),
                      {{"X", element_type(problem, kDtype)},
                       {"Weight", if_applies(kWeightDtype)},
                       {"Bias", if_applies(kBiasDtype)},
                       {"Add", element_type(problem, kAddDtype)},
                       {"kActivation", applies ? problem.compiled[kActivation] : KJ_ACTIVATION_NONE},
                       {"kChannelsLast", layout_of(problem) == Layout::nhwc},
                       {"kPanelGroups", tiling.panel_groups},
                       {"kGroupChannels", tiling.panel_groups == 0 ? 0 : group_channels(problem)},
                       {"kVector", tiling.vector},
                       {"kPiece", tiling.piece},
                       {"kThreads", choice.params[kThreads]},
                       {"kSlots", choice.params[kSlots]},
                       {"kBlocks", kind == Kind::cluster ? choice.params[kBlocks] : 1},
                       {"kStreaming", applies && choice.params[kStreaming] != 0}}};
    kernel.in_clusters = kind == Kind::cluster;
    add_option_constants(problem, kernel.config);
    return kernel;
  };
  if (problem.compiled[kStatistics] != 0) return {spec("apply_given", "ApplyGiven", true)};
  if (kind == Kind::split) return {spec("gather", "Gather", false), spec("apply", "Apply", true)};
  return {spec(choice.variant->name, kind == Kind::cluster ? "Cluster" : "Persistent", true)};
}

void GroupNormOp::launch(CheckedCall& checked, const Choice& choice, LaunchSink& sink) const {
  const Problem& problem = checked.problem;
  const Kind kind = kind_of(choice);
  const int64_t panels = problem.compiled[kGroups] /
                         std::max<int64_t>(Tiling(problem, choice.params[kPanelBytes]).panel_groups, 1);
  const int64_t parts = kind == Kind::split     ? parts_of(problem, choice, panels, sink.multiprocessors())
                        : kind == Kind::cluster ? choice.params[kBlocks]
                                                : 1;
  auto& args = checked.notes<kj::group_norm::Args>();
  args.panels = static_cast<uint32_t>(panels);
  args.parts = static_cast<uint32_t>(parts);
  args.blocks = static_cast<uint32_t>(problem.sizes[kBatch] * panels * parts);

  Launch launch{.blocks = blocks_in_lines(args.blocks),
                .threads = static_cast<uint32_t>(choice.params[kThreads]),
                .args = &args,
                .args_size = sizeof args,
                .cluster = kind == Kind::cluster ? static_cast<uint32_t>(parts) : 1};
  sink.submit(launch);
  if (kind != Kind::split || problem.compiled[kStatistics] != 0) return;
  launch.kernel = 1;
  launch.dependent = true;
  sink.submit(launch);
}

// A partial for each group and part. There are several parts only while the blocks are few.
size_t GroupNormOp::workspace_size(const Problem& problem, const Target& /*target*/) const {
  const int64_t groups = problem.compiled[kGroups];
  return kPartialBytes *
         std::max(problem.sizes[kBatch] * groups, kMaxSplitBlocks * std::min(groups, kMaxPanelGroups));
}

}  // namespace kjit::group_norm
