#include "offline/timing.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "copy/args.h"
#include "core/dtype.h"

namespace kjit {
namespace {

// Several times any GPU's L2, so that no call finds its input there.
constexpr double kRotatedBytes = 400e6;
// Smaller calls are those of decoding, whose input the kernel before has just written.
constexpr double kHotBytes = 2 << 20;
// A replay is long enough that the timer's microsecond is lost in it.
constexpr int64_t kHotCallsPerReplay = 200;
constexpr int64_t kRotationsPerReplay = 3;
constexpr int kRounds = 7;
// A choice this far behind the best after two rounds is timed no further.
constexpr double kHopeless = 1.12;

// By here every GPU is long since saturated.
constexpr double kEnoughBytes = 300e6;
constexpr double kEnoughFlops = 1e12;

// One random stretch, repeated: drawing 200 MB of values would take longer than timing them.
void fill_with_noise(Device& device, std::byte* memory, size_t bytes, const ExampleTensor& tensor) {
  constexpr size_t kDistinctBytes = size_t{64} << 10;
  constexpr size_t kUploadBytes = size_t{4} << 20;
  std::mt19937_64 random(bytes);
  std::normal_distribution normal(tensor.mean, tensor.deviation);
  std::vector<std::byte> noise(kDistinctBytes);
  for (size_t at = 0; at < noise.size(); at += dtype_size(tensor.view.dtype)) {
    write_element(tensor.view.dtype, &noise[at], std::clamp(normal(random), tensor.least, tensor.most));
  }
  while (noise.size() < std::min(bytes, kUploadBytes)) {
    noise.resize(2 * noise.size());
    std::copy_n(noise.begin(), noise.size() / 2, noise.begin() + std::ssize(noise) / 2);
  }
  for (size_t at = 0; at < bytes; at += noise.size()) {
    device.upload(memory + at, noise.data(), std::min(noise.size(), bytes - at));
  }
}

// For a dense tensor whose values matter, such as lengths.
void fill_exactly(Device& device, std::byte* memory, const ExampleTensor& tensor) {
  const int64_t size = dtype_size(tensor.view.dtype);
  std::vector<std::byte> bytes(element_count(tensor.view) * size);
  std::minstd_rand random(1);
  std::uniform_real_distribution<float> noise(-2, 2);
  for (int64_t i = 0; i * size < std::ssize(bytes); ++i) {
    write_element(tensor.view.dtype, &bytes[i * size],
                  tensor.value_of(i, tensor.mean + tensor.deviation * noise(random)));
  }
  device.upload(memory, bytes.data(), bytes.size());
}

// A call's tensors in `sets` copies, which calls take in turn. Vectors, such as weights, have just one.
class Rotation {
 public:
  Rotation(Device& device, const Problem& problem, int64_t sets) : example_(example_of(problem)) {
    call_.scalars = example_.scalars;
    call_.options = example_.options;
    for (size_t operand = 0; operand < kMaxOperands; ++operand) {
      const std::optional<ExampleTensor>& tensor = example_.tensors[operand];
      if (!tensor) continue;
      const Placement placement = place(*tensor);
      const int64_t copies = tensor->view.rank > 1 && !tensor->value_of ? sets : 1;
      const Ring& ring = rings_[operand] = {device.allocate(copies * placement.bytes), placement, copies};
      if (tensor->value_of) {
        fill_exactly(device, ring.memory.get() + placement.origin, *tensor);
      } else if (problem.op->operands()[operand].access == Operand::Access::read || tensor->is_inout) {
        fill_with_noise(device, ring.memory.get(), copies * placement.bytes, *tensor);
      }
    }
    call_.workspace_size = problem.op->workspace_size(problem, device.target());
    if (call_.workspace_size != 0) workspace_ = device.allocate(call_.workspace_size);
    call_.workspace = workspace_.get();
  }

  const Call& call(int64_t turn, void* stream) {
    for (size_t operand = 0; operand < kMaxOperands; ++operand) {
      std::optional<ExampleTensor>& tensor = example_.tensors[operand];
      if (!tensor) continue;
      const Ring& ring = rings_[operand];
      tensor->view.data =
          ring.memory.get() + turn % ring.copies * ring.placement.bytes + ring.placement.origin;
      call_.tensors[operand] = &tensor->view;
    }
    call_.stream = stream;
    return call_;
  }

 private:
  struct Ring {
    std::shared_ptr<std::byte> memory;
    Placement placement;
    int64_t copies;
  };

  Example example_;
  std::array<Ring, kMaxOperands> rings_{};
  std::shared_ptr<std::byte> workspace_;
  Call call_{};
};

class Copier {
 public:
  Copier(Runtime& runtime, Device& device, double bytes_moved, int64_t sets)
      : device_(device),
        kernel_(runtime.store().load(
            device, specialize({"copy", {"copy/copy.h"}, "kj::Copy", {}}, device.target()), true)),
        vectors_(static_cast<uint64_t>(std::ceil(bytes_moved / 2 / kVectorBytes))),
        spacing_((vectors_ / kj::kCopyThreads + 1) * kj::kCopyThreads * kVectorBytes),
        sets_(sets),
        source_(device.allocate(sets * spacing_)),
        destination_(device.allocate(sets * spacing_)) {
    if (kernel_ == nullptr) {
      std::ignore = runtime.store().compiler(device.target().backend).open();  // says why
    }
    fill_with_noise(device, source_.get(), sets * spacing_, {.view = {.dtype = KJ_BF16}});
  }

