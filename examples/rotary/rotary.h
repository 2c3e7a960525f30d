// RoPE in place on q, and on k if there is one. It pairs the halves of a head, as NeoX does.
#include <kernjit/grid.h>
#include <kernjit/math.h>
#include <kernjit/memory.h>

template <class T>
KJ_DEVICE void rotate(T* first, T* second, float cos, float sin) {
  const float a = kj::load(first), b = kj::load(second);
  kj::store(first, a * cos - b * sin);
  kj::store(second, b * cos + a * sin);
}

// A block takes `heads_per_block` heads of one token, and works out each angle once for them.
template <class Config>
KJ_DEVICE void rotary(const Args<Config>& args) {
  const kj::Dim3 block = kj::block_position(args);
  const float position = kj::load(args.positions.at(block.y));
  for (int i = kj::thread_index(); i < Config::half; i += Config::kThreads) {
    const float angle = position * kj::pow(args.theta, -static_cast<float>(i) / Config::half);
    const float cos = kj::cos(angle), sin = kj::sin(angle);
    const kj::i64 first = kj::i64{block.x} * Config::heads_per_block;
    for (kj::i64 head = first; head < first + Config::heads_per_block; ++head) {
      if (head < args.heads)
        rotate(args.q.at(block.y, head, i), args.q.at(block.y, head, Config::half + i), cos, sin);
      if (head < args.kv_heads)
        rotate(args.k.at(block.y, head, i), args.k.at(block.y, head, Config::half + i), cos, sin);
    }
  }
}
