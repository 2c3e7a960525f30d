"""The example engine, against transformers."""

import os
import sys

import pytest
import torch
import transformers
from differential.checkpoints import pack_int4
from safetensors.torch import load_file, save_file

import tiny_checkpoints
from manual import ROOT

on_the_cpu = pytest.mark.parametrize("device", ["cpu"], indirect=True)


@on_the_cpu
@pytest.mark.parametrize("family", ["qwen3", "qwen3_moe"])
def test_logits_alone_and_in_a_mixed_batch(device, tmp_path, family):
    reference = tiny_checkpoints.save(tmp_path, family)
    tiny_checkpoints.check_engine(tmp_path, reference, tiny_checkpoints.PROMPTS[:1])
    tiny_checkpoints.check_engine(tmp_path, reference, tiny_checkpoints.PROMPTS)


def quantized(weight, method):
    """A layer's tensors in the checkpoint, and the weight that they stand for."""
    if method == "fp8":
        scale = weight.abs().max() / 448
        narrow = (weight / scale).to(torch.float8_e4m3fn)
        return {"weight": narrow, "weight_scale": scale}, narrow.float() * scale
    groups = weight.unflatten(1, (-1, 32))
    scales = (groups.abs().amax(2, keepdim=True) / 7).half()
    codes = (groups / scales).round().long() + 8
    packed = pack_int4(method, codes.flatten(1), scales[..., 0], torch.full(scales.shape[:2], 8))
    tensors = {"qweight": packed["codes"], "scales": packed["scales"], "qzeros": packed["zeros"]}
    return tensors, ((codes - 8) * scales.float()).flatten(1)


def save_quantized(folder, family, method):
    """Gives transformers' model of the same values."""
    tiny_checkpoints.save(folder / "plain", family)
    plain, stored = load_file(folder / "plain/model.safetensors"), {}
    for key, tensor in plain.items():
        if key.endswith("_proj.weight"):
            parts, plain[key] = quantized(tensor, method)
            stored |= {key.replace("weight", part): value for part, value in parts.items()}
        else:
            stored[key] = tensor.clone()
    save_file(plain, folder / "plain/model.safetensors")
    save_file(stored, folder / "model.safetensors")
    (folder / "config.json").write_text((folder / "plain/config.json").read_text())
    tiny_checkpoints.edit_config(
        folder, quantization_config={"quant_method": method, "bits": 4, "group_size": 32}
    )
    return transformers.AutoModelForCausalLM.from_pretrained(folder / "plain")


@on_the_cpu
@pytest.mark.sweep
@pytest.mark.parametrize(
    ("family", "method"), [("llama", "gptq"), ("qwen3_moe", "awq"), ("qwen3_moe", "fp8")]
)
def test_a_quantized_checkpoint(device, tmp_path, family, method):
    tiny_checkpoints.check_engine(
        tmp_path, save_quantized(tmp_path, family, method), tiny_checkpoints.PROMPTS[1:2]
    )


def test_act_order_is_refused(tmp_path):
    save_quantized(tmp_path, "llama", "gptq")
    save_file(
        {"model.layers.0.self_attn.q_proj.g_idx": torch.arange(64).int() % 2}, tmp_path / "order.safetensors"
    )
    with pytest.raises(Exception, match="q_proj is quantized in act-order"):
        tiny_checkpoints.check_engine(tmp_path, None, [])


def test_a_rope_that_follows_the_length_is_refused(tmp_path):
    tiny_checkpoints.save(tmp_path, "llama")
    scaling = {"rope_type": "dynamic", "factor": 4.0, "rope_theta": 1e4}
    tiny_checkpoints.edit_config(tmp_path, max_position_embeddings=16, rope_parameters=scaling)
    with pytest.raises(Exception, match="RoPE changes with a sequence's length"):
        tiny_checkpoints.check_engine(tmp_path, None, [])


@pytest.mark.sweep
def test_two_ranks_compile_nothing_after_warming_the_model(machine):
    folder = machine.directory / "model"
    tiny_checkpoints.save(folder, "qwen3_moe")
    tiny_checkpoints.edit_config(folder, mlp_only_layers=[0])
    config = transformers.AutoConfig.from_pretrained(folder)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    warm = (
        "warm",
        "--model",
        "model/config.json",
        "--tensor-parallel",
        2,
        "--max-tokens",
        8,
        "--target",
        "host",
    )
    machine.text(*map(str, warm), "--output", "layer")
    env = {"KERNJIT_CACHE_LAYERS": "layer", "KERNJIT_ON_MISS": "never", "CUDA_VISIBLE_DEVICES": ""}
    env["PYTHONPATH"] = os.pathsep.join((str(machine.build / "python"), str(ROOT / "tests/support")))
    ranks = (
        "-m",
        "torch.distributed.run",
        "--nproc-per-node",
        "2",
        "--rdzv-backend",
        "c10d",
        "--rdzv-endpoint",
        "127.0.0.1:0",
        "--local-addr",
        "127.0.0.1",
    )
    output = machine.text(*ranks, tiny_checkpoints.__file__, "model", program=sys.executable, env=env)
    assert output.count("[0, 0]") == 2


def test_a_real_model_gives_transformers_greedy_tokens(machine):
    name, prompt, count = "HuggingFaceTB/SmolLM2-135M-Instruct", "The capital of France is", 5
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    wanted = model.generate(**tokenizer(prompt, return_tensors="pt"), max_new_tokens=count, do_sample=False)
    words = (
        ROOT / "examples/engine/generate.py",
        name,
        "--prompt",
        prompt,
        "--max-tokens",
        str(count),
        "--dtype",
        "f32",
    )
    assert (
        machine.text(*words, program=sys.executable).rstrip() == tokenizer.decode(wanted[0, -count:]).rstrip()
    )