  void copy(int64_t turn, void* stream) const {
    const size_t offset = turn % sets_ * spacing_;
    const kj::CopyArgs args{source_.get() + offset, destination_.get() + offset, vectors_};
    const auto blocks = static_cast<uint32_t>((vectors_ + kj::kCopyThreads - 1) / kj::kCopyThreads);
    device_.launch(kernel_, {0, {blocks, 1}, kj::kCopyThreads, &args, sizeof args}, stream);
  }

 private:
  static constexpr size_t kVectorBytes = 16;

  Device& device_;
  KernelHandle kernel_;
  uint64_t vectors_;
  size_t spacing_;
  int64_t sets_;
  std::shared_ptr<std::byte> source_;
  std::shared_ptr<std::byte> destination_;
};

// Runs many calls at a time, and keeps what each run took.
struct Contestant {
  std::unique_ptr<Replay> replay;
  double* median;
  std::vector<double> samples{};

  void update_median(int64_t calls) {
    std::sort(samples.begin(), samples.end());
    *median = samples[(samples.size() - 1) / 2] / static_cast<double>(calls);
  }
};

}  // namespace

std::vector<Problem> samples_of(const ProblemRange& range) {
  std::vector<Problem> samples{range.smallest};
  for (size_t size = 0; size < range.smallest.sizes.size(); ++size) {
    std::vector<Problem> along;
    for (Problem problem : samples) {
      along.push_back(problem);
      while (problem.sizes[size] < range.largest.sizes[size]) {
        problem.sizes[size] = std::min(4 * problem.sizes[size], range.largest.sizes[size]);
        const Work work = work_of(problem);
        if (work.bytes > kEnoughBytes || work.flops > kEnoughFlops) break;
        along.push_back(problem);
      }
    }
    samples = std::move(along);
  }
  // Where none is left, the first use of one says why.
  const std::unique_ptr<OpHarness> harness = harness_of(*range.smallest.op);
  const auto is_impossible = [&](const Problem& problem) {
    return !harness->why_no_example(problem).empty();
  };
  if (!std::ranges::all_of(samples, is_impossible)) std::erase_if(samples, is_impossible);
  return samples;
}

std::vector<Timing> Stopwatch::check(const Problem& problem, const std::vector<Choice>& choices) {
  const Problem small = stand_in_for(problem);
  std::optional<Trial> trial;
  std::vector<Timing> timings;
  for (const Choice& choice : choices) {
    const std::string key = describe(small) + describe(choice);
    if (!verdicts_.contains(key)) {
      if (!trial) trial.emplace(device_, *small.op, example_of(small), 0).prepare_reference(runtime_);
      launch(device_, *small.op, trial->call(), choice, runtime_.load(device_, {small, choice}));
      Verdict verdict = trial->judge();
      verdict.checked = !trial->is_reference(choice);
      verdicts_.emplace(key, verdict);
    }
    timings.push_back({choice, verdicts_.at(key)});
  }
  return timings;
}

Comparison Stopwatch::compare(const Problem& problem, const std::vector<Choice>& choices, bool with_copy) {
  Device& device = device_;
  const Op& op = *problem.op;
  const auto [bytes, flops] = work_of(problem);
  const bool on_host = device.target().backend == KJ_BACKEND_HOST;
  const int64_t sets = on_host || bytes < kHotBytes ? 1 : std::llround(std::ceil(kRotatedBytes / bytes));
  const int64_t rotations = flops * static_cast<double>(sets) > kEnoughFlops / 4 ? 1 : kRotationsPerReplay;
  const int64_t calls = on_host ? 1 : bytes < kHotBytes ? kHotCallsPerReplay : sets * rotations;

  Comparison comparison{check(problem, choices)};
  Rotation rotation(device, problem, sets);
  const std::unique_ptr<Copier> copier =
      with_copy ? std::make_unique<Copier>(runtime_, device, bytes, sets) : nullptr;
  std::vector<Contestant> contestants;
  const auto enter = [&](double& median, const auto& one_call) {
    const auto all_calls = [calls, one_call](void* stream) {
      for (int64_t turn = 0; turn < calls; ++turn) one_call(turn, stream);
    };
    contestants.push_back({device.record(all_calls), &median});
  };

  if (copier) enter(comparison.copy_seconds, [&](int64_t turn, void* stream) { copier->copy(turn, stream); });
  for (Timing& timing : comparison.timings) {
    if (!timing.verdict.passed()) continue;
    enter(timing.seconds,
          [&, kernels = runtime_.load(device, {problem, timing.choice})](int64_t turn, void* stream) {
            launch(device, op, rotation.call(turn, stream), timing.choice, kernels);
          });
  }

  // In turns, so that a drift of the clocks or the temperature meets all alike.
  for (int round = 0; round < kRounds; ++round) {
    double best = HUGE_VAL;
    for (Contestant& contestant : contestants) {
      contestant.samples.push_back(contestant.replay->run());
      contestant.update_median(calls);
      if (contestant.median != &comparison.copy_seconds) best = std::min(best, *contestant.median);
    }
    if (round == 1) {
      std::erase_if(contestants, [&](const Contestant& contestant) {
        return contestant.median != &comparison.copy_seconds && *contestant.median > best * kHopeless;
      });
    }
  }
  return comparison;
}

}  // namespace kjit
