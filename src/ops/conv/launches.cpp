// A call's launches. It goes in chunks of whole images, or of rows, whose scratch fits a fixed bound.
#include "ops/conv/plan.h"

namespace kjit::conv {
namespace {

namespace device = kj::conv;

constexpr int64_t kMaxSplits = 16;
constexpr int64_t kLeastStepsToSplit = 9;

struct Chunk {
  int64_t images;
  int64_t rows;
};

int64_t least_rows(Form form) { return std::max<int64_t>(form.winograd, 1); }

// What Stage and Winograd's GEMM write for a chunk. Doubles, since a workload's sizes can be vast.
struct Scratch {
  std::array<int64_t, 2> sides;  // of the padded input, or in tiles
  double places;
  double staged_bytes;
  double partial_bytes;

  Scratch(const Problem& problem, Form form, Chunk chunk) {
    const std::array outputs{chunk.rows, problem.sizes[kWidth]};
    for (const int axis : {0, 1}) {
      sides[axis] = form.winograd != 0 ? ceil_div(outputs[axis], form.winograd)
                                       : window_of(problem, axis, outputs[axis]);
    }
    places = static_cast<double>(chunk.images) * static_cast<double>(sides[0] * sides[1]);
    if (form.winograd != 0) places = std::ceil(places / device::kTileWidth) * device::kTileWidth;
    const auto bytes_for = [&](int64_t of_a_place) {
      return places * static_cast<double>(form.positions(1) * of_a_place);
    };
    staged_bytes = stages(problem, form) ? bytes_for(form.padded_channels(problem.compiled[kInChannels]) *
                                                     dtype_size(operand_dtype(problem)))
                                         : 0;
    partial_bytes = form.winograd != 0 ? bytes_for(4 * round_up(problem.compiled[kOutChannels], 4)) : 0;
  }

  [[nodiscard]] double bytes() const { return staged_bytes + partial_bytes; }
};

// Equal parts of `total`, in multiples of `step`, that are as few as `fits` allows. It is `step` if none
// fits.
template <class Fits>
int64_t even_part(int64_t total, int64_t step, Fits fits) {
  int64_t good = 1;
  for (int64_t bad = ceil_div(total, step) + 1; bad - good > 1;) {
    const int64_t middle = (good + bad) / 2;
    (fits(middle * step) ? good : bad) = middle;
  }
  return round_up(ceil_div(total, ceil_div(total, good * step)), step);
}

Chunk chunk_of(const Problem& problem, Form form) {
  const auto fits = [&](int64_t images, int64_t rows) {
    // Kernels count pixels and blocks in 31 bits.
    const int64_t most_pixels = (int64_t{1} << 30) / ceil_div(problem.compiled[kOutChannels], 16);
    return images <= most_pixels / (rows * problem.sizes[kWidth]) &&
           Scratch(problem, form, {images, rows}).bytes() <= kChunkBytes;
  };
  const int64_t batch = problem.sizes[kBatch];
  const int64_t height = problem.sizes[kHeight];
  if (fits(batch, height)) return {batch, height};
  if (fits(1, height))
    return {even_part(batch, 1, [&](int64_t images) { return fits(images, height); }), height};
  return {
      1, even_part(height, fits(1, 16) ? 16 : least_rows(form), [&](int64_t rows) { return fits(1, rows); })};
}

int64_t split_bytes(const Problem& problem) {
  const auto [batch, height, width] = first_sizes<3>(problem);
  const int64_t pixels = std::min(batch * std::min(height * width, kMaxSplitBytes), kMaxSplitBytes);
  return std::min(pixels * 4 * round_up(problem.compiled[kOutChannels], 4) * kMaxSplits, kMaxSplitBytes);
}

int64_t bytes_beside_weights(const Problem& problem, Form form) {
  const double all = Scratch(problem, form, {problem.sizes[kBatch], problem.sizes[kHeight]}).bytes();
  const double least =
      Scratch(problem, form, {1, std::min(problem.sizes[kHeight], least_rows(form))}).bytes();
  return static_cast<int64_t>(std::max(std::min<double>(all, kChunkBytes), least)) +
         (form.winograd == 0 ? split_bytes(problem) : 0) + 2 * kPartAlignment;
}

// The workspace, whichever form a choice reads the weights in.
size_t most_for_any_form(const Problem& problem, bool with_fewer_channels) {
  if (is_prepared(problem)) return bytes_beside_weights(problem, Form::of(problem.compiled[kForm]));
  int64_t size = 0;
  for (int64_t code = KJ_FORM_DIRECT; code < std::ssize(kFormWords); ++code) {
    const Form form = Form::of(code);
    int64_t weight_bytes = prepared_bytes(problem, form);
    if (form.bf16x3 && !needs_all_of_f32(problem)) continue;
    if (form.winograd == 4 && operand_dtype(problem) != KJ_F32 && problem.compiled[kAllows4x4] == 0) continue;
    if (form.winograd != 0) {
      if (!suits_winograd(problem) || (weight_bytes > kMaxWinogradWeightBytes && !with_fewer_channels))
        continue;
      weight_bytes = std::min(weight_bytes, kMaxWinogradWeightBytes);
    }
    size = std::max(size, weight_bytes + bytes_beside_weights(problem, form));
  }
  return size;
}

// Channels-last weights of the right type are in the direct form already.
bool lies_prepared(const Problem& problem, Form form, const kj_tensor& weight) {
  const int64_t channels = weight.shape[1];
  const std::array strides{taps_of(problem) * channels, int64_t{1}, weight.shape[3] * channels, channels};
  for (int axis = 0; axis < 4; ++axis) {
    if (weight.shape[axis] > 1 && weight.strides[axis] != strides[axis]) return false;
  }
  return form.code() == KJ_FORM_DIRECT && weight.dtype == operand_dtype(problem) &&
         form.padded_channels(channels) == channels && address_of(weight) % kWidestAccess == 0;
}

class Launcher {
 public:
  Launcher(CheckedCall& checked, const Choice& choice, LaunchSink& sink)
      : checked_(checked),
        call_(checked.call),
        problem_(checked.problem),
        choice_(choice),
        sink_(sink),
        form_(form_of(problem_, choice)),
        tiling_(tiling_of(problem_, choice)),
        padded_channels_(static_cast<int>(form_.padded_channels(problem_.compiled[kInChannels]))) {}

