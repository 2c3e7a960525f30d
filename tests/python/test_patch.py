"""Whole models under kernjit.torch.patch."""

import copy
import pickle

import pytest
import torch
import transformers
from torch import nn
from transformers.models.cohere.modeling_cohere import CohereLayerNorm
from transformers.models.gemma.modeling_gemma import GemmaRMSNorm
from transformers.models.llama.modeling_llama import LlamaRMSNorm

import kernjit
import kernjit.torch

kernjit.torch.register_attention()


def launches():
    return kernjit.counters()["launches"]


def randomized(model, device, dtype=torch.float32):
    for parameter in model.parameters():
        nn.init.normal_(parameter, std=0.3)
    return model.to(device, dtype).eval()


class ChannelsFirstNorm(nn.LayerNorm):
    def forward(self, x):
        return super().forward(x.movedim(1, -1)).movedim(-1, 1)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_it_swaps_what_it_can_and_says_why_not(device, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    stock = nn.Sequential(
        nn.Conv2d(3, 8, (2, 3), padding="same"),
        nn.GroupNorm(2, 8),
        nn.Conv2d(8, 8, 3, padding=1, groups=2),
        nn.Conv2d(8, 8, 3, padding=1, padding_mode="circular"),
        ChannelsFirstNorm(8),
        nn.BatchNorm2d(8),
        nn.LayerNorm((6, 32)),
        nn.LayerNorm(32),
        nn.RMSNorm(32),
        CohereLayerNorm(32),
    )
    model = copy.deepcopy(randomized(stock, device))
    report = kernjit.torch.patch(model, all_convolutions=True)
    assert report.swapped == {
        "0": "conv2d",
        "1": "group_norm",
        "2": "conv2d",
        "7": "layer_norm",
        "8": "rms_norm",
    }
    assert list(report.left) == ["3", "4", "5", "6", "9"]
    assert "left 3: its padding mode is circular" in str(report)
    assert kernjit.torch.patch(model) == report
    assert list(model.state_dict()) == list(stock.state_dict())

    x = torch.randn(2, 3, 6, 32, device=device)
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    for same in (model, copy.deepcopy(model), pickle.loads(pickle.dumps(model)), compiled):
        before = launches()
        torch.testing.assert_close(same(x), stock(x), atol=1e-4, rtol=1e-4)
        assert launches() - before == 5

    before = launches()
    with torch.autocast(device, torch.bfloat16):
        assert torch.equal(model(x), stock(x))
    assert torch.equal(model.double()(x.double()), stock.double()(x.double()))
    assert launches() == before


@pytest.mark.parametrize("kind", [LlamaRMSNorm, GemmaRMSNorm, nn.RMSNorm])
def test_each_rms_norm_keeps_its_rounding(device, kind):
    norm = randomized(kind(512), device, torch.bfloat16)
    x = (
        torch.randn(8, 512, device=device, dtype=torch.bfloat16)
        * torch.logspace(-4, 0, 8, device=device)[:, None].bfloat16()
    )
    wanted = norm(x)
    assert kernjit.torch.patch(norm).swapped == {"": "rms_norm"}
    assert (norm(x) == wanted).float().mean() > 0.99


def test_derivatives_that_the_ops_lack_are_never_zeros(device):
    stock = randomized(nn.Sequential(nn.Conv2d(2, 4, 1), nn.GroupNorm(2, 4), nn.LayerNorm(3)), device)
    model, x = copy.deepcopy(stock), torch.randn(1, 2, 2, 3, device=device)
    kernjit.torch.patch(model)
    for jacobian in (torch.func.jacfwd, torch.func.jacrev):
        assert torch.equal(jacobian(model)(x), jacobian(stock)(x))
    with pytest.raises(kernjit.InvalidArgument, match="softmax has no forward-mode derivative"):
        torch.func.jvp(kernjit.torch.softmax, (x,), (x,))


def test_an_unbatched_image_and_strided_parameters(device):
    stock = randomized(nn.Conv2d(2, 4, 1), device)
    stock.bias.data = torch.randn(8, device=device)[::2]
    x = torch.randn(2, 5, 5, device=device)
    wanted = (stock.weight.flatten(1)[..., None, None] * x).sum(1) + stock.bias[:, None, None]
    kernjit.torch.patch(stock, tf32=False, all_convolutions=True)
    torch.testing.assert_close(stock(x), wanted, atol=1e-4, rtol=1e-4)
    assert launches() == 1


@pytest.mark.parametrize("device", ["cpu"], indirect=True)
def test_distilgpt2_gives_the_same_tokens(device):
    name, steps = "distilbert/distilgpt2", 12
    model = transformers.AutoModelForCausalLM.from_pretrained(name)
    prompt = transformers.AutoTokenizer.from_pretrained(name)(
        "The fastest way to normalize is", return_tensors="pt"
    )
    options = {"max_new_tokens": steps, "min_new_tokens": steps, "do_sample": False}
    wanted = model.generate(**prompt, **options)
    assert launches() == 0

    assert str(kernjit.torch.patch(model)) == "swapped 13 layer_norm"
    model.set_attn_implementation("kernjit")
    assert torch.equal(model.generate(**prompt, **options), wanted)
    assert launches() == steps * (13 + model.config.n_layer)
