#include "offline/peak.h"

#include "ops/common/amd_atom.h"
#include "peak/args.h"

namespace kjit {

std::string_view peak_instruction(const Target& target) {
  if (target.has_warpgroups()) return "wgmma";
  if (target.has_tensor_cores()) return "mma.sync";
  if (target.has_mfma()) return "MFMA";
  return target.has_wmma() ? "WMMA" : "FMA";
}

KernelSpec peak_kernel(const Target& target) {
  constexpr Part kOfWarpAtom{"peak/peak.h", "kj::peak::OfWarpAtom"};
  KernelSpec spec{.name = "peak", .config = {{"Operand", KernelSpec::ElementType{KJ_BF16}}}};
  if (target.has_warpgroups()) {
    spec.assemble({{"peak/wgmma.h", "kj::peak::OfWarpgroupAtom"}, kSm90Atom});
    spec.arch_specific = true;
  } else if (target.has_tensor_cores()) {
    spec.assemble({kOfWarpAtom, kSm80Atom});
  } else if (target.has_mfma() || target.has_wmma()) {
    const AmdAtom atom(target);
    spec.assemble({kOfWarpAtom, atom.part()});
    atom.complete(spec, /*bf16x3=*/false);
  } else {
    spec.assemble({{"peak/peak.h", "kj::peak::OfFma"}});
  }
  return spec;
}

double measure_peak(Runtime& runtime, Device& device) {
  constexpr int kRuns = 5;
  const Target& target = device.target();
  const KernelHandle kernel = runtime.store().load(device, specialize(peak_kernel(target), target), true);
  if (kernel == nullptr) std::ignore = runtime.store().compiler(target.backend).open();  // says why
  // A few milliseconds of a GPU.
  const bool on_host = target.backend == KJ_BACKEND_HOST;
  const uint32_t blocks = on_host ? 1 : 4 * target.multiprocessors;
  const std::shared_ptr<std::byte> sums = device.allocate(sizeof(float) * blocks * kj::peak::kThreads);
  const kj::peak::Args args{reinterpret_cast<float*>(sums.get()), on_host ? 1U : 512U};
  const std::unique_ptr<Replay> replay = device.record([&](void* stream) {
    device.launch(kernel, {0, {blocks, 1}, kj::peak::kThreads, &args, sizeof args}, stream);
  });
  double seconds = HUGE_VAL;
  for (int run = 0; run < kRuns; ++run) seconds = std::min(seconds, replay->run());
  return static_cast<double>(blocks) * args.rounds * kj::peak::kFlopsPerRound / seconds;
}

}  // namespace kjit