  void run() {
    const kj_tensor& weight = *call_.tensors[kWeight];
    weights_ = weight.data;
    scratch_ = static_cast<std::byte*>(call_.workspace);
    if (!is_prepared(problem_) && !lies_prepared(problem_, form_, weight)) {
      launch_prepare(kStage + (stages(problem_, form_) ? 1 : 0), weight, form_, scratch_, sink_);
      weights_ =
          std::exchange(scratch_, scratch_ + round_up(prepared_bytes(problem_, form_), kPartAlignment));
      follows_ = true;
    }
    const Chunk most = chunk_of(problem_, form_);
    for (int64_t image = 0; image < problem_.sizes[kBatch]; image += most.images) {
      for (int64_t row = 0; row < problem_.sizes[kHeight]; row += most.rows) {
        run_chunk(image, row,
                  {std::min(most.images, problem_.sizes[kBatch] - image),
                   std::min(most.rows, problem_.sizes[kHeight] - row)});
      }
    }
  }

 private:
  static device::Grid grid_of(int64_t images, int64_t height, int64_t width) {
    return {static_cast<uint32_t>(images), static_cast<uint32_t>(height), static_cast<uint32_t>(width)};
  }

  // From this image and row on.
  [[nodiscard]] device::Images images_of(size_t operand, int64_t image, int64_t row) const {
    if (call_.tensors[operand] == nullptr) return {};
    const kj_tensor& tensor = *call_.tensors[operand];
    const bool last = is_channels_last(problem_);
    const int64_t pixel_stride = last ? tensor.shape[1] : 1;
    const int64_t offset = image * image_stride(tensor) + row * tensor.shape[3] * pixel_stride;
    return {static_cast<std::byte*>(tensor.data) + offset * dtype_size(tensor.dtype),
            image_stride(tensor),
            last ? 1 : tensor.shape[2] * tensor.shape[3],
            static_cast<int>(pixel_stride),
            static_cast<int>(tensor.shape[2] - row),
            static_cast<int>(tensor.shape[3])};
  }

