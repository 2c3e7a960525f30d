"""Tiny models of real families under the torch.compile back end: their results, and exactly their fusions."""

import itertools

import pytest
import torch
import torch.nn.functional as F
import transformers
from torch._subclasses import FakeTensorMode

import tiny_models
from compiling import compiled, reasons, report

DECODER = "5 linear+norm, 2 linear+residual, 1 attention+gqa+mask"
ENCODER = "3 layer_norm, 3 linear, 2 linear+residual"
FUSIONS = {
    "llama": f"{DECODER}, 1 rope, 1 linear+norm+silu+expression",
    "mistral": f"{DECODER}, 1 rope, 1 linear+norm+silu+expression",
    "qwen3": f"{DECODER}, 1 rope+norm, 1 linear+norm+silu+expression",
    "gemma": f"{DECODER}, 1 rope, 1 linear+norm+gelu_tanh+expression",
    "phi3": "2 linear+norm, 2 linear+residual, 1 rope, 1 attention+gqa+mask, 1 linear+norm+gate",
    "mixtral": "3 linear+norm, 2 linear, 1 rope, 1 attention+gqa+mask, 1 linear+residual, 1 rms_norm, "
    "1 rms_norm+add",
    "gptj": "5 linear, 2 layer_norm, 1 rope, 1 linear+expression, 1 linear+residual+expression",
    "falcon": "3 linear, 2 layer_norm, 1 rope, 1 attention+mask, 1 linear+gelu, 1 linear+residual+expression",
    "t5": "3 linear+norm, 1 rms_norm, 2 linear+residual, 1 attention+mask, 1 linear+norm+relu",
    "bert": f"{ENCODER}, 1 attention+mask, 1 linear+gelu, 1 linear+expression",
    "clip_text": f"{ENCODER}, 1 attention+mask, 1 linear+expression",
    "vit": f"{ENCODER}, 1 linear+conv, 1 attention, 1 linear+gelu, 1 linear+expression",
    "resnet": "5 conv2d+scale+bias+relu, 1 conv2d+scale+bias, 2 conv2d+scale+bias+residual+relu",
    "convnext": "3 layer_norm, 1 linear+conv, 1 conv2d, 1 linear+gelu, 1 linear+expression",
    "unet": "36 linear, 16 linear+residual, 12 layer_norm, 11 group_norm+statistics+silu, 8 attention, "
    "8 conv2d+add+statistics, 6 group_norm+silu, 5 conv2d+residual+statistics, 4 group_norm+statistics, "
    "4 linear+gate, 4 linear+conv, 3 conv2d+residual, 2 linear+silu, "
    "2 conv2d+statistics, 1 conv2d+upsample, 1 conv2d",
    "flux": "15 linear, 5 layer_norm+modulation, 3 linear+expression, 2 linear+silu, 2 linear+concat, "
    "2 rope+norm+concat, 2 linear+gelu_tanh, 2 linear+expression+concat, 1 linear+residual+expression, "
    "1 attention, 1 linear+gelu_tanh+concat, 1 rope+norm, 1 attention+concat, 1 layer_norm+expression",
    "wan_vae": "18 rms_norm+expression, 11 conv3d+pad, 7 conv3d+pad+residual, 4 linear+conv, 2 attention, "
    "2 linear+conv+residual",
}
FROZEN_FUSIONS = {
    "llama": "2 linear+residual, 1 linear+norm+merged, 1 rope, 1 attention+gqa+mask, "
    "1 linear+norm+merged+gate, 1 linear+norm",
    "gpt2": "3 layer_norm, 2 linear, 2 linear+residual, 1 attention+mask, 1 linear+expression",
    "resnet": "3 conv2d+batch_norm+relu, 2 linear+batch_norm+conv+relu, 1 conv2d+batch_norm, "
    "2 conv2d+batch_norm+residual+relu",
}


def counted(text):
    return {fusion: int(count) for count, fusion in map(str.split, text.split(", "))}


def assert_family_agrees(name, device, fusions, **options):
    model, inputs = tiny_models.build(name)
    model, inputs = model.to(device), {key: one.to(device) for key, one in inputs.items()}
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        got, wanted = (tiny_models.run(one, inputs) for one in (compiled(model, **options), model))
    assert (got - wanted).norm() <= 1e-4 * wanted.norm()
    assert (dict(report().fusions), reasons()) == (counted(fusions), [])


