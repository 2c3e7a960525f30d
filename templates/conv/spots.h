// What Prepare, Stage and Finish share: a thread's spot, its transform, and the operands they write.
#pragma once

#include "conv/args.h"
#include "conv/winograd.h"
#include "device/indexing.h"
#include "device/vector.h"

namespace kj::conv {

struct Spot {
  u32 place;
  int channel;
};

// Neighbouring blocks have the same places, so each line of memory is complete before it leaves L2.
KJ_DEVICE Spot own_spot(SpotShape shape, int channels) {
  u32 block = block_index();
  const u32 first_run = take_axis(block, ceil_div(channels, shape.run * shape.across)) * shape.across;
  return {block * shape.places() + thread_index() / shape.across,
          static_cast<int>(first_run + thread_index() % shape.across) * shape.run};
}

struct Pixel {
  int image;
  int y;
  int x;
};

KJ_DEVICE Pixel pixel_at(const Grid& grid, u32 place) {
  const int x = take_axis(place, grid.width);
  const int y = take_axis(place, grid.height);
  return {static_cast<int>(place), y, x};
}

KJ_DEVICE bool holds(const Images& images, int y, int x) {
  return static_cast<u32>(y) < static_cast<u32>(images.height) &&
         static_cast<u32>(x) < static_cast<u32>(images.width);
}

KJ_DEVICE bool holds_frame(const Input& input, int z) {
  return static_cast<u32>(z) < static_cast<u32>(input.frames);
}

KJ_DEVICE i64 offset_in_image(const Images& images, int y, int x) {
  return (i64{y} * images.width + x) * images.pixel_stride;
}

template <int N>
KJ_DEVICE void add_multiple(Floats<N>& sum, double factor, const Floats<N>& values) {
  if (factor == 0) return;
  KJ_UNROLL
  for (int i = 0; i < N; ++i) sum[i] = fma(static_cast<float>(factor), values[i], sum[i]);
}

// write(i, j, values) for each element of matrix * tile * matrix', where read(i, j) gives the tile's.
template <int N, int kOut, int kIn, class Read, class Write>
KJ_DEVICE void transform(const double (&matrix)[kOut][kIn], Read read, Write write) {
  Floats<N> half[kIn][kOut] = {};
  KJ_UNROLL
  for (int i = 0; i < kIn * kIn; ++i) {
    const Floats<N> values = read(i / kIn, i % kIn);
    KJ_UNROLL
    for (int j = 0; j < kOut; ++j) add_multiple(half[i / kIn][j], matrix[j][i % kIn], values);
  }
  KJ_UNROLL
  for (int i = 0; i < kOut * kOut; ++i) {
    Floats<N> values{};
    KJ_UNROLL
    for (int j = 0; j < kIn; ++j) add_multiple(values, matrix[i / kOut][j], half[j][i % kOut]);
    write(i / kOut, i % kOut, values);
  }
}

// Zeros past the last channel.
template <int N, class T>
KJ_DEVICE Floats<N> read_channels(const T* first, i64 stride, int count) {
  Floats<N> values;
  KJ_UNROLL
  for (int i = 0; i < N; ++i) values[i] = i < count ? value_at(first + i * stride) : 0.0F;
  return values;
}

// An operand of the GEMM is rows of `padded_channels` channels, each in two parts for bf16x3.
template <class Config>
struct Operand {
  using T = typename Config::Operand;
  static constexpr int kParts = Config::kBf16x3 ? 2 : 1;

  static KJ_DEVICE int column_of(int channel) {
    return Config::kBf16x3 ? channel + channel / kBf16x3Run * kBf16x3Run : channel;
  }

  template <int N>
  static KJ_DEVICE void write(void* rows, i64 row, int padded_channels, int channel, Floats<N> values) {
    T* address = static_cast<T*>(rows) + row * padded_channels * kParts + column_of(channel);
    KJ_UNROLL
    for (int part = 0; part < kParts; ++part) {
      const auto rounded = Vector<T, N>::round(values);
      rounded.template store<N, Reuse::normal>(address + part * kBf16x3Run);
      add_multiple(values, -1, rounded.floats());
    }
  }
};

}  // namespace kj::conv
