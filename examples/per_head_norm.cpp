// Normalizes each query head in place inside a fused QKV buffer, through the C++ header, on the CPU.
#include <cstdio>
#include <kernjit/kernjit.hpp>
#include <vector>

int main() try {
  constexpr int64_t kTokens = 2;
  constexpr int64_t kHeads = 4;
  constexpr int64_t kHeadWidth = 64;
  constexpr int64_t kTokenStride = 3 * kHeads * kHeadWidth;
  std::vector<float> qkv(kTokens * kTokenStride, 5);

  const kernjit::Runtime runtime;
  const kernjit::Queue cpu{.device = {KJ_BACKEND_HOST, 0}};
  const kernjit::Tensor queries(qkv.data(), KJ_F32, {kTokens, kHeads, kHeadWidth},
                                {kTokenStride, kHeadWidth, 1});
  runtime.rms_norm(cpu, queries, queries, {.eps = 1e-6});

  std::printf("query %.3f, key %.3f\n", qkv[kTokenStride], qkv[kTokenStride + kHeads * kHeadWidth]);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
