"""`patch` with diffusers, accelerate and the exporters; `unpatch`; and what it leaves on a GPU."""

import copy
import pickle
import weakref

import accelerate
import diffusers
import pytest
import torch
import torch.nn.functional as F
from diffusers.models.attention_processor import AttnProcessor, AttnProcessor2_0
from diffusers.models.autoencoders.autoencoder_kl_ltx2 import PerChannelRMSNorm
from diffusers.models.autoencoders.autoencoder_kl_wan import WanCausalConv3d, WanRMS_norm
from diffusers.models.normalization import AdaGroupNorm, AdaLayerNorm, FP32LayerNorm, RMSNorm
from test_patch import launches
from torch import nn
from torch.nn.utils import parametrize
from transformers.models.llama.modeling_llama import LlamaRMSNorm

import kernjit.torch
import tiny_models

pytestmark = pytest.mark.parametrize("device", ["cpu"], indirect=True)


def assert_close(found, wanted):
    torch.testing.assert_close(found, wanted, atol=2e-4, rtol=2e-4)


def launches_of(function, *args):
    before = launches()
    with torch.no_grad():
        function(*args)
    return launches() - before


class Attends(nn.Module):
    def forward(self, q, k, v, **options):
        return F.scaled_dot_product_attention(q, k, v, **options)


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.video, self.image = nn.Conv3d(4, 32, 3, padding=1), nn.Conv2d(32, 32, 3, padding=1)
        self.group, self.layer, self.rms = nn.GroupNorm(8, 32), nn.LayerNorm(32), LlamaRMSNorm(32)
        self.attends = Attends()

    def forward(self, x):
        rows = self.rms(self.layer(self.group(self.image(self.video(x)[:, :, 0])).flatten(2).mT))
        heads = rows.unflatten(2, (2, 16)).transpose(1, 2)
        return self.attends(heads, heads, heads)


def mixed():
    model, x = tiny_models.randomize(Mixed()).eval(), torch.randn(2, 4, 2, 4, 4)
    return model, x, model(x).detach()


def test_a_pipeline_is_patched_and_unpatched_whole(device):
    (unet, inputs), (vae, _) = tiny_models.build("unet"), tiny_models.build("vae")
    parts = dict.fromkeys(("text_encoder", "tokenizer", "safety_checker", "feature_extractor"))
    scheduler = diffusers.DDIMScheduler(steps_offset=1, clip_sample=False)
    pipeline = diffusers.StableDiffusionPipeline(
        vae=vae, unet=unet, scheduler=scheduler, **parts, requires_safety_checker=False
    )
    wanted, kinds = tiny_models.run(unet, inputs), [type(module) for module in unet.modules()]
    report = kernjit.torch.patch(pipeline)
    assert (report.swapped["unet.conv_in"], report.swapped["vae.decoder.mid_block.attentions.0"]) == (
        "conv2d",
        "attention",
    )

    call = {
        "prompt_embeds": torch.randn(1, 5, 32),
        "guidance_scale": 1,
        "num_inference_steps": 2,
        "output_type": "pt",
    }
    workload = kernjit.torch.trace(pipeline, call, target="host")
    assert {one["width"] for one in workload.problems if one["op"] == "attention"} == {16, 32}

    assert kernjit.torch.unpatch(pipeline) == list(report.swapped)
    assert [type(module) for module in unet.modules()] == kinds
    assert {type(one) for one in unet.attn_processors.values()} == {AttnProcessor2_0}
    assert torch.equal(tiny_models.run(unet, inputs), wanted)
    assert launches() == 0
    with pytest.raises(TypeError, match=r"this dict is neither a torch\.nn\.Module nor a diffusers pipeline"):
        kernjit.torch.patch({})


