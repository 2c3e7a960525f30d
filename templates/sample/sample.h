// Sampling by the Gumbel-max trick: the token is the kept one with the largest logit / temperature + noise.
//
// Every filter keeps the tokens above some logit, so nothing is sorted. A pass finds the best token above a
// floor, and the next adds up what lies above that token. If top-k or top-p cuts it, it becomes the floor.
// The noise stays the same, so the result is the one that a sort would give.
#pragma once

#include "device/indexing.h"
#include "sample/args.h"
#include "sample/tally.h"

namespace kj::sample {

template <class Config, class Team>
class Sampler {
 public:
  using Args = sample::Args;
  static constexpr int kThreads = Config::kThreads;
  static constexpr int kBlocks = Team::kBlocks;

  static KJ_DEVICE void run(const Args& args) {
    const u32 row = block_index() / kBlocks;
    pdl_wait();
    if (row < args.rows) Sampler(args, row).run();
  }

 private:
  using X = typename Config::X;
  // The noise lies from -2.9 to 23, so a token this far below the likeliest never wins.
  static constexpr float kHopeless = -26;

  KJ_DEVICE Sampler(const Args& args, u32 row)
      : args_(args), row_(row), logits_(static_cast<const X*>(args.logits) + row * args.row_stride) {}

  KJ_DEVICE void run() {
    const Tally row = pass([](Tally& tally, float logit, u32 token) {
      tally.best.absorb({logit, token});
      tally.count += is_nan(logit) ? 1.0F : 0.0F;
    });
    top_ = row.best.score;
    const bool is_sound = row.count == 0 && top_ >= -kLargest<f32>;
    const float temperature = setting(args_.temperature);
    sharpness_ = 1.0F / temperature;
    u32 token = is_sound ? row.best.index : 0;
    if (is_sound && top_ <= kLargest<f32> && sharpness_ >= 0 && sharpness_ <= kLargest<f32>)
      token = draw(token);

    float log_prob = float_from_bits(0x7FC00000);
    if (args_.log_probs != nullptr && is_sound) {
      const Tally all =
          pass([&](Tally& tally, float logit, u32 /*token*/) { tally.mass += exponential(logit - top_); });
      log_prob = logit_of(token) - top_ - logarithm(all.mass);
    }
    if (thread_index() != 0 || block_x() % kBlocks != 0) return;
    if (args_.log_probs != nullptr) args_.log_probs[row_ * args_.log_prob_stride] = log_prob;
    if (args_.out.is_wide) {
      static_cast<i64*>(args_.out.data)[row_ * args_.out.stride] = token;
    } else {
      static_cast<u32*>(args_.out.data)[row_ * args_.out.stride] = token;
    }
  }

  KJ_DEVICE u32 draw(u32 likeliest) {
    const i64 stated_k = setting(args_.top_k, 0);
    const auto top_k =
        static_cast<float>(stated_k > 0 && stated_k < args_.vocabulary ? stated_k : args_.vocabulary);
    const float top_p = setting(args_.top_p);
    const bool cuts_k = top_k < static_cast<float>(args_.vocabulary);
    const bool cuts_p = top_p < 1;
    const float min_p = setting(args_.min_p);
    const float least = min_p > 0 ? clamp(logarithm(min_p), kHopeless, 0.0F) : kHopeless;
    const RandomBits random(setting(args_.seeds, row_), setting(args_.offsets, 0));

    // The likeliest token is always kept, so another must beat its noise. Noise is at most -log(v), which
    // rules out nearly all with no logarithm taken. The margin is for rounding.
    const float reach = 1.01F * exponential(-gumbel(uniform_of(random.of(likeliest))));

    // top_p is a share of what top_k keeps.
    float floor = cuts_k && cuts_p ? below_top(top_k) : float_from_bits(0xFF800000);
    float kept_mass = 0;
    for (bool first = true;; first = false) {
      const Tally drawn = pass([&](Tally& tally, float logit, u32 token) {
        if (!(logit > floor)) return;
        const float weight = exponential(scaled(logit));
        const float v = uniform_of(random.of(token));
        tally.mass += weight;
        if (v <= weight * reach && scaled(logit) >= least)
          tally.best.absorb({scaled(logit) + gumbel(v), token});
      });
      if (first) kept_mass = drawn.mass;
      floor = logit_of(drawn.best.index);
      if (floor == top_ || !(cuts_k || cuts_p)) return drawn.best.index;
      const Tally above = tally_above(floor);
      if (above.count < top_k && (!cuts_p || above.mass < top_p * kept_mass)) return drawn.best.index;
    }
  }

