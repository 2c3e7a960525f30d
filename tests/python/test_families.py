"""Each family is traced and warmed, and then agrees with stock PyTorch without compiling a kernel."""

from collections import Counter

import pytest
import torch

import kernjit.torch
import tiny_models
from workloads import serving, uncovered

kernjit.torch.register_attention()

# What `patch` swaps, and the launches of one call. transformers' attention launches without a swap.
SWAPS = {
    "llama": ({"rms_norm": 3}, 4),
    "mistral": ({"rms_norm": 3}, 4),
    "qwen2": ({"rms_norm": 3}, 4),
    "qwen3": ({"rms_norm": 5}, 6),
    "gemma": ({"rms_norm": 3}, 4),
    "phi3": ({"rms_norm": 3}, 4),
    "mixtral": ({"rms_norm": 3}, 4),
    "qwen3_moe": ({"rms_norm": 5}, 6),
    "gpt2": ({"layer_norm": 3}, 4),
    "gptj": ({"layer_norm": 2}, 2),
    "falcon": ({"attention": 1, "layer_norm": 2}, 3),
    "bert": ({"layer_norm": 3}, 4),
    "t5": ({"rms_norm": 3}, 4),
    "clip_text": ({"layer_norm": 3}, 4),
    "vit": ({"conv2d": 1, "layer_norm": 3}, 5),
    "dinov2": ({"conv2d": 1, "layer_norm": 3}, 5),
    "resnet": ({"conv2d": 8}, 8),
    "convnext": ({"conv2d": 2, "layer_norm": 2}, 4),
    "whisper": ({"layer_norm": 7}, 10),
    "unet": ({"attention": 8, "conv2d": 24, "group_norm": 21, "layer_norm": 12}, 65),
    "vae": ({"attention": 2, "conv2d": 28, "group_norm": 24}, 54),
    "flux": ({"attention": 2, "layer_norm": 6, "rms_norm": 6}, 14),
    "sd3": ({"attention": 2, "conv2d": 1, "layer_norm": 8, "rms_norm": 8}, 19),
    "pixart": ({"attention": 2, "conv2d": 1, "layer_norm": 3}, 6),
    "wan": ({"attention": 2, "conv3d": 1, "layer_norm": 4, "rms_norm": 4}, 11),
    "wan_vae": ({"attention": 2, "conv2d": 4, "conv3d": 20, "rms_norm": 18}, 44),
    "cogvideox_vae": ({"conv3d": 36, "group_norm": 16}, 52),
}
COMPILED = [
    "llama",
    "mistral",
    "qwen2",
    "qwen3",
    "gemma",
    "phi3",
    "gpt2",
    "falcon",
    "bert",
    "clip_text",
    "vit",
]
COMPILED += ["convnext", "resnet", "dinov2", "pixart"]


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("warmed")


def warm(machine, workload, cache):
    expressions = [
        word for path in workload.save(machine.directory / "traced.json") for word in ("--expression", path)
    ]
    words = "traced.json", *expressions, "--target", "host", "--cache-dir", cache, "-j1"
    assert machine.json("warm", *words, program=machine.plain_command)["failed"] == 0


def assert_serves(machine, cache, model, inputs, wanted):
    workload = kernjit.torch.trace(model, inputs, target="host", sizes="exact")
    warm(machine, workload, cache)
    with serving(cache, machine.directory) as ran:
        torch.testing.assert_close(tiny_models.run(model, inputs), wanted, atol=2e-4, rtol=2e-4)
        launches = kernjit.counters()["launches"]
    # The families share the cache, so this is what shows that one's trace is whole.
    assert uncovered(ran, workload.problems) == []
    return workload, ran, launches


@pytest.mark.parametrize("family", SWAPS)
def test_patched(machine, cache, family):
    model, inputs = tiny_models.build(family)
    wanted = tiny_models.run(model, inputs)
    report = kernjit.torch.patch(model)
    if hasattr(model, "set_attn_implementation"):
        model.set_attn_implementation("kernjit")
    workload, ran, launches = assert_serves(machine, cache, model, inputs, wanted)
    assert (Counter(report.swapped.values()), launches) == SWAPS[family]
    assert len(ran) == len(workload.problems)


@pytest.mark.parametrize("family", COMPILED)
def test_compiled(machine, cache, family):
    model, inputs = tiny_models.build(family)
    wanted = tiny_models.run(model, inputs)
    compiled = torch.compile(model, backend="kernjit", options={"take": "all", "codegen": False})
    assert assert_serves(machine, cache, compiled, inputs, wanted)[2] > 0