def test_attention_follows_its_processor_and_its_back_end(device):
    model, inputs = tiny_models.build("flux")
    wanted = tiny_models.run(model, inputs)
    kernjit.torch.patch(model)
    model.fuse_qkv_projections()
    for same in (model, copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        before = launches()
        assert_close(tiny_models.run(same, inputs), wanted)
        assert launches() - before == 14
    with diffusers.attention_backend("_native_math"):
        assert launches_of(tiny_models.run, model, inputs) == 12

    block = diffusers.models.attention_processor.Attention(32, heads=2, dim_head=16)
    kernjit.torch.patch(block)
    for processor, count in ((AttnProcessor(), 0), (AttnProcessor2_0(), 1)):
        block.set_processor(processor)
        assert launches_of(block, torch.randn(1, 5, 32)) == count
        assert bool(kernjit.torch.patch(block).swapped) == count
    assert block.processor.__class__ is AttnProcessor2_0


@pytest.mark.parametrize(
    ("keys", "head_dim", "options", "count"),
    [
        (5, 16, {"is_causal": True}, 1),
        (7, 16, {"attn_mask": torch.arange(7)[None] < 4, "scale": 0.5}, 1),
        (7, 16, {"is_causal": True}, 0),  # PyTorch aligns it to the first key
        (7, 16, {"scale": 0.0}, 0),
        (7, 16, {"dropout_p": 1.0}, 0),
        (7, 12, {}, 0),
    ],
)
def test_attention_runs_only_what_it_computes_alike(device, keys, head_dim, options, count):
    module, q, (k, v) = Attends(), torch.randn(2, 2, 5, head_dim), torch.randn(2, 2, 2, keys, head_dim)
    wanted = module(q, k, v, **options)
    kernjit.torch.patch(module)
    found = module(q, k, v, **options)
    assert_close(found, wanted)
    assert (found.stride(), launches()) == (wanted.stride(), count)
    module(q.requires_grad_(), k, v, **options).sum().backward()
    assert launches() == count


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last_3d])
@pytest.mark.parametrize(
    "make",
    [
        lambda: WanRMS_norm(32, images=False),
        PerChannelRMSNorm,
        lambda: RMSNorm(32, 1e-6, elementwise_affine=False),
        lambda: WanCausalConv3d(32, 32, 3, padding=1),
    ],
)
def test_a_video_models_layer_keeps_its_values_and_its_gradient(device, make, layout):
    stock = tiny_models.randomize(make())
    ours, x = copy.deepcopy(stock), torch.randn(1, 32, 2, 2, 32).contiguous(memory_format=layout)
    assert kernjit.torch.patch(ours).swapped
    with torch.no_grad():
        for _ in range(2):
            assert_close(ours(x), stock(x))
        assert isinstance(stock, RMSNorm | nn.Conv3d) or ours(x).stride() == stock(x).stride()
    assert launches() >= 2
    weights = torch.randn_like(x)
    if layout == torch.contiguous_format:
        gradients = [
            torch.autograd.grad(one(x.requires_grad_()), [x, *one.parameters()], weights)
            for one in (ours, stock)
        ]
        torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize(("rank", "count"), [(5, 1), (6, 0)])
def test_a_norm_of_the_model_runs_only_on_ranks_that_were_sampled(device, rank, count):
    norm, x = FP32LayerNorm(32), torch.randn(*[2] * (rank - 1), 32)
    wanted = norm(x)
    kernjit.torch.patch(norm)
    assert launches_of(lambda: assert_close(norm(x), wanted)) == count


def test_the_report_names_every_norm_that_is_left(device):
    class ScaleNorm2(nn.BatchNorm1d):
        pass

    model = nn.Sequential(
        FP32LayerNorm(32), ScaleNorm2(32), AdaGroupNorm(8, 8, 2), AdaLayerNorm(32), nn.LocalResponseNorm(2)
    )
    report = kernjit.torch.patch(model)
    assert report.swapped == {"0": "layer_norm", "3.norm": "layer_norm"}
    assert report.left == {
        "1": "kernjit has no op for BatchNorm1d",
        "2": "it normalizes among other steps of its own",
        "4": "kernjit has no op for LocalResponseNorm",
    }