  // Likewise.
  [[nodiscard]] kj::epilogue::UserInputs epilogue_inputs_of(int64_t image, int64_t row) const {
    auto inputs = checked_.notes<kj::epilogue::UserInputs>();
    for (size_t i = 0; i < kEpilogueSlots.declared_in(call_).size(); ++i) {
      kj::epilogue::UserTensor& tensor = inputs.tensors[i];
      const int64_t offset = row * tensor.row_strides[1] + image * tensor.row_strides[2];
      tensor.data = static_cast<const std::byte*>(tensor.data) +
                    offset * dtype_size(dtype_of(call_, kEpilogueTensors + i));
    }
    return inputs;
  }

  void submit(Launch launch) {
    launch.dependent = std::exchange(follows_, true);
    sink_.submit(launch);
  }

  void run_chunk(int64_t image, int64_t row, Chunk chunk) {
    const auto& has = problem_.compiled;
    const device::Images residual = images_of(kResidualInput, image, row);
    device::GemmArgs args{.input = {images_of(kX, image, 0),
                                    static_cast<int>(call_.scalars[kPadding].integer - row * has[kStrideY]),
                                    static_cast<int>(call_.scalars[kPadding + 1].integer)},
                          .grid = grid_of(chunk.images, chunk.rows, problem_.sizes[kWidth]),
                          .weights = weights_,
                          .padded_channels = padded_channels_,
                          .output = {images_of(kOut, image, row),
                                     residual.data,
                                     residual.image_stride,
                                     data_of(call_, kBias),
                                     has[kOutChannels],
                                     {}}};
    if (has[kEpilogue] != 0) args.output.user = epilogue_inputs_of(image, row);

    const Scratch scratch(problem_, form_, chunk);
    device::Grid finished = args.grid;
    if (stages(problem_, form_)) {
      const device::Grid staged = stage(scratch, args);
      if (form_.winograd != 0) finished = staged;
    }
    args.partials = {reinterpret_cast<float*>(
                         scratch_ + round_up(static_cast<int64_t>(scratch.staged_bytes), kPartAlignment)),
                     0, args.grid.height * args.grid.width * (form_.winograd != 0 ? 1 : args.grid.images),
                     static_cast<uint32_t>(round_up(has[kOutChannels], 4))};
    multiply(args);
    if (args.partials.data == nullptr) return;
    const device::FinishArgs finish{args.partials, finished, args.output};
    submit(spot_launch(kFinish, finish, device::finish_shape(is_channels_last(problem_)),
                       args.partials.places, has[kOutChannels]));
  }

  // Points the GEMM at what it wrote, and gives the grid of that.
  device::Grid stage(const Scratch& scratch, device::GemmArgs& gemm) {
    const device::StageArgs args{gemm.input,
                                 grid_of(gemm.grid.images, scratch.sides[0], scratch.sides[1]),
                                 scratch_,
                                 static_cast<uint32_t>(scratch.places),
                                 problem_.compiled[kInChannels],
                                 padded_channels_};
    submit(spot_launch(kStage, args,
                       device::stage_shape(static_cast<int>(form_.winograd), is_channels_last(problem_)),
                       args.places, padded_channels_));

    if (form_.winograd != 0)
      gemm.grid = grid_of(form_.positions(1), args.places / device::kTileWidth, device::kTileWidth);
    const device::Grid& grid = form_.winograd != 0 ? gemm.grid : args.grid;
    const int64_t row = padded_channels_ * form_.parts();
    gemm.input = {{scratch_, row * grid.height * grid.width, 1, static_cast<int>(row),
                   static_cast<int>(grid.height), static_cast<int>(grid.width)},
                  0,
                  0};
    return args.grid;
  }

  [[nodiscard]] int64_t tiles_of(const device::GemmArgs& args) const {
    const int64_t pixels = choice_.params[kBlockM];
    const int64_t across = ceil_div(args.output.channels, choice_.params[kBlockN]);
    if (kind_of(choice_) == Kind::hopper) {
      return across * args.grid.images * ceil_div(args.grid.height, pixels / device::kTileWidth) *
             ceil_div(args.grid.width, device::kTileWidth);
    }
    return across * ceil_div(args.partials.places, pixels) * (form_.winograd != 0 ? args.grid.images : 1);
  }

