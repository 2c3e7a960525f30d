"""A patched module computes what the stock one would, whenever and however it was changed."""

import copy
import functools
import pickle

import pytest
import torch
import torch.nn.functional as F
from test_patch import launches, randomized
from torch import nn
from torch.nn.utils import parametrize
from transformers.models.gemma.modeling_gemma import GemmaRMSNorm
from transformers.models.llama.modeling_llama import LlamaRMSNorm

import kernjit.torch

patch = functools.partial(kernjit.torch.patch, all_convolutions=True)


class OffsetRMSNorm(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.eps, self.offset, self.bias = nn.Parameter(torch.ones(8)), 1e-5, 0.0, None

    def forward(self, x):
        y = (F.rms_norm(x.float(), (8,), eps=self.eps) * (self.offset + self.weight.float())).to(x.dtype)
        return y if self.bias is None else y + self.bias


MODULES = {
    "conv": lambda: nn.Conv2d(4, 4, 3, padding=1),
    "group": lambda: nn.GroupNorm(2, 4),
    "layer": lambda: nn.LayerNorm(8),
    "rms": lambda: nn.RMSNorm(8),
    "llama": lambda: LlamaRMSNorm(8),
    "gemma": lambda: GemmaRMSNorm(8),
    "offset": OffsetRMSNorm,
}


class Noisy(nn.Module):
    def forward(self, weight):
        return weight + torch.rand_like(weight)


class Doubling(nn.Parameter):
    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        result = super().__torch_function__(function, types, args, kwargs or {})
        return result * 2 if function in (F.conv2d, F.layer_norm) else result


def doubled(function):
    return functools.wraps(function)(lambda *args, **kwargs: 2 * function(*args, **kwargs))


def replacing(owner, name):
    """Of a class or a Python module, so once for both models."""
    return lambda module, patcher: (
        module.is_first and patcher.setattr(owner, name, doubled(getattr(owner, name)))
    )


def setting(**values):
    def change(module, _):
        for name, value in values.items():
            setattr(module, name, value(module) if callable(value) else value)

    return change


def circular(x, weight, bias):
    return F.conv2d(F.pad(x, [1] * 4, "circular"), weight, bias)


# The module, the change, and whether a module that was swapped before it still runs a kernel.
CHANGES = {
    "own _conv_forward": ("conv", setting(_conv_forward=lambda _: circular), False),
    "own forward": ("conv", setting(forward=lambda module: doubled(module.forward)), True),
    "own _norm": ("gemma", setting(_norm=lambda _: torch.tanh), False),
    "Conv2d.forward": ("conv", replacing(nn.Conv2d, "forward"), False),
    "Conv2d._conv_forward": ("conv", replacing(nn.Conv2d, "_conv_forward"), False),
    "GroupNorm.forward": ("group", replacing(nn.GroupNorm, "forward"), False),
    "LayerNorm.forward": ("layer", replacing(nn.LayerNorm, "forward"), False),
    "RMSNorm.forward": ("rms", replacing(nn.RMSNorm, "forward"), False),
    "LlamaRMSNorm.forward": ("llama", replacing(LlamaRMSNorm, "forward"), False),
    "GemmaRMSNorm._norm": ("gemma", replacing(GemmaRMSNorm, "_norm"), False),
    "F.conv2d": ("conv", replacing(F, "conv2d"), False),
    "F.group_norm": ("group", replacing(F, "group_norm"), False),
    "torch.layer_norm": ("layer", replacing(torch, "layer_norm"), False),
    "hook": ("layer", lambda module, _: module.register_forward_hook(lambda *call: call[2] + 1), True),
    "geometry": ("conv", setting(stride=2, padding=(2,), dilation=(1, 2)), True),
    "kernel": (
        "conv",
        setting(padding="same", weight=lambda m: nn.Parameter(m.weight[..., :1].clone())),
        True,
    ),
    "groups": ("conv", setting(groups=2, weight=lambda m: nn.Parameter(m.weight[:, :2].clone())), True),
    "padding mode": ("conv", setting(padding_mode="reflect"), False),
    "long stride": ("conv", setting(stride=(65, 65)), False),
    "weight subclass": ("conv", setting(weight=lambda module: Doubling(module.weight.data)), False),
    "num_groups": ("group", setting(num_groups=4), True),
    "two axes": ("layer", setting(normalized_shape=(6, 8), weight=None, bias=None), False),
    "negative eps": ("layer", setting(eps=-1e-3), False),
    "eps": ("llama", setting(variance_epsilon=0.5), True),
    "known offset": ("offset", setting(offset=1.0), True),
    "other offset": ("offset", setting(offset=0.5), False),
    "new bias": ("offset", setting(bias=lambda module: nn.Parameter(module.weight.clone())), False),
    "parametrization": (
        "conv",
        lambda m, _: parametrize.register_parametrization(m, "weight", Noisy()),
        True,
    ),
}


def pair_of(kind, device):
    stock = randomized(MODULES[kind](), device)
    ours = copy.deepcopy(stock)
    stock.is_first, ours.is_first = True, False
    return stock, ours, torch.randn(2, 4, 6, 8, device=device)


def assert_same(ours, stock, x):
    results = []
    for module in (ours, stock):
        torch.manual_seed(1)
        results.append(module(x))
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


@pytest.fixture(autouse=True)
def exact_convolutions(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_before_patching(device, name, monkeypatch):
    kind, change, _ = CHANGES[name]
    stock, ours, x = pair_of(kind, device)
    for module in (stock, ours):
        change(module, monkeypatch)
    report = patch(ours)
    assert_same(ours, stock, x)
    assert (len(report.swapped), len(report.left)) == (launches(), 1 - launches())


@pytest.mark.parametrize("grad_enabled", [True, False])
@pytest.mark.parametrize("name", CHANGES)
def test_a_change_after_patching(device, name, grad_enabled, monkeypatch):
    kind, change, stays = CHANGES[name]
    stock, ours, x = pair_of(kind, device)
    assert patch(ours).swapped
    with torch.set_grad_enabled(grad_enabled):  # without it, the first call leaves a shortcut
        assert_same(ours, stock, x)
        for module in (stock, ours):
            change(module, monkeypatch)
        assert_same(ours, stock, x)
    assert launches() == 1 + stays
    assert bool(patch(ours).swapped) == stays


@pytest.mark.parametrize(
    "name", ["own _conv_forward", "LayerNorm.forward", "GemmaRMSNorm._norm", "other offset", "eps"]
)
def test_a_change_after_compiling(device, name, monkeypatch):
    kind, change, stays = CHANGES[name]
    stock, ours, x = pair_of(kind, device)
    patch(ours)
    torch.compiler.reset()
    compiled = torch.compile(nn.Sequential(ours), fullgraph=True, backend="eager")
    assert_same(compiled, stock, x)
    for module in (stock, ours):
        change(module, monkeypatch)
    assert launches() == 1
    for same in (ours, compiled):
        assert_same(same, stock, x)
    assert launches() == 1 + 2 * stays


def test_a_torch_function_mode_is_honoured(device):
    class Doubles(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            return (doubled(function) if function is F.layer_norm else function)(*args, **kwargs or {})

    stock, ours, x = pair_of("layer", device)
    patch(ours)
    for mode in (Doubles(), torch.device(device)):
        with mode:
            assert_same(ours, stock, x)
    assert launches() == 1


@pytest.mark.parametrize("kind", MODULES)
def test_a_swapped_module_stays_swapped(device, kind):
    stock, ours, x = pair_of(kind, device)
    patch(ours)
    parametrize.register_parametrization(ours, "weight", nn.Identity())
    with_one = copy.deepcopy(ours)
    assert_same(with_one, stock, x)
    parametrize.remove_parametrizations(ours, "weight")
    for same in (ours.train(), copy.copy(ours), pickle.loads(pickle.dumps(ours))):
        assert_same(same, stock, x)
    assert launches() == 4


def test_a_norm_that_another_process_pickled_compiles_swapped(device, monkeypatch):
    stock, ours, x = pair_of("llama", device)
    patch(ours)
    pickled = pickle.dumps(ours)
    monkeypatch.setattr("kernjit.torch._probe._findings", {})
    assert_same(torch.compile(pickle.loads(pickled), fullgraph=True, backend="eager"), stock, x)
    assert launches() == 1


GAINS = {"all": 1.0}


@pytest.mark.parametrize(
    ("forward", "why"),
    [
        (lambda norm, x: norm(x.nan_to_num()), "it calls nan_to_num"),
        (lambda norm, x: norm(x.clamp(-1e4, 1e4)), "it calls clamp"),
        (lambda norm, x: norm(x).clamp(-50, 50), "it calls clamp"),
        (lambda norm, x: norm(x.movedim(1, -1)).movedim(-1, 1) if x.ndim == 4 else norm(x), "does not run"),
    ],
)
def test_a_norm_that_does_more_than_a_sample_shows_is_left(forward, why):
    for base in (LlamaRMSNorm, nn.LayerNorm):

        class OddNorm(base):
            def forward(self, x):
                return forward(super().forward, x)

        wanted = why if base is LlamaRMSNorm else "it changes what LayerNorm does"
        assert wanted in patch(OddNorm(8)).left[""]


def test_a_norm_that_reads_a_mutable_global_is_left():
    class GainedNorm(LlamaRMSNorm):
        def forward(self, x):
            return super().forward(x) * GAINS["all"]

    assert "the global GAINS" in patch(GainedNorm(8)).left[""]


def test_a_lazy_module_stays_swapped(device):
    conv, x = nn.LazyConv2d(4, 3, padding=1, device=device), torch.randn(2, 4, 6, 8, device=device)
    assert patch(conv).swapped == {"": "conv2d"}
    for _ in range(2):
        assert_same(conv, lambda x: F.conv2d(x, conv.weight, conv.bias, padding=1), x)
    assert launches() == 2


@pytest.mark.parametrize(
    ("make", "why"),
    [
        (lambda: nn.Conv2d(2**16 + 1, 1, 1), "65537 input and 1 output channels"),
        (lambda: nn.Conv2d(1, 2**16 + 1, 1), "1 input and 65537 output channels"),
        (lambda: nn.Conv2d(1, 1, (1, 65)), "kernel, stride or dilation"),
        (lambda: nn.Conv2d(1, 1, 1, dilation=513), "kernel, stride or dilation"),
        (lambda: nn.Conv2d(1, 1, 1, padding=2**19), "padding"),
        (lambda: nn.LayerNorm(2**30 + 1), "columns"),
        (lambda: nn.RMSNorm(8, eps=float("inf")), "eps"),
        (lambda: LlamaRMSNorm(2**30 + 1), "columns"),
        (lambda: nn.GroupNorm(2**29, 2**29), "groups"),
    ],
)
def test_a_module_past_a_limit_is_left(make, why):
    with torch.device("meta"):
        module = make()
    assert why in patch(module).left[""]


@pytest.mark.parametrize("shape", [(1, 1, 1, 2**20 + 1), (0, 1, 4, 4)])
def test_an_input_past_a_limit_runs_the_old_code(device, shape):
    stock = randomized(nn.Conv2d(1, 1, 1), device)
    ours = copy.deepcopy(stock)
    assert patch(ours).swapped
    assert_same(ours, stock, torch.randn(shape, device=device))