@pytest.mark.parametrize("patched_first", [False, True])
def test_a_model_that_accelerate_offloads(device, patched_first):
    model, x, wanted = mixed()
    if patched_first:
        kernjit.torch.patch(model)
    accelerate.cpu_offload(model, torch.device("cpu"))
    assert len(kernjit.torch.patch(model).swapped) == 6
    assert model.image.weight.is_meta
    with torch.no_grad():
        for _ in range(2):
            assert_close(model(x), wanted)
    assert launches() == 12
    accelerate.hooks.remove_hook_from_submodules(model)
    assert launches_of(model, x) == 6
    kernjit.torch.unpatch(model)
    assert launches_of(model, x) == 0


def test_a_swapped_module_keeps_no_weight_alive(device):
    model, x, _ = mixed()
    kernjit.torch.patch(model)
    assert launches_of(model, x) == 6
    old = [weakref.ref(one) for one in model.parameters()]
    model.load_state_dict(copy.deepcopy(model.state_dict()), assign=True)
    assert not any(one() is not None for one in old)


def test_unpatch_keeps_a_later_parametrization(device):
    norm, x = nn.LayerNorm(32), torch.randn(2, 32)
    kernjit.torch.patch(norm)
    parametrize.register_parametrization(norm, "weight", nn.Tanh())
    assert kernjit.torch.unpatch(norm) == [""]
    assert torch.equal(norm(x), F.layer_norm(x, (32,), norm.weight, norm.bias))
    assert type(parametrize.remove_parametrizations(norm, "weight")) is nn.LayerNorm


@pytest.mark.parametrize("strict", [False, True])
def test_export_keeps_the_ops(device, strict):
    model, x, wanted = mixed()
    kernjit.torch.patch(model)
    program = torch.export.export(
        model, (x,), strict=strict, dynamic_shapes=({0: torch.export.Dim("batch", max=4096)},)
    )
    ours = [
        node.target.name()
        for node in program.graph.nodes
        if getattr(node.target, "namespace", "") == "kernjit"
    ]
    assert ours == [
        f"kernjit::{op}" for op in ("_plain_conv3d", "conv2d", "group_norm", "norm", "norm", "attention")
    ]
    assert_close(program.module()(torch.cat((x, x)))[:2], wanted)
    assert launches() == 6


@pytest.mark.parametrize("family", ["flux", "pixart"])
def test_a_processor_compiles_into_one_graph(device, family):
    model, inputs = tiny_models.build(family)
    wanted = tiny_models.run(model, inputs)
    count = len(kernjit.torch.patch(model).swapped)
    assert_close(tiny_models.run(torch.compile(model, fullgraph=True, backend="eager"), inputs), wanted)
    assert launches() == count


def test_onnx_gets_the_stock_ops(device):
    model, x, _ = mixed()
    kernjit.torch.patch(model)
    kinds = {
        node.op_type for node in torch.onnx.export(model, (x,), optimize=False, verbose=False).model.graph
    }
    assert kinds >= {"Conv", "LayerNormalization", "Softmax"}


@pytest.mark.parametrize(
    ("target", "options", "ops"),
    [
        ("sm_90", {}, ["conv2d", "attention"]),
        ("sm_80", {}, ["conv2d"]),
        ("gfx942", {}, []),
        ("gfx942", {"all_convolutions": True}, ["conv2d", "conv2d"]),
    ],
)
def test_on_a_gpu_only_what_is_known_to_win_runs(device, target, options, ops):
    wide, narrow, attends = parts = nn.Sequential(
        nn.Conv2d(32, 32, 3), nn.Conv2d(32, 32, 2), Attends()
    ).half()
    kernjit.torch.patch(parts, **options)
    workload = kernjit.torch.trace(
        lambda x: attends(*[narrow(wide(x))] * 3),
        torch.empty(2, 32, 19, 19).half(),
        target=target,
        sizes="exact",
    )
    assert [one["op"] for one in workload.problems] == ops