  // Where the tiles alone would leave the GPU idle, split-K gives each to several blocks.
  [[nodiscard]] int64_t splits_of(const device::GemmArgs& args, int64_t tiles) const {
    if (form_.winograd != 0) return 1;
    const int64_t wanted = sink_.multiprocessors() * (kind_of(choice_) == Kind::hopper ? 1 : 2);
    const int64_t steps =
        ceil_div(padded_channels_ * dtype_size(operand_dtype(problem_)), tiling_.step_bytes);
    const int64_t plane_bytes = int64_t{4} * args.partials.places * args.partials.channels;
    return std::max<int64_t>(std::min({wanted / tiles, steps, steps * taps_of(problem_) / kLeastStepsToSplit,
                                       kMaxSplits, split_bytes(problem_) / plane_bytes}),
                             1);
  }

  void multiply(device::GemmArgs& args) {
    const int64_t tiles = tiles_of(args);
    args.split_k = splits_of(args, tiles);
    args.work_tiles = tiles * args.split_k;
    args.partials.planes = form_.winograd != 0 ? args.grid.images : args.split_k;
    if (args.partials.planes == 1) args.partials.data = nullptr;
    Launch launch{.blocks = blocks_in_lines(args.work_tiles),
                  .threads = static_cast<uint32_t>(tiling_.threads),
                  .args = &args,
                  .args_size = sizeof args,
                  .shared_bytes = static_cast<uint32_t>(tiling_.shared_bytes)};
    if (kind_of(choice_) != Kind::hopper) return submit(launch);

    device::HopperArgs all{.rest = args};
    const device::Images& input = args.input.images;
    const int64_t size = dtype_size(form_.stored_dtype(operand_dtype(problem_)));
    const int64_t row = input.pixel_stride;
    const int64_t positions = form_.positions(taps_of(problem_));
    const std::array mappings{
        TensorMapping{&all.input,
                      input.data,
                      size,
                      {row, input.width, input.height, args.grid.images},
                      {row, row * input.width, std::max<int64_t>(input.image_stride, 8)},
                      {tiling_.step_bytes / size, tiling_.patch_width, tiling_.patch_height, 1},
                      {1, problem_.compiled[kStrideX], problem_.compiled[kStrideY], 1}},
        TensorMapping{&all.weights,
                      weights_,
                      size,
                      {row, positions, args.output.channels, 1},
                      {row, row * positions, row},
                      {tiling_.step_bytes / size, 1, choice_.params[kBlockN], 1}}};
    launch.blocks = blocks_in_lines(std::min<int64_t>(args.work_tiles, sink_.multiprocessors()));
    launch.args = &all;
    launch.args_size = sizeof all;
    launch.mappings = mappings;
    submit(launch);
  }

  CheckedCall& checked_;
  const Call& call_;
  const Problem& problem_;
  const Choice& choice_;
  LaunchSink& sink_;
  const Form form_;
  const Tiling tiling_;
  const int padded_channels_;
  const void* weights_ = nullptr;
  std::byte* scratch_ = nullptr;
  bool follows_ = false;  // another kernel of this call, which it may overlap the end of
};

}  // namespace

void ConvOp::launch(CheckedCall& checked, const Choice& choice, LaunchSink& sink) const {
  Launcher(checked, choice, sink).run();
}

size_t ConvOp::workspace_size(const Problem& problem, const Target& /*target*/) const {
  return most_for_any_form(problem, /*with_fewer_channels=*/false);
}

// A smaller call may be staged where this one is not, and may suit Winograd where this one does not.
size_t ConvOp::workspace_bound(const Problem& problem, const Target& /*target*/) const {
  Problem staged = problem;
  auto& has = staged.compiled;
  has[kAligned] = 0;
  const size_t size = most_for_any_form(staged, /*with_fewer_channels=*/true);
  if (is_prepared(problem)) return size;
  has[kKernelHeight] = std::min(has[kKernelHeight], 3);
  has[kKernelWidth] = std::min(has[kKernelWidth], 3);
  return std::max(size, most_for_any_form(staged, /*with_fewer_channels=*/true));
}

}  // namespace kjit::conv
