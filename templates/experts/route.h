// Routing. kTokenLanes lanes hold a token's scores in registers, and take the best one top_k times.
//
// Config has Logit, kExperts and kScoring.
#pragma once

#include "device/argmax.h"
#include "device/indexing.h"
#include "device/vector.h"
#include "experts/args.h"

namespace kj::experts {

template <class Config>
class Route {
 public:
  using Args = experts::Args;
  static constexpr int kThreads = experts::kThreads;

  static KJ_DEVICE void run(const Args& args) {
    const u32 token = block_index() * (kThreads / kTokenLanes) + thread_index() / kTokenLanes;
    pdl_wait();
    Route route(args.router, lesser(token, args.tokens - 1));
    if (args.router.groups != 0) route.keep_best_groups(args.router);

    for (u32 nth = 0; nth < args.top_k; ++nth) route.take(route.best_of([](u32) { return true; }).index, nth);
    route.store(args, token);
  }

 private:
  static constexpr int kOwn = ceil_div(Config::kExperts, kTokenLanes);

  static KJ_DEVICE u32 lane() { return thread_index() % kTokenLanes; }
  static KJ_DEVICE float out_of_the_running() { return float_from_bits(0x7FC00000); }

  template <class Visit>
  static KJ_DEVICE void for_each_expert(Visit visit) {
    KJ_UNROLL
    for (int i = 0; i < kOwn; ++i) {
      if (const u32 expert = i * kTokenLanes + lane(); expert < Config::kExperts) visit(i, expert);
    }
  }

  KJ_DEVICE Route(const Router& router, u32 token) {
    const auto* logits =
        static_cast<const typename Config::Logit*>(router.logits.data) + token * router.logits.stride;
    float top = -kLargest<f32>;
    for_each_expert([&](int i, u32 expert) { top = max_or_nan(top, keys_[i] = value_at(logits + expert)); });
    top = lane_max<kTokenLanes>(top);
    float sum = 0;
    for_each_expert([&](int i, u32 /*expert*/) {
      sum += scores_[i] =
          Config::kScoring == kSoftmax ? exponential(keys_[i] - top) : 1.0F / (1.0F + exponential(-keys_[i]));
    });
    if (Config::kScoring == kSoftmax) scores_ = scores_.times(1.0F / lane_sum<kTokenLanes>(sum));
    // Without a bias the logits decide, which rounding has not made equal. A NaN is chosen, so that it shows.
    for_each_expert([&](int i, u32 expert) {
      if (router.bias != nullptr) keys_[i] = scores_[i] + router.bias[expert];
      if (is_nan(keys_[i])) keys_[i] = kLargest<f32>;
    });
  }

  template <class Among>
  KJ_DEVICE ArgMax best_of(Among among) const {
    ArgMax best = ArgMax::empty();
    for_each_expert([&](int i, u32 expert) {
      if (among(expert)) best.absorb({keys_[i], expert});
    });
    return best.across_lanes<kTokenLanes>();
  }

  KJ_DEVICE void take(u32 chosen, u32 nth) {
    for_each_expert([&](int i, u32 expert) {
      if (expert != chosen) return;
      places_[i] = nth + 1;
      keys_[i] = out_of_the_running();
    });
  }

  // The whole wave must call it, also for tokens past the last.
  KJ_DEVICE void store(const Args& args, u32 token) const {
    float taken = 0;
    for_each_expert([&](int i, u32 /*expert*/) { taken += places_[i] != 0 ? scores_[i] : 0.0F; });
    const float total = args.router.renormalizes ? lane_sum<kTokenLanes>(taken) + 1e-20F : 1.0F;
    for_each_expert([&](int i, u32 expert) {
      if (token >= args.tokens || places_[i] == 0) return;
      const u32 pair = token * args.top_k + places_[i] - 1;
      static_cast<u32*>(args.ids.data)[pair] = expert;
      args.weights[pair] = scores_[i] / total;
    });
  }

  // A group counts by its best expert, or with a bias by its best two. Lane g has group g.
  KJ_DEVICE void keep_best_groups(const Router& router) {
    const u32 size = Config::kExperts / router.groups;
    float own_key = out_of_the_running();
    for (int group = 0; group < router.groups; ++group) {
      const auto is_member = [&](u32 expert) { return expert - group * size < size; };
      ArgMax best = best_of(is_member);
      if (router.bias != nullptr && size > 1)
        best.score += best_of([&](u32 expert) { return is_member(expert) && expert != best.index; }).score;
      if (lane() == static_cast<u32>(group)) own_key = is_nan(best.score) ? kLargest<f32> : best.score;
    }
    u32 kept = 0;
    for (int nth = 0; nth < router.top_groups; ++nth) {
      ArgMax own = ArgMax::empty();
      if ((kept >> lane() & 1) == 0) own.absorb({own_key, lane()});
      kept |= 1U << own.across_lanes<kTokenLanes>().index % kTokenLanes;
    }
    for_each_expert([&](int i, u32 expert) {
      if ((kept >> expert / size & 1) == 0) keys_[i] = out_of_the_running();
    });
  }

  Floats<kOwn> keys_{};
  Floats<kOwn> scores_{};
  u32 places_[kOwn] = {};  // among the token's choices, from 1
};

}  // namespace kj::experts
