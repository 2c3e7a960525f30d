// The arguments of the convolution's kernels. The library includes this too, to fill them in.
//
// A convolution is one implicit GEMM, of pixels by output channels, with up to three kernels around it:
//   Prepare   brings plain weights into the form that the GEMM reads
//   Stage     does the same for the input: channels last, converted, or in Winograd's domain
//   Finish    adds up split-K's partials, or brings the result back from Winograd's domain
#pragma once

#include "epilogue/user_args.h"

namespace kj::conv {

inline constexpr int kSpotThreads = 256;  // in a block of those three
inline constexpr int kTileWidth = 16;     // of the pixels that a `hopper` block has

// A thread of Prepare, Stage or Finish has one run of channels at one place. A block has `across` runs.
struct SpotShape {
  int run;
  int across;

  [[nodiscard]] constexpr int places() const { return kSpotThreads / across; }
};

// Lanes go along the channels as far as that fills sectors on the side that has its channels last.
constexpr SpotShape stage_shape(int winograd, bool channels_last) {
  return winograd != 0 ? SpotShape{2, channels_last ? 32 : 8} : SpotShape{8, channels_last ? 8 : 2};
}
constexpr SpotShape finish_shape(bool channels_last) { return {4, channels_last ? 16 : 2}; }
inline constexpr SpotShape kPrepareShape{2, 32};

// Strides count elements.
struct Images {
  void* data;
  i64 image_stride;
  i64 channel_stride;
  int pixel_stride;
  int height;
  int width;
};

// An input, with the zeros that lie before its first row and column. Either may be negative.
struct Input {
  Images images;
  int top;
  int left;
};

// The pixels, or Winograd's tiles, that a launch covers.
struct Grid {
  u32 images;
  u32 height;
  u32 width;
};

struct Output {
  Images images;
  const void* residual;  // laid out like each image
  i64 residual_stride;
  const void* bias;
  int channels;
  epilogue::UserInputs user;  // its rows lie along x, y and the images
};

// Accumulators for Finish: [planes][places][channels], where a plane is a split or one of Winograd's
// positions.
struct Partials {
  float* data;
  u32 planes;
  u32 places;
  u32 channels;  // a multiple of 4
};

struct PrepareArgs {
  const void* weight;
  i64 strides[4];
  void* prepared;  // [out_channels][positions][padded_channels]
  int out_channels;
  int in_channels;
  int padded_channels;  // the channels with zeros after them
  int taps;
  int kernel_width;
};

struct StageArgs {
  Input input;
  Grid grid;
  void* staged;  // [positions][places][padded_channels]
  u32 places;    // the grid's, and then zeros
  int channels;
  int padded_channels;
};

// For Winograd, each position is an image, which has weights of its own and a kernel of one tap.
struct GemmArgs {
  Input input;
  Grid grid;
  const void* weights;
  int padded_channels;
  Output output;
  Partials partials;  // null where the GEMM writes the output itself
  u32 split_k;
  u32 work_tiles;
};

struct HopperArgs {
  TensorMap input, weights;
  GemmArgs rest;
};

struct FinishArgs {
  Partials partials;
  Grid grid;
  Output output;
};

}  // namespace kj::conv
