// A decode loop on the C API: one whole transformer layer and its sampling, from a warmed cache, in one
// captured graph, over a paged KV cache.
//
//   kernjit warm workload.json --output kernels
//   example-decode-loop workload.json kernels
//
// The weights make a model that counts. A token's embedding is one-hot, its key is 0, its value is its id,
// and the head picks the next id. So attention has to give the mean position.
#include <kernjit/kernjit.h>

#include <algorithm>
#include <bit>
#include <cstdio>
#include <initializer_list>
#include <vector>

#include "device.h"

namespace {

constexpr int64_t kBatch = 3, kHeads = 4, kKvHeads = 2, kHeadDim = 64, kWidth = kHeads * kHeadDim;
constexpr int64_t kQkvWidth = (kHeads + 2 * kKvHeads) * kHeadDim, kInner = 128, kVocabulary = 64;
constexpr int64_t kPageSize = 16, kPagesOfSequence = 4, kPages = kBatch * kPagesOfSequence;
constexpr int kSteps = 41;
constexpr int kStepsBetweenArrivals = 10;

using Bf16 = uint16_t;
Bf16 to_bf16(float number) { return std::bit_cast<uint32_t>(number) >> 16; }
float to_float(Bf16 number) { return std::bit_cast<float>(uint32_t{number} << 16); }

void check(kj_status status) {
  if (status != KJ_OK) throw std::runtime_error(kj_last_error());
}

kj_tensor view(void* data, kj_dtype dtype, std::initializer_list<int64_t> shape) {
  return kj_contiguous(data, dtype, static_cast<int32_t>(shape.size()), shape.begin());
}

kj_tensor zeros(Device& device, kj_dtype dtype, std::initializer_list<int64_t> shape) {
  kj_tensor tensor = view(nullptr, dtype, shape);
  tensor.data = device.zeros(tensor.shape[0] * tensor.strides[0] * (dtype == KJ_BF16 ? 2 : 4));
  return tensor;
}

// A bf16 vector or matrix gets value_at(row, column).
template <class ValueAt>
kj_tensor filled(Device& device, const kj_tensor& tensor, ValueAt value_at) {
  const int64_t columns = tensor.shape[tensor.rank - 1];
  std::vector<Bf16> values(tensor.shape[0] * tensor.strides[0]);
  for (int64_t i = 0; i < std::ssize(values); ++i)
    values[i] = to_bf16(static_cast<float>(value_at(i / columns, i % columns)));
  device.write(tensor.data, values);
  return tensor;
}

// Positions, lengths and block tables live on the device, so one graph serves them as they change.
class KvCache {
 public:
  explicit KvCache(Device& device)
      : keys(zeros(device, KJ_BF16, {kPages, kKvHeads, kPageSize, kHeadDim})),
        values(zeros(device, KJ_BF16, {kPages, kKvHeads, kPageSize, kHeadDim})),
        positions(zeros(device, KJ_I32, {kBatch})),
        slots(zeros(device, KJ_I32, {kBatch})),
        lengths(zeros(device, KJ_I32, {kBatch})),
        block_table(zeros(device, KJ_I32, {kBatch, kPagesOfSequence})),
        device_(device) {}

  // Makes room for one more token in each of the first `count` sequences. The others' slots stay -1.
  void extend(int count) {
    for (int sequence = 0; sequence < count; ++sequence) {
      const int position = positions_[sequence] = lengths_[sequence]++;
      int32_t& page = block_table_[sequence * kPagesOfSequence + position / kPageSize];
      if (position % kPageSize == 0) page = pages_in_use_++;
      slots_[sequence] = static_cast<int32_t>(page * kPageSize + position % kPageSize);
    }
    device_.write(positions.data, positions_);
    device_.write(slots.data, slots_);
    device_.write(lengths.data, lengths_);
    device_.write(block_table.data, block_table_);
  }

  const kj_tensor keys, values, positions, slots, lengths, block_table;

