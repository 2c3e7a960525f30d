// Writes each token's k and v to its slot of a paged cache, which may be fp8. A negative slot is padding.
#include <kernjit/memory.h>

template <int N, class Config>
KJ_DEVICE void kv_write(const Args<Config>& args) {
  const kj::i64 token = kj::block_index();
  const kj::i64 slot = kj::load(args.slot_mapping.at(token));
  if (slot < 0 || slot >= args.slots) return;
  for (int i = N * kj::thread_index(); i < Config::heads * Config::head_dim; i += N * Config::kThreads) {
    const int head = i / Config::head_dim, col = i % Config::head_dim;
    const auto write = [&](auto* to, const auto* from) {
      kj::Floats<N> values = kj::load<N>(from);
      for (int j = 0; j < N; ++j) values[j] /= args.scale;
      kj::store(to, values);
    };
    write(args.k_cache.at(slot, head, col), args.k.at(token, head, col));
    write(args.v_cache.at(slot, head, col), args.v.at(token, head, col));
  }
}

template <class Config>
KJ_DEVICE void plain(const Args<Config>& args) {
  kv_write<1>(args);
}

template <class Config>
KJ_DEVICE void vectors(const Args<Config>& args) {
  kv_write<8>(args);
}
