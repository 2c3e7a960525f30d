// Bad arguments through the public interface: each is named, and nothing is launched or written.
#include <kernjit/kernjit.hpp>

#include "support/support.h"

namespace kjit::test {
namespace {

using kernjit::Tensor;

class Calls {
 public:
  Calls() { memory.fill(7); }
  Calls(const Calls&) = delete;
  Calls& operator=(const Calls&) = delete;
  ~Calls() {
    CHECK(api.counters().launches == 0);
    CHECK(std::count(memory.begin(), memory.end(), 7) == std::ssize(memory));
  }

  // In a part of `memory` of its own.
  Tensor at(size_t part, kj_dtype dtype, std::initializer_list<int64_t> shape) {
    return {&memory[1024 * part], dtype, shape};
  }

  template <class Body>
  static std::string error(Body body) {
    try {
      body();
    } catch (const kernjit::Error& refused) {
      CHECK(refused.status() == KJ_ERROR_INVALID);
      return refused.what();
    }
    return "no error";
  }

  std::string norm(const Tensor& input, const Tensor& output, const kernjit::LayerNormOptions& options = {}) {
    return error([&] { api.layer_norm(queue, input, output, options); });
  }
  std::string norm(const kernjit::LayerNormOptions& options) { return norm(x, out, options); }