 private:
  Device& device_;
  std::vector<int32_t> positions_ = std::vector<int32_t>(kBatch);
  std::vector<int32_t> slots_ = std::vector<int32_t>(kBatch, -1);
  std::vector<int32_t> lengths_ = std::vector<int32_t>(kBatch);
  std::vector<int32_t> block_table_ = std::vector<int32_t>(kBatch * kPagesOfSequence);
  int32_t pages_in_use_ = 0;
};

// The calls of one step. They run in turn, so they share a workspace.
class Calls {
 public:
  Calls(kj_runtime* runtime, Device& device) : runtime_(runtime), device_(device) {}

  template <class Args>
  void add(Args args, kj_status (*run)(kj_runtime*, const Args*),
           kj_status (*query)(kj_runtime*, const Args*, size_t*)) {
    args.device = Device::kId;
    args.stream = device_.stream();
    args.options |= KJ_DEPENDENT_LAUNCH;
    check(query(runtime_, &args, &args.workspace_size));
    workspace_size_ = std::max(workspace_size_, args.workspace_size);
    launches_.emplace_back([=, this]() mutable {
      args.workspace = workspace_;
      check(run(runtime_, &args));
    });
  }

  void capture() {
    workspace_ = device_.zeros(workspace_size_);
    device_.capture([this] {
      for (const auto& launch : launches_) launch();
    });
  }