@pytest.mark.parametrize("name", FUSIONS)
def test_a_family(device, name):
    assert_family_agrees(name, device, FUSIONS[name], codegen=name == "flux")


@pytest.mark.parametrize("name", FROZEN_FUSIONS)
def test_a_frozen_family(device, name):
    assert_family_agrees(name, device, FROZEN_FUSIONS[name], freeze=True)


def test_dynamic_shapes_keep_the_fusions(device):
    assert_family_agrees("qwen3", device, FUSIONS["qwen3"], dynamic=True)


@pytest.mark.parametrize(
    ("tokens", "fusions"),
    [
        (1, "4 linear, 2 linear+residual, 1 linear+silu+expression, 1 linear+norm, 2 rms_norm"),
        (128, "2 rms_norm+add, 1 rms_norm"),
        (2048, "1 linear+silu+expression, 2 rms_norm+add, 1 rms_norm"),
    ],
)
def test_the_policy_for_a_real_layer_on_fake_cuda_tensors(tokens, fusions):
    config = transformers.LlamaConfig(num_hidden_layers=1, num_key_value_heads=8, use_cache=False)
    with torch.device("meta"):
        model = transformers.LlamaForCausalLM(config).bfloat16().eval()
    with FakeTensorMode(), torch.no_grad():
        for module in model.modules():
            for group in (module._parameters, module._buffers):
                for name, one in group.items():
                    group[name] = (
                        None if one is None else torch.empty(one.shape, dtype=one.dtype, device="cuda")
                    )
        logits = compiled(model, take=[], target="sm_90")(
            torch.empty(1, tokens, dtype=torch.long, device="cuda")
        )[0]
    assert (logits.shape, logits.device.type) == ((1, tokens, config.vocab_size), "cuda")
    own = {name: count for name, count in report().fusions.items() if not name.startswith("attention")}
    assert own == counted(f"{fusions}, 1 rope") and len(report().taken) == sum(own.values()) + 1


def test_the_policy_for_convolutions_on_fake_cuda_tensors():
    def layers(image, x, stem, depthwise, grouped, pointwise, scale):
        return (
            F.conv2d(image, stem, stride=2),
            F.conv2d(x, depthwise, groups=32).relu(),
            F.conv2d(x, grouped, groups=2),
            F.conv2d(x, pointwise) * scale,
            F.conv2d(x, pointwise, stride=2).relu() * scale,
            F.hardswish(F.conv2d(x, pointwise, stride=3)),
        )

    images = (2, 3, 32, 32), (2, 32, 32, 32)
    shapes = *images, (32, 3, 7, 7), (32, 1, 7, 7), (32, 16, 3, 3), (32, 32, 1, 1), (32, 1, 1)
    with FakeTensorMode():
        inputs = [torch.empty(shape, dtype=torch.float16, device="cuda") for shape in shapes]
        compiled(layers, take=[], target="sm_90")(*inputs)
    steps = [(), ("relu",), ("scale",), ("relu",), ("expression",)]
    assert [(one.op, one.steps) for one in report().taken] == [("conv2d", one) for one in steps]
    assert [one.op for one in report().left] == ["conv2d"]


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("name", "options"),
    list(zip(list(tiny_models.FAMILIES)[::2], itertools.cycle([{}, {"freeze": True}, {"dynamic": True}]))),
    ids=str,
)
def test_bf16_errs_no_more_than_stock(device, name, options):
    model, inputs = tiny_models.build(name, torch.bfloat16)
    model, inputs = model.to(device), {key: one.to(device) for key, one in inputs.items()}
    got, stock = (tiny_models.run(one, inputs) for one in (compiled(model, **options), model))
    wide = {key: one.float() if one.is_floating_point() else one for key, one in inputs.items()}
    exact = tiny_models.run(torch.nn.Module.float(model), wide)
    assert report().taken and not any("failed" in reason for reason in reasons())
    assert (got - exact).norm() <= 1.5 * (stock - exact).norm()
