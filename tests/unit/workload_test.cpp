#include <set>

#include "models/model.h"
#include "support/support.h"

namespace kjit::test {
namespace {

std::string lines_of(const Workload& workload) {
  return join(workload, "\n", [](const ProblemRange& range) { return describe(range); });
}

Workload workload_of(std::string_view problems) {
  return read_workload(JsonNode::parse(format(R"({{"format": 1, "problems": [{}]}})", problems), "w.json"),
                       all_ops());
}

ModelWorkload model_of(std::string_view members, const Serving& serving = {.max_tokens = 100}) {
  return read_model(JsonNode::parse(format("{{{}}}", members), "config.json"), serving, all_ops());
}

TEST_CASE("lists multiply, and what is left out has the API's default") {
  CHECK(
      lines_of(workload_of(
          R"({"op": "layer_norm", "dtype": ["half", "BF16"], "cols": 12, "rows": {"max": 9}, "bias_dtype": "none"})")) ==
      "layer_norm dtype=f16 cols=12 rows=1..9 bias_dtype=none\nlayer_norm dtype=bf16 cols=12 rows=1..9 "
      "bias_dtype=none");
}

TEST_CASE("a workload that is written reads back the same") {
  const Workload workload = workload_of(
      R"({"op": "rms_norm", "dtype": "bf16", "cols": 512, "gate": "before", "weight_offset": true},
                                           {"op": "softmax", "dtype": "f32", "cols": {"min": 100, "max": 128}, "align": 16, "log": true})");
  CHECK(read_workload(JsonNode::parse(workload_text(workload), "again"), all_ops()) == workload);
}

TEST_CASE("calls that mean the same arithmetic are one problem") {
  const auto attention = [](std::string_view fields) {
    return lines_of(workload_of(format(
        R"({{"op": "attention", "dtype": "bf16", "head_dim": 64, "heads": 2, "batch": 1, "seqlen_k": 9, {}}})",
        fields)));
  };
  CHECK(attention(R"("seqlen_q": 1)") == attention(R"("seqlen_q": 1, "causal": true)"));
  CHECK(attention(R"("seqlen_q": {"max": 5})") == attention(R"("seqlen_q": {"min": 2, "max": 5})") + "\n" +
                                                      attention(R"("seqlen_q": 1, "causal": true)"));
  CHECK(workload_of(R"({"op": "rms_norm", "dtype": "f32", "cols": 8, "round_before_weight": true})") ==
        workload_of(R"({"op": "rms_norm", "dtype": "f32", "cols": 8})"));
}

TEST_CASE("a faulty workload is refused with its path") {
  CHECK_REFUSES(workload_of(R"({"op": "rmsnorm"})"), R"(w.json: problems[0].op: "rmsnorm" is not an op)");
  CHECK_REFUSES(workload_of(R"({"op": "rms_norm", "dtype": "bf16"})"), R"(problems[0]: "cols" is missing)");
  CHECK_REFUSES(workload_of(R"({"op": "rms_norm", "dtype": "bf16", "cols": "4096"})"),
                "problems[0].cols: expected a whole number");
  CHECK_REFUSES(workload_of(R"({"op": "rms_norm", "dtype": "bf16", "cols": 8, "row": 1})"),
                R"(did you mean "rows"?)");
  CHECK_REFUSES(workload_of(R"({"op": "rms_norm", "dtype": "bf16", "cols": 8, "round_sum": true})"),
                "problems[0]: round_sum: there is no residual");
  const std::string many = join(std::vector(400, 1));
  CHECK_REFUSES(
      workload_of(format(R"({{"op": "rms_norm", "dtype": "bf16", "cols": [{0}], "rows": [{0}]}})", many)),
      "limit of 100000 problems");
}

TEST_CASE("a decoder gives its norm, with and without the fused add") {
  CHECK(
      lines_of(model_of(R"("model_type": "llama", "hidden_size": 96, "torch_dtype": "bfloat16")").workload) ==
      "rms_norm dtype=bf16 cols=96 rows=1..100\n"
      "rms_norm dtype=bf16 cols=96 rows=1..100 round_before_weight=true\n"
      "rms_norm dtype=bf16 cols=96 rows=1..100 residual_dtype=bf16\n"
      "rms_norm dtype=bf16 cols=96 rows=1..100 residual_dtype=bf16 round_sum=true\n"
      "rms_norm dtype=bf16 cols=96 rows=1..100 round_before_weight=true residual_dtype=bf16 round_sum=true");
  CHECK_CONTAINS(
      lines_of(
          model_of(R"("model_type": "gpt2", "n_embd": 80, "layer_norm_epsilon": 1e-5, "dtype": "float16")")
              .workload),
      "layer_norm dtype=f16 cols=80 rows=1..100\n");
  CHECK_CONTAINS(
      lines_of(
          model_of(R"("model_type": "t5", "d_model": 80, "layer_norm_epsilon": 1e-6, "dtype": "float32")")
              .workload),
      "rms_norm dtype=f32 cols=80 rows=1..100\n");
}

TEST_CASE("a family tells what no key does") {
  const char* qwen =
      R"("model_type": "qwen3_5", "text_config": {"model_type": "qwen3_5_text", "dtype": "bfloat16", "hidden_size": 96,
                        "head_dim": 32, "num_attention_heads": 8, "vocab_size": 1000})";
  const std::string lines = lines_of(model_of(qwen, {.tensor_parallel = 2, .max_tokens = 10}).workload);
  CHECK_CONTAINS(lines, "rms_norm dtype=bf16 cols=96 rows=1..10 weight_offset=true\n");
  CHECK_CONTAINS(lines, "rms_norm dtype=bf16 cols=32 rows=1..40 outer_dims=2 weight_offset=true\n");
  CHECK_CONTAINS(lines, "softmax dtype=f32 cols=1000 rows=1..10 log=true");
  CHECK_REFUSES(model_of(qwen, {.tensor_parallel = 3}),
                "its 8 heads do not divide among 3 tensor-parallel ranks");
}

