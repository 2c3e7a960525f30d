// One thread's share of a panel. It comes a chunk at a time, and the last chunk stays in registers, so a
// panel that fits on chip is read once and a larger one is still right.
#pragma once

#include "epilogue/activation.h"
#include "group_norm/walks.h"

namespace kj::group_norm {

// A group's elements become (x - pivot) * rstd + shift. See Moments for why the mean is in two parts.
struct alignas(16) Scale {
  float pivot;
  float rstd;
  float shift;
  u32 overflowed;  // so the group has to be gathered again
};

template <class Config, class Walk, int kSlots>
class Share {
 public:
  static constexpr int kPieces = Walk::kVector / Walk::kPiece;

  KJ_DEVICE Share(const Args& args, const Place& place)
      : args_(args),
        walk_(args, place),
        x_(static_cast<const X*>(args.x) + place.image * args.x_stride),
        image_(place.image),
        chunk_(walk_.spread.first) {
    if constexpr (Walk::kKeepsChannels) {
      load_add(0);
      load_affine(0);
    }
  }

  // Reads the share once, for its pieces' mean and variance together. Chunks add up to runs, and runs to the
  // total, which stays accurate over millions of values. It takes the values times `unit`.
  KJ_DEVICE void gather(Moments (&pieces)[kPieces], float unit) {
    gather_run(pieces, unit);
    KJ_NO_UNROLL
    while (advance()) {
      Moments run[kPieces];
      gather_run(run, unit);
      extend(pieces, run);
    }
  }

  // For a kernel that did not gather: it starts where the one that did has ended.
  KJ_DEVICE void load_last_chunk() {
    if (chunk_ < walk_.positions) chunk_ += (walk_.positions - 1 - chunk_) / chunk_step() * chunk_step();
    load_chunk<Reuse::last_use>();
  }

  // Apart from `store`, so that the weights can travel while the blocks exchange their partials.
  KJ_DEVICE void load_weights() {
    if constexpr (!Walk::kKeepsChannels) for_each_slot([&](int slot) { load_affine(slot); });
  }

  // Walks backwards, because what was read last is most likely still in L2.
  KJ_DEVICE void store(const Scale* groups) {
    Scale scales[kPieces];
    KJ_UNROLL
    for (int piece = 0; piece < kPieces; ++piece) scales[piece] = groups[Walk::group_of(piece)];
    X* out = static_cast<X*>(args_.out) + image_ * args_.out_stride;
    KJ_UNROLL
    for (auto& vector : held_) vector.drop_conversions();
    KJ_NO_UNROLL
    while (true) {
      for_each_slot([&](int slot) {
        Vector<X, kVector>::round(normalized(slot, scales))
            .template store<kVector, kStoreReuse>(out + walk_.offset(position(slot)));
      });
      if (chunk_ == walk_.spread.first) return;
      chunk_ -= chunk_step();
      load_chunk<Reuse::last_use>();
      load_weights();
    }
  }

 private:
  using X = typename Config::X;
  static constexpr int kVector = Walk::kVector;
  static constexpr int kChannels = Walk::kChannels;
  static constexpr int kChannelSets = Walk::kKeepsChannels ? 1 : kSlots;
  static constexpr Reuse kStoreReuse = Config::kStreaming ? Reuse::last_use : Reuse::normal;

  KJ_DEVICE u32 chunk_step() const { return kSlots * walk_.spread.slot_step; }
  KJ_DEVICE u32 position(int slot) const { return chunk_ + slot * walk_.spread.slot_step; }

  KJ_DEVICE bool advance() {
    if (chunk_ + chunk_step() >= walk_.positions) return false;
    chunk_ += chunk_step();
    return true;
  }

  static KJ_DEVICE void extend(Moments (&pieces)[kPieces], const Moments (&more)[kPieces]) {
    KJ_UNROLL
    for (int piece = 0; piece < kPieces; ++piece) pieces[piece].extend(more[piece]);
  }