 private:
  kj_runtime* runtime_;
  Device& device_;
  std::vector<std::function<void()>> launches_;
  size_t workspace_size_ = 0;
  void* workspace_ = nullptr;
};

void decode(kj_runtime* runtime, Device& device) {
  const auto matrix = [&](int64_t rows, int64_t columns) { return zeros(device, KJ_BF16, {rows, columns}); };
  const kj_tensor norm =
      filled(device, zeros(device, KJ_BF16, {kWidth}), [](int64_t, int64_t) { return 1.0 / 16; });
  const kj_tensor qkv_weight = filled(device, matrix(kQkvWidth, kWidth), [](int64_t row, int64_t token) {
    return row >= (kHeads + kKvHeads) * kHeadDim ? token : 0;
  });
  const kj_tensor output_weight = matrix(kWidth, kWidth);
  const kj_tensor gate_up_weight = matrix(2 * kInner, kWidth);
  const kj_tensor down_weight = matrix(kWidth, kInner);
  const kj_tensor head = filled(device, matrix(kVocabulary, kWidth),
                                [](int64_t next, int64_t token) { return next == token + 1; });
  const kj_tensor cos = filled(device, matrix(kSteps, kHeadDim / 2), [](int64_t, int64_t) { return 1; });
  const kj_tensor sin = matrix(kSteps, kHeadDim / 2);

  KvCache cache(device);
  const kj_tensor hidden = matrix(kBatch, kWidth);
  const kj_tensor qkv = matrix(kBatch, kQkvWidth);
  const kj_tensor attended = matrix(kBatch, kWidth);
  const kj_tensor inner = matrix(kBatch, kInner);
  const kj_tensor logits = zeros(device, KJ_F32, {kBatch, kVocabulary});
  const kj_tensor sampled = zeros(device, KJ_I32, {kBatch});
  const auto slice_of_qkv = [&](int64_t first_head, std::initializer_list<int64_t> shape) {
    kj_tensor slice = view(static_cast<Bf16*>(qkv.data) + first_head * kHeadDim, KJ_BF16, shape);
    slice.strides[0] = kQkvWidth;
    return slice;
  };
  const kj_tensor q = slice_of_qkv(0, {kBatch, kHeads, kHeadDim});
  const kj_tensor k = slice_of_qkv(kHeads, {kBatch, kKvHeads, kHeadDim});
  const kj_tensor v = slice_of_qkv(kHeads + kKvHeads, {kBatch, kKvHeads, kHeadDim});
  const kj_tensor queries = slice_of_qkv(0, {kBatch, kHeads, 1, kHeadDim});
  const kj_tensor attended_heads = view(attended.data, KJ_BF16, {kBatch, kHeads, 1, kHeadDim});

  Calls calls(runtime, device);
  // A layer reads the hidden states through their norm, or else adds to them.
  const auto add_linear = [&](const kj_tensor& x, const kj_tensor& weight, const kj_tensor& out) {
    kj_linear_args linear;
    kj_linear_args_init(&linear);
    linear.x = &x;
    linear.weight = &weight;
    linear.out = &out;
    linear.norm_eps = 0;
    linear.norm_weight = &x == &hidden ? &norm : nullptr;
    linear.residual = &out == &hidden ? &hidden : nullptr;
    if (&out == &inner) {
      linear.options = KJ_GATED;
      linear.activation = KJ_ACTIVATION_SILU;
    }
    calls.add(linear, kj_linear, kj_linear_workspace_size);
  };

  kj_rope_args rope;
  kj_rope_args_init(&rope);
  rope.q = rope.q_out = &q;
  rope.k = &k;
  rope.v = &v;
  rope.cos = &cos;
  rope.sin = &sin;
  rope.positions = &cache.positions;
  rope.k_cache = &cache.keys;
  rope.v_cache = &cache.values;
  rope.slots = &cache.slots;

  kj_attention_args attention;
  kj_attention_args_init(&attention);
  attention.options = KJ_CAUSAL;
  attention.q = &queries;
  attention.k = &cache.keys;
  attention.v = &cache.values;
  attention.kv_lengths = &cache.lengths;
  attention.block_table = &cache.block_table;
  attention.out = &attended_heads;

  kj_sample_args sample;
  kj_sample_args_init(&sample);
  sample.logits = &logits;
  sample.temperature = 0;
  sample.out = &sampled;

  add_linear(hidden, qkv_weight, qkv);
  calls.add(rope, kj_rope, kj_rope_workspace_size);
  calls.add(attention, kj_attention, kj_attention_workspace_size);
  add_linear(attended, output_weight, hidden);
  add_linear(hidden, gate_up_weight, inner);
  add_linear(inner, down_weight, hidden);
  add_linear(hidden, head, logits);
  calls.add(sample, kj_sample, kj_sample_workspace_size);
  calls.capture();

  std::vector<int32_t> tokens(kBatch);
  for (int step = 0; step < kSteps; ++step) {
    const int arrived = std::min<int>(step / kStepsBetweenArrivals + 1, kBatch);
    cache.extend(arrived);
    filled(device, hidden, [&](int64_t sequence, int64_t column) { return column == tokens[sequence]; });
    device.replay();
    device.read(tokens, sampled.data);
    std::fill(tokens.begin() + arrived, tokens.end(), 0);
  }

  std::vector<Bf16> result(kBatch * kWidth);
  device.read(result, attended.data);
  std::printf("tokens %d %d %d, mean positions", tokens[0], tokens[1], tokens[2]);
  for (int sequence = 0; sequence < kBatch; ++sequence)
    std::printf(" %.1f", to_float(result[sequence * kWidth]));
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3) throw std::runtime_error("usage: example-decode-loop WORKLOAD LAYER");
  Device device;

  kj_settings settings;
  kj_settings_init(&settings);
  settings.cache_dir = "none";
  settings.cache_layers = argv[2];
  settings.on_miss = KJ_ON_MISS_NEVER;
  kj_runtime* runtime = nullptr;
  check(kj_runtime_create(&settings, &runtime));
  check(kj_runtime_preload(runtime, Device::kId, argv[1]));
  check(kj_runtime_freeze(runtime));

  decode(runtime, device);

  kj_counters counters;
  kj_counters_init(&counters);
  check(kj_runtime_counters(runtime, &counters));
  std::printf(", with %zu compiles and %zu generic launches\n", size_t{counters.compiles},
              size_t{counters.generic_launches});
  kj_runtime_destroy(runtime);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