TEST_CASE("latent attention and diffusion models give their widths") {
  const std::string latent = lines_of(
      model_of(
          R"("model_type": "deepseek_v3", "hidden_size": 96, "q_lora_rank": null, "kv_lora_rank": 16, "dtype": "bf16")")
          .workload);
  CHECK_CONTAINS(latent, "cols=16 ");
  const Serving serving{.dtype = KJ_F16, .image_size = {{256, 256}}};
  const std::string flux = lines_of(
      model_of(
          R"("_class_name": "FluxTransformer2DModel", "attention_head_dim": 16, "num_attention_heads": 3)",
          serving)
          .workload);
  CHECK_CONTAINS(
      flux, "layer_norm dtype=f16 cols=48 rows=1..24576 weight_dtype=none scale_dtype=f16 shift_dtype=f16");
  CHECK_CONTAINS(flux, "rms_norm dtype=f16 cols=16 ");
}

std::set<int64_t> values_in(const Workload& workload, std::string_view op, std::string_view name) {
  std::set<int64_t> values;
  for (const auto& [smallest, largest] : workload) {
    const std::span<const Field> fields = largest.op->fields();
    if (largest.op->name() == op) values.insert(fields[position_of(name, "", names_of(fields))].get(largest));
  }
  return values;
}

TEST_CASE("a UNet gives the widths of its skip connections too") {
  const Workload unet =
      model_of(R"("_class_name": "UNet2DConditionModel", "block_out_channels": [320, 640, 1280],
                  "down_block_types": ["DownBlock2D", "CrossAttnDownBlock2D", "DownBlock2D"])",
               {.dtype = KJ_F16, .image_size = {{256, 256}}, .layout = "nhwc"})
          .workload;
  CHECK(values_in(unet, "group_norm", "channels") == std::set<int64_t>{320, 640, 960, 1280, 1920, 2560});
  CHECK(values_in(unet, "layer_norm", "cols") == std::set<int64_t>{640, 1280});
  CHECK_CONTAINS(lines_of(unet),
                 "channels=640 groups=32 pixels=1..256 batch=1..32 layout=nhwc align=16 add_dtype=f16");
}

