// A call's launches, and the workspace that they hand their results on in.
#include "ops/common/kernel_chain.h"
#include "ops/linear/plan.h"
#include "ops/quantize/schema.h"
#include "ops/registry.h"

namespace kjit::linear {
namespace {

// Its three parts, in this order.
struct Workspace {
  int64_t normalized_stride;
  int64_t unquantized_stride;
  int64_t split_bytes;  // of one split's partials
  int64_t normalized_bytes = 0;
  int64_t unquantized_bytes = 0;
  int64_t partial_bytes = 0;

  explicit Workspace(const Problem& problem)
      : normalized_stride(steps_of(problem) * kStepK),
        unquantized_stride(round_up(problem.compiled[kOutFeatures], 8)),
        split_bytes(problem.sizes[kTokens] * halves_of(problem) *
                    round_up(problem.compiled[kOutFeatures], 4) * 4) {
    const auto bytes_of = [&](int64_t stride, kj_dtype dtype) {
      return round_up(problem.sizes[kTokens] * stride * dtype_size(dtype), kPartAlignment);
    };
    if (has_norm(problem)) normalized_bytes = bytes_of(normalized_stride, problem.compiled[kDtype]);
    if (has_dynamic_scales(problem))
      unquantized_bytes = bytes_of(unquantized_stride, gemm_out_dtype(problem));
    if (const int64_t splits = KernelPlaces::most_splits(problem); splits > 1)
      partial_bytes = std::min(splits * split_bytes, kMaxSplitBytes);
  }
};

class Launcher {
 public:
  Launcher(CheckedCall& checked, const Choice& choice, LaunchSink& sink)
      : call_(checked.call),
        problem_(checked.problem),
        choice_(choice),
        sink_(sink),
        places_(problem_, choice),
        workspace_(problem_),
        args_(checked.notes<device::GemmArgs>()) {}

  void run() {
    if (places_.norm_first != KernelPlaces::kAbsent) {
      args_.norm.out = {call_.workspace, workspace_.normalized_stride};
      submit_helper(places_.norm_first, args_.tokens);
      args_.x = args_.norm.out;
    }
    const device::Rows out = args_.out;
    if (has_dynamic_scales(problem_))
      args_.out = {workspace_at(workspace_.normalized_bytes), workspace_.unquantized_stride};
    multiply();
    if (args_.partials != nullptr)
      submit_helper(places_.finish,
                    ceil_div(workspace_.split_bytes / halves_of(problem_) / 16, device::kHelperThreads));
    if (has_dynamic_scales(problem_)) quantize_into(out);
  }

 private:
  [[nodiscard]] void* workspace_at(int64_t offset) const {
    return static_cast<std::byte*>(call_.workspace) + offset;
  }

  void submit_helper(int kernel, int64_t blocks) {
    sink_.next(kernel).submit({.blocks = blocks_in_lines(blocks),
                               .threads = device::kHelperThreads,
                               .args = &args_,
                               .args_size = sizeof args_});
  }

  // Where the tiles alone would leave the GPU idle, split-K gives each to several blocks.
  [[nodiscard]] int64_t splits_for(int64_t blocks) const {
    if (kind_of(choice_) == Kind::swap_ab) {
      // A cluster stays within one GPC, and more than two blocks leave some SMs of each unused.
      const int64_t room = sink_.multiprocessors() * choice_.params[kBlocksPerSm];
      const int64_t splits = std::max(std::min<int64_t>(room / blocks, 2), room * 7 / 8 / blocks);
      return std::clamp<int64_t>(splits, 1, choice_.params[kSplitK]);
    }
    if (places_.finish == KernelPlaces::kAbsent) return 1;
    const int64_t most = workspace_.partial_bytes / workspace_.split_bytes;
    if (kind_of(choice_) != Kind::hopper)
      return std::max<int64_t>(std::min(2 * sink_.multiprocessors() / blocks, most), 1);
    warp_specialized::Gemm gemm =
        hopper_gemm(problem_, {choice_.params[kBlockM], choice_.params[kBlockN]}, most);
    gemm.tiles = blocks;
    return gemm.splits(sink_.multiprocessors());
  }

  void multiply() {
    args_.starts_early = call_.has(KJ_DEPENDENT_LAUNCH) || places_.norm_first != KernelPlaces::kAbsent;
    args_.split_k = splits_for(tiles_of(problem_, choice_, args_.tokens) * cluster_of(choice_));
    if (args_.split_k > 1 && places_.finish != KernelPlaces::kAbsent)
      args_.partials =
          static_cast<float*>(workspace_at(workspace_.normalized_bytes + workspace_.unquantized_bytes));
    launch_gemm({problem_, choice_}, args_, 1, sink_.next(0));
  }

  void quantize_into(const device::Rows& out) {
    const auto& has = problem_.compiled;
    const auto matrix = [&](const void* data, kj_dtype dtype, int64_t cols, int64_t row_stride,
                            int64_t col_stride) {
      return kj_tensor{.data = const_cast<void*>(data),
                       .dtype = dtype,
                       .rank = 2,
                       .shape = {args_.tokens, cols},
                       .strides = {row_stride, col_stride}};
    };
    const int64_t group = group_size_of(has[kQuantization]);
    const device::Scales& scales = args_.dynamic_scales;
    const std::array tensors{
        matrix(args_.out.data, gemm_out_dtype(problem_), has[kOutFeatures], args_.out.stride, 1),
        matrix(out.data, has[kOutDtype], has[kOutFeatures], out.stride, 1),
        matrix(scales.data, KJ_F32, group == 0 ? 1 : has[kOutFeatures] / group, scales.row_stride,
               scales.step_stride)};
    Call call{};
    call.tensors[quantize::kX] = tensors.data();
    call.tensors[quantize::kOut] = &tensors[1];
    call.tensors[quantize::kDynamicScales] = &tensors[2];
    call.scalars[quantize::kGroupSize].integer = group;
    CheckedCall checked(quantize_op(), call);
    quantize_op().launch(checked, quantizing(problem_).choice, sink_.next(places_.quantize));
  }

  const Call& call_;
  const Problem& problem_;
  const Choice& choice_;
  KernelChain sink_;
  const KernelPlaces places_;
  const Workspace workspace_;
  device::GemmArgs args_;
};

}  // namespace

void LinearOp::launch(CheckedCall& checked, const Choice& choice, LaunchSink& sink) const {
  Launcher(checked, choice, sink).run();
}

size_t LinearOp::workspace_size(const Problem& problem, const Target& /*target*/) const {
  const Workspace workspace(problem);
  return workspace.normalized_bytes + workspace.unquantized_bytes + workspace.partial_bytes;
}

}  // namespace kjit::linear
