// out = silu(gate) * up, where each row of x is a gate and then an up.
#include <kernjit/memory.h>

// One thread's N neighbouring columns of one row.
template <int N, kj::Reuse kReuse, class Config>
KJ_DEVICE void silu_and_mul(const Args<Config>& args) {
  constexpr int kThreadsInRow = Config::cols / N;
  const kj::u64 thread = kj::u64{kj::block_index()} * Config::kThreads + kj::thread_index();
  const kj::i64 row = thread / kThreadsInRow;
  const int col = thread % kThreadsInRow * N;
  if (row >= args.rows) return;

  const auto* x = args.x.at(row, col);
  const kj::Floats<N> gate = kj::load<N, kReuse>(x);
  kj::Floats<N> y = kj::load<N, kReuse>(x + Config::cols);
  KJ_UNROLL
  for (int i = 0; i < N; ++i) y[i] *= kj::silu(gate[i]);
  kj::store(args.out + thread * N, y);
}

template <class Config>
KJ_DEVICE void plain(const Args<Config>& args) {
  silu_and_mul<1, kj::Reuse::normal>(args);
}

template <class Config>
KJ_DEVICE void vectors(const Args<Config>& args) {
  silu_and_mul<Config::width, Config::streaming ? kj::Reuse::last_use : kj::Reuse::normal>(args);
}
