// A diffusion transformer's output projection, with its gated residual as an epilogue: one kernel, on the
// CPU.
#include <cstdio>
#include <kernjit/kernjit.hpp>
#include <vector>

int main() try {
  constexpr int64_t kImages = 2;
  constexpr int64_t kTokens = 5;
  constexpr int64_t kWidth = 32;
  std::vector<float> attended(kImages * kTokens * kWidth, 1);
  std::vector<float> weights(kWidth * kWidth, 1);
  std::vector<float> stream(attended.size(), 1);
  std::vector<float> results(attended.size());
  std::vector<float> gates(kWidth, 0.5F);
  gates.resize(kImages * kWidth, -1);
  const auto tokens = [&](std::vector<float>& values) {
    return kernjit::Tensor(values.data(), KJ_F32, {kImages, kTokens, kWidth});
  };

  const kernjit::LinearOptions options{
      .epilogue = kernjit::make_expression({.arguments = "limit",
                                            .tensors = "f32 stream, f32 gate",
                                            .epilogue = "stream + gate * clamp(value, -limit, limit)"}),
      .epilogue_arguments = {8},
      .epilogue_tensors = {tokens(stream), kernjit::Tensor(gates.data(), KJ_F32, {kImages, 1, kWidth})}};
  const kernjit::Tensor weight(weights.data(), KJ_F32, {kWidth, kWidth});

  const kernjit::Runtime runtime;
  kernjit::Queue cpu{.device = {KJ_BACKEND_HOST, 0}};
  std::vector<std::byte> workspace(
      runtime.linear_workspace_size(cpu, tokens(attended), weight, tokens(results), options));
  cpu.workspace = workspace.data();
  cpu.workspace_size = workspace.size();
  runtime.linear(cpu, tokens(attended), weight, tokens(results), options);

  std::printf("first image %.1f, second image %.1f\n", results.front(), results.back());
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