  alignas(16) std::array<float, 8192> memory{};
  kernjit::Runtime api;
  kernjit::Queue queue{{KJ_BACKEND_HOST, 0}};
  Tensor x = at(0, KJ_F16, {4, 128});
  Tensor out = at(1, KJ_F16, {4, 128});
  Tensor quantized = at(1, KJ_E4M3FN, {4, 128});
};

TEST_CASE_FIXTURE(Calls, "wrong shapes, dtypes and strides") {
  CHECK(norm(x, at(1, KJ_F16, {4, 64})) == "layer_norm: out: shape [4, 64] is not x's shape [4, 128]");
  CHECK_CONTAINS(norm(x, at(1, KJ_F32, {4, 128})), "out: dtype f32 is not x's dtype f16");
  CHECK_CONTAINS(norm(at(0, KJ_I8, {4, 128}), out), "x: dtype i8 is not f32, f16 or bf16");
  CHECK_CONTAINS(norm(at(0, 99, {4, 128}), out), "x: dtype 99 is not");
  CHECK_CONTAINS(norm(at(0, KJ_F16, {}), out), "x: it has rank 0");
  CHECK_CONTAINS(norm({x.data, KJ_F16, {8, 4}, {1, 8}}, at(1, KJ_F16, {8, 4})),
                 "x: the last axis has stride 8");
  CHECK_CONTAINS(norm({x.data, KJ_F16, {4, 128}, {INT64_MAX, 1}}, out), "spans more than 2^48 elements");
  CHECK_CONTAINS(norm({x.data, KJ_F16, {2, 2, 2, 2, 2}, {81, 27, 9, 3, 1}}, at(1, KJ_F16, {2, 2, 2, 2, 2})),
                 "more than 3 outer axes");
  CHECK_CONTAINS(norm({.weight = at(2, KJ_F16, {127})}), "weight: shape [127] is not [128]");
  CHECK_CONTAINS(norm({.mean = at(2, KJ_F32, {5})}), "mean: shape [5] is not [4]");
  CHECK_CONTAINS(norm({.rstd = at(2, KJ_F16, {4})}), "rstd: dtype f16 is not f32");
  for (const double eps : {-1.0, std::nan(""), 1e300}) CHECK_CONTAINS(norm({.eps = eps}), "eps: ");
}

TEST_CASE_FIXTURE(Calls, "bad memory") {
  CHECK_CONTAINS(norm({nullptr, KJ_F16, {4, 128}}, out), "x: data is null");
  CHECK_CONTAINS(norm({static_cast<char*>(x.data) + 1, KJ_F16, {4, 128}}, out), "is not a multiple of 2");
  CHECK_CONTAINS(norm(x, {&memory[4], KJ_F16, {4, 128}}),
                 "out overlaps x; it must be exactly the same view or separate memory");
  CHECK_CONTAINS(norm({.weight = at(1, KJ_F16, {128})}), "out overlaps weight");
  CHECK_CONTAINS(norm(x, {out.data, KJ_F16, {4, 128}, {0, 1}}), "its elements overlap");
  CHECK_CONTAINS(norm(x, x, {.residual = out, .residual_out = x}), "out overlaps residual_out");
}

TEST_CASE_FIXTURE(Calls, "no rows is a success, with null pointers too") {
  const Tensor nothing(nullptr, KJ_BF16, {0, 4096});
  CHECK(norm(nothing, nothing, {.weight = Tensor(nullptr, KJ_BF16, {4096})}) == "no error");
}

TEST_CASE_FIXTURE(Calls, "options that do not combine") {
  const Tensor other = at(2, KJ_F16, {4, 128});
  CHECK_CONTAINS(norm({.residual = other, .gate = other}), "gate: it does not combine with a residual");
  CHECK_CONTAINS(norm({.residual_out = other}), "residual_out: there is no residual");
  CHECK_CONTAINS(norm({.residual = at(2, KJ_BF16, {4, 128})}),
                 "residual: dtype bf16 is not x's dtype f16, or f32");
  CHECK_CONTAINS(norm({.weight_offset = 1}), "weight_offset: it is added to the weight, and there is none");
  CHECK_CONTAINS(norm({.options = KJ_ROUND_SUM}), "round_sum: there is no residual");
  CHECK_CONTAINS(norm({.options = KJ_GATE_BEFORE_NORM}), "gate_before_norm: there is no gate");
  CHECK_CONTAINS(norm({.options = KJ_LOG_SOFTMAX}), "options: KJ_LOG_SOFTMAX is not an option of this op");
  CHECK_CONTAINS(norm({.options = 1 << 30}), "options: bit 30 is not an option");
}

TEST_CASE_FIXTURE(Calls, "scales and masks of the wrong shape") {
  const Tensor one = at(2, KJ_F32, {1});
  CHECK_CONTAINS(norm({.scale = at(2, KJ_F16, {3, 128})}), "scale: shape [3, 128] is not [128]");
  CHECK_CONTAINS(norm(x, quantized), "need a quantization");
  CHECK_CONTAINS(norm({.static_scale = one}), "out: dtype f16 is not e4m3fn, e4m3fnuz or i8");
  CHECK_CONTAINS(norm(x, quantized, {.static_scale = at(2, KJ_F32, {4})}),
                 "static_scale: shape [4] is not one element");
  CHECK_CONTAINS(norm(x, quantized, {.static_scale = one, .dynamic_scales = at(3, KJ_F32, {4})}),
                 "does not combine with dynamic_scales");
  CHECK_CONTAINS(norm(x, quantized, {.dynamic_scales = at(3, KJ_F32, {2, 4}), .group_size = 64}),
                 "dynamic_scales: shape [2, 4] does not start with x's rows, [4]");
  CHECK_CONTAINS(norm(x, quantized, {.dynamic_scales = at(3, KJ_F32, {4, 1}), .group_size = 64}),
                 "with group_size 64 it takes 2");
  CHECK_CONTAINS(norm(x, quantized, {.dynamic_scales = at(3, KJ_F32, {4, 4}), .group_size = 32}),
                 "group_size: 32 is not 64, 128");
  CHECK_CONTAINS(error([&] { api.softmax(queue, x, out, {.mask = at(2, KJ_F32, {4, 1})}); }),
                 "softmax: mask: shape [4, 1] is not [128]");
}

TEST_CASE_FIXTURE(Calls, "the backward pass says how much workspace it lacks") {
  const kernjit::LayerNormBackwardOptions options{.grad_weight = at(4, KJ_F32, {128}),
                                                  .grad_bias = at(5, KJ_F32, {128})};
  const Tensor saved = at(3, KJ_F32, {4});
  CHECK(api.layer_norm_backward_workspace_size(queue, x, x, saved, saved, out, options) == 4096);
  CHECK_CONTAINS(error([&] { api.layer_norm_backward(queue, x, x, saved, saved, out, options); }),
                 "workspace: this call needs 4096 bytes");
}

TEST_CASE_FIXTURE(Calls, "structs of a later release work until they use a later field") {
  struct {
    kj_rms_norm_args known;
    int64_t later;
  } args{};
  kj_rms_norm_args_init(&args.known);
  args.known.device = queue.device;
  args.known.x = &x;
  args.known.out = &out;
  args.known.struct_size = sizeof args;
  size_t size = 1;
  CHECK(kj_rms_norm_workspace_size(api.handle(), &args.known, &size) == KJ_OK);
  CHECK(size == 0);
  args.later = 1;
  CHECK(kj_rms_norm(api.handle(), &args.known) == KJ_ERROR_INVALID);
  CHECK_CONTAINS(kj_last_error(), "newer than this library");
  args.known.struct_size = 0;
  CHECK(kj_rms_norm(api.handle(), &args.known) == KJ_ERROR_INVALID);
  CHECK(kj_rms_norm(api.handle(), nullptr) == KJ_ERROR_INVALID);
  CHECK(kj_rms_norm(nullptr, &args.known) == KJ_ERROR_INVALID);
}

}  // namespace
}  // namespace kjit::test