TEST_CASE("an autoencoder in NCHW is covered at every pixel count") {
  const Workload vae = model_of(R"("_class_name": "AutoencoderKL", "block_out_channels": [128, 256, 512])",
                                {.dtype = KJ_BF16, .layout = "nchw"})
                           .workload;
  CHECK(values_in(vae, "group_norm", "channels") == std::set<int64_t>{128, 256, 512});
  CHECK(values_in(vae, "group_norm", "align") == std::set<int64_t>{2, 4, 8, 16});
}

TEST_CASE("a model is never guessed at in silence") {
  CHECK_REFUSES(model_of(R"("model_type": "novel", "hidden_size": 8, "layer_norm_epsilon": 1e-5)"),
                R"(the family "novel" is not known)");
  CHECK_REFUSES(model_of(R"("model_type": "llama")"),
                "cannot tell the model's width: it has none of hidden_size");
  const ModelWorkload vague = model_of(R"("model_type": "novel", "hidden_size": 8, "rms_norm_eps": 1e-5)");
  CHECK_CONTAINS(vague.notes.at(0), "it names no dtype");
  CHECK_CONTAINS(vague.notes.at(1), "any per-head norm is left out");
}

TEST_CASE("a model's linear layers follow its quantization_config") {
  const auto lines_with = [](std::string_view quantization) {
    const ModelWorkload model = model_of(format(
        R"("model_type": "llama", "torch_dtype": "bfloat16", "hidden_size": 256, "num_attention_heads": 4, "vocab_size": 1000,
           "num_key_value_heads": 2, "intermediate_size": 640, "hidden_act": "silu", "quantization_config": {})",
        quantization));
    return lines_of(model.workload) + join(model.notes);
  };
  const std::string plain = lines_with("null");
  CHECK_CONTAINS(plain, "linear dtype=bf16 in_features=256 out_features=512 tokens=1..100\n");
  CHECK_CONTAINS(plain, "out_features=640 tokens=1..100 norm_dtype=bf16 activation=silu gated=true");
  CHECK_CONTAINS(plain, "in_features=640 out_features=256 tokens=1..100 residual_dtype=bf16");

  const std::string awq = lines_with(R"({"quant_method": "awq", "bits": 4, "group_size": 64})");
  CHECK_CONTAINS(awq, "out_features=512 tokens=1..100 weight_dtype=u8 form=int4_g64\n");
  CHECK_CONTAINS(awq, "out_features=1000 tokens=1..100\n");
  const std::string fp8 = lines_with(R"({"quant_method": "fp8", "weight_block_size": [128, 128]})");
  CHECK_CONTAINS(
      fp8, "dtype=e4m3fn in_features=256 out_features=512 tokens=1..100 weight_scale=block x_scale=group");
  CHECK_CONTAINS(fp8, "quantize dtype=bf16 cols=640 rows=1..100 quantization=per_group_128");
  CHECK_CONTAINS(lines_with(R"({"quant_method": "gptq", "bits": 3})"), "linear does not read this format");
  CHECK_CONTAINS(lines_with(R"({"quant_method": "awq", "version": "GEMV"})"),
                 "linear does not read this format");
  CHECK_CONTAINS(lines_with(R"({"quant_method": "gptq", "lm_head": true})"),
                 "out_features=1000 tokens=1..100 weight_dtype=u8");
}

TEST_CASE("a model's projections count an output gate, and global layers of their own") {
  const std::string lines = lines_of(
      model_of(
          R"("model_type": "llama", "torch_dtype": "bfloat16", "hidden_size": 256, "num_attention_heads": 4, "num_key_value_heads": 2,
         "intermediate_size": 608, "attn_output_gate": true, "global_head_dim": 128, "num_global_key_value_heads": 1,
         "attention_k_eq_v": true)")
          .workload);
  for (const char* layer :
       {"in_features=256 out_features=768 ", "in_features=256 out_features=1152 ",
        "in_features=512 out_features=256 ", "out_features=608 tokens=1..100 activation=silu gated=true"})
    CHECK_CONTAINS(lines, layer);
}

}  // namespace
}  // namespace kjit::test
