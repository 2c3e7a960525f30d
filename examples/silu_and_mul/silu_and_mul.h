// out = silu(gate) * up, where each row of x is a gate and then an up.

// One thread's N neighbouring columns of one row.
template <int N, class Config>
KJ_DEVICE void silu_and_mul(const Args<Config>& args) {
  using Vector = kj::Vector<typename Config::T, N>;
  constexpr int kBlocksInRow = kj::ceil_div(Config::cols, N * Config::kThreads);
  const kj::i64 row = kj::block_index() / kBlocksInRow;
  const int col = (kj::block_index() % kBlocksInRow * Config::kThreads + kj::thread_index()) * N;
  if (col >= Config::cols) return;

  const auto* x = args.x + row * 2 * Config::cols + col;
  const Vector gate = Vector::template load<N, kj::Reuse::normal>(x);
  kj::Floats<N> y = Vector::template load<N, kj::Reuse::normal>(x + Config::cols).floats();
  KJ_UNROLL
  for (int i = 0; i < N; ++i) y[i] *= kj::silu(gate.floats()[i]);
  Vector::round(y).template store<N, kj::Reuse::normal>(args.out + row * Config::cols + col);
}

template <class Config>
KJ_DEVICE void plain(const Args<Config>& args) {
  silu_and_mul<1>(args);
}

template <class Config>
KJ_DEVICE void vectors(const Args<Config>& args) {
  silu_and_mul<Config::width>(args);
}
