// out = x weightᵀ + bias, with weight as [n, k].
#include <kernjit/grid.h>
#include <kernjit/memory.h>
#include <kernjit/mma.h>

template <class Config>
KJ_DEVICE void tiled(const Args<Config>& args) {
  using T = typename Config::T;
  constexpr int kM = 128, kN = Config::block_n, kK = Config::block_k;
  constexpr int kStages = Config::stages, kSteps = kj::ceil_div(Config::k, kK), kThreads = Config::kThreads;
  struct Stages {
    kj::mma::Tile<T, kM, kK> x[kStages];
    kj::mma::Tile<T, kN, kK> weight[kStages];
  };
  Stages& stages = kj::large_shared<Stages, Config::kSharedBytes>();
  const kj::i64 first_row = kj::i64{kj::block_position(args).x} * kM;
  const int first_col = kj::block_position(args).y * kN;

  // What lies past an edge becomes zeros, and so does every step past the last.
  const auto load = [&](kj::u32 step) {
    const int k = step * kK;
    stages.x[step % kStages].template load_async<kThreads>(
        args.x.at(first_row, k), args.x.template stride<0>(), args.m - first_row, Config::k - k);
    stages.weight[step % kStages].template load_async<kThreads>(
        args.weight + kj::i64{first_col} * Config::k + k, Config::k, Config::n - first_col, Config::k - k);
    kj::mma::commit_loads();
  };

  kj::mma::Accumulator<T, kM, kN, kThreads> sums;
  for (int step = 0; step < kStages - 1; ++step) load(step);
  KJ_NO_UNROLL
  for (kj::u32 step = 0; step < kSteps; ++step) {
    kj::mma::wait_for_loads<kStages - 2>();
    kj::sync_block();  // this step's tiles are there, and no warp still reads the last step's
    sums.multiply_add(stages.x[step % kStages], stages.weight[step % kStages]);
    load(step + kStages - 1);
  }
  kj::mma::wait_for_loads<0>();

  sums.for_each([&](int row, int col, kj::Floats<4> y) {
    if (first_row + row >= args.m || first_col + col >= Config::n) return;
    for (int i = 0; Config::has_bias && i < 4; ++i) y[i] += kj::load(args.bias + first_col + col + i);
    kj::store(args.out + (first_row + row) * Config::n + first_col + col, y);
  });
}

// One thread for each output.
template <class Config>
KJ_DEVICE void naive(const Args<Config>& args) {
  constexpr int N = Config::aligned ? 8 : 1;
  const kj::i64 row = kj::block_position(args).x;
  const kj::i64 col = kj::block_position(args).y * Config::kThreads + kj::thread_index();
  if (col >= Config::n) return;
  float sum = Config::has_bias ? kj::load(args.bias + col) : 0;
  for (int k = 0; k < Config::k; k += N) {
    const kj::Floats<N> x = kj::load<N>(args.x.at(row, k)),
                        w = kj::load<N>(args.weight + col * Config::k + k);
    for (int i = 0; i < N; ++i) sum += x[i] * w[i];
  }
  kj::store(args.out + row * Config::n + col, sum);
}