  KJ_DEVICE void gather_run(Moments (&pieces)[kPieces], float unit) {
    constexpr int kChunksInRun = 64;
    load_chunk<Reuse::normal>();
    measure_chunk(pieces, unit);
    KJ_NO_UNROLL
    for (int nth = 1; nth < kChunksInRun && advance(); ++nth) {
      load_chunk<Reuse::normal>();
      Moments more[kPieces];
      measure_chunk(more, unit);
      extend(pieces, more);
    }
  }

  template <class Visit>
  KJ_DEVICE void for_each_slot(Visit visit) const {
    KJ_UNROLL
    for (int slot = 0; slot < kSlots; ++slot) {
      if (position(slot) < walk_.positions) visit(slot);
    }
  }

  template <class T>
  KJ_DEVICE void load_channels(Vector<T, kChannels>& values, const void* tensor, i64 offset) const {
    if constexpr (kPresent<T>) {
      values = Vector<T, kChannels>::template load<kChannels, Reuse::normal>(static_cast<const T*>(tensor) +
                                                                             offset);
    }
  }

  KJ_DEVICE void load_add(int slot) {
    load_channels(add_[slot], args_.add, image_ * args_.add_stride + walk_.channel(position(slot)));
  }

  KJ_DEVICE void load_affine(int slot) {
    load_channels(weight_[slot], args_.weight, walk_.channel(position(slot)));
    load_channels(bias_[slot], args_.bias, walk_.channel(position(slot)));
  }

  template <Reuse kReuse>
  KJ_DEVICE void load_chunk() {
    for_each_slot([&](int slot) {
      held_[slot] = Vector<X, kVector>::template load<kVector, kReuse>(x_ + walk_.offset(position(slot)));
      if constexpr (!Walk::kKeepsChannels) load_add(slot);
    });
    pin_loads();
  }

  KJ_DEVICE Floats<kVector> values(int slot) const {
    Floats<kVector> x = held_[slot].floats();
    if constexpr (kPresent<typename Config::Add>) {
      const Floats<kChannels> add = add_[slot % kChannelSets].floats();
      KJ_UNROLL
      for (int i = 0; i < kVector; ++i) x[i] += add[i % kChannels];
    }
    return x;
  }

  KJ_DEVICE void measure_chunk(Moments (&pieces)[kPieces], float unit) const {
    KJ_UNROLL
    for (Moments& piece : pieces) piece = Moments::empty();
    for_each_slot([&](int slot) {
      const Floats<kVector> x = values(slot).times(unit);
      KJ_UNROLL
      for (int piece = 0; piece < kPieces; ++piece) {
        Floats<Walk::kPiece> own;
        KJ_UNROLL
        for (int i = 0; i < Walk::kPiece; ++i) own[i] = x[piece * Walk::kPiece + i];
        pieces[piece].add(own, slot + 1);
      }
    });
  }

  KJ_DEVICE Floats<kVector> normalized(int slot, const Scale (&scales)[kPieces]) const {
    const Floats<kChannels> weights = weight_[slot % kChannelSets].floats();
    const Floats<kChannels> biases = bias_[slot % kChannelSets].floats();
    Floats<kVector> y = values(slot);
    KJ_UNROLL
    for (int i = 0; i < kVector; ++i) {
      const Scale& scale = scales[i / Walk::kPiece];
      const float weight = kPresent<typename Config::Weight> ? weights[i % kChannels] : 1.0F;
      y[i] = fma(y[i] - scale.pivot, scale.rstd * weight, fma(scale.shift, weight, biases[i % kChannels]));
      y[i] = epilogue::activation<Config::kActivation>(y[i]);
    }
    return y;
  }

  const Args& args_;
  const Walk walk_;
  const X* const x_;
  const u32 image_;
  u32 chunk_;  // the position of the first vector in hand
  Vector<X, kVector> held_[kSlots];
  Vector<typename Config::Add, kChannels> add_[kChannelSets];
  Vector<typename Config::Weight, kChannels> weight_[kChannelSets];
  Vector<typename Config::Bias, kChannels> bias_[kChannelSets];
};

}  // namespace kj::group_norm