  // A floor with the `count` largest logits above it, and their equals. It halves a range of f32's ordered
  // bits.
  KJ_DEVICE float below_top(float count) {
    const auto flipped = [](int bits) { return bits < 0 ? static_cast<int>(0x80000000 - bits) : bits; };
    const auto value_of = [&](i64 place) { return float_from_bits(flipped(static_cast<int>(place))); };
    i64 low = flipped(static_cast<int>(0xFF800000));
    i64 high = flipped(static_cast<int>(bits_of(top_)));
    while (high - low > 1) {
      const i64 middle = (low + high) / 2;
      const float above = tally_above(value_of(middle)).count;
      if (above == count) return value_of(middle);
      (above > count ? low : high) = middle;
    }
    return value_of(low);
  }

  KJ_DEVICE Tally tally_above(float floor) {
    return pass([&](Tally& tally, float logit, u32 /*token*/) {
      if (!(logit > floor)) return;
      tally.mass += exponential(scaled(logit));
      tally.count += 1;
    });
  }

  static KJ_DEVICE float uniform_of(u32 bits) {
    return lesser(fma(static_cast<float>(bits), 0x1p-32F, 0x1p-33F), 1 - 0x1p-24F);
  }

  // -log(-log(1 - v)). Small v give the large noise that rare tokens win by, so they stay accurate.
  static KJ_DEVICE float gumbel(float v) {
    return -logarithm(v < 0x1p-6F ? v * fma(v, fma(v, 1.0F / 3, 0.5F), 1.0F) : -logarithm(1 - v));
  }

  template <class Visit>
  KJ_DEVICE Tally pass(Visit visit) {
    constexpr int kInFlight = 8;
    constexpr int kMembers = kBlocks * kThreads;
    Tally own = Tally::empty();
    KJ_NO_UNROLL
    for (int first = block_x() % kBlocks * kThreads + thread_index(); first < args_.vocabulary;
         first += kInFlight * kMembers) {
      Floats<kInFlight> logits;
      KJ_UNROLL
      for (int i = 0; i < kInFlight; ++i)
        logits[i] = logit_of(lesser(first + i * kMembers, args_.vocabulary - 1));
      KJ_UNROLL
      for (int i = 0; i < kInFlight; ++i) {
        if (first + i * kMembers < args_.vocabulary) visit(own, logits[i], first + i * kMembers);
      }
    }
    return Team::total(own, turn_++);
  }

  KJ_DEVICE float logit_of(u32 token) const { return value_at(logits_ + token); }
  KJ_DEVICE float scaled(float logit) const { return greater(logit - top_, -kLargest<f32>) * sharpness_; }

  KJ_DEVICE float setting(const RealSetting& given) const {
    return given.data == nullptr ? given.number : given.data[row_ * given.stride];
  }
  KJ_DEVICE i64 setting(const IntegerSetting& given, u64 added_to_number) const {
    return given.tensor.data == nullptr ? static_cast<i64>(given.number + added_to_number)
                                        : given.tensor.at(row_ * given.tensor.stride);
  }

  const Args& args_;
  const u32 row_;
  const X* logits_;
  u32 turn_ = 0;
  float top_ = 0;
  float sharpness_ = 0;  // 1 / temperature
};

}  // namespace kj::sample
