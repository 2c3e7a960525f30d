"""Warm-up by tracing, and `warm --model` held against it."""

import json
import sys

import pytest
import torch
from test_patch import launches
from test_transformers import LATENT
from torch import nn

import kernjit.torch
import tiny_models
from kernjit.torch.__main__ import main
from manual import ROOT
from workloads import serving, uncovered

kernjit.torch.register_attention()

SHARED = {
    "n_routed_experts": 4,
    "n_group": 1,
    "topk_group": 1,
    "first_k_dense_replace": 0,
    "num_key_value_heads": 2,
}
TOWER = {
    "depth": 1,
    "hidden_size": 32,
    "num_heads": 2,
    "intermediate_size": 64,
    "patch_size": 4,
    "out_hidden_size": 32,
}
ROPE = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [4, 2, 2], "mrope_interleaved": True}
# Families that only their configs are needed for.
CONFIGS = {
    "deepseek_v3": {**tiny_models.TEXT, **tiny_models.EXPERTS, **LATENT, **SHARED},
    "gpt_oss": {**tiny_models.DECODER, "num_local_experts": 4, "num_hidden_layers": 2, "sliding_window": 2},
    "gemma2": {**tiny_models.DECODER, "attn_logit_softcapping": 50.0},
    "olmo2": tiny_models.DECODER,
    "gpt_neox": tiny_models.TEXT,
    "qwen3_vl": {
        "architectures": ["Qwen3VLForConditionalGeneration"],
        "text_config": {"model_type": "qwen3_vl_text", **tiny_models.DECODER, "rope_parameters": ROPE},
        "vision_config": {"model_type": "qwen3_vl", **TOWER, "deepstack_visual_indexes": [0]},
    },
}
UNKNOWN_TO_WARM = {"resnet", "convnext", "wan", "wan_vae", "cogvideox_vae"}


def save_config(folder, family):
    if family in tiny_models.FAMILIES:
        return tiny_models.save_config(family, folder)
    (folder / "config.json").write_text(json.dumps({"model_type": family, **CONFIGS[family]}))
    return folder


def traced(folder, *words, target="host"):
    output = folder / "traced.json"
    assert main(["trace", str(folder), "--target", target, "-o", str(output), *map(str, words)]) == 0
    return json.loads(output.read_text())["problems"]


@pytest.mark.parametrize(
    "family", [one for one in (*tiny_models.FAMILIES, *CONFIGS) if one not in UNKNOWN_TO_WARM]
)
def test_warm_model_covers_what_tracing_finds(machine, family):
    folder = save_config(machine.directory, family)
    for layout in ("nchw", "nhwc") if family in ("unet", "vae") else ("nchw",):
        flags = "--dtype", "bf16", "--layout", layout
        found = traced(folder, *flags)
        derived = machine.json("warm", "--model", folder, *flags, "--target", "host", "--dry-run")
        assert found
        assert uncovered(found, derived["problems"]) == []
        unread = [
            note.partition("the model: ")[2].partition(";")[0]
            for note in derived["notes"]
            if "not understood" in note
        ]
        assert unread == {"clip_text": ["projection_dim"], "whisper": ["num_mel_bins"]}.get(family, [])


@pytest.mark.parametrize("family", ["bert", "whisper", "unet", "sd3", "pixart", *sorted(UNKNOWN_TO_WARM)])
def test_a_config_alone_gives_the_problems_of_the_models_own_inputs(tmp_path, family):
    model, inputs = tiny_models.build(family)
    kernjit.torch.patch(model)
    if hasattr(model, "set_attn_implementation"):
        model.set_attn_implementation("kernjit")
    own = kernjit.torch.trace(model, inputs, target="host", sizes="exact").problems
    assert own
    assert uncovered(own, traced(save_config(tmp_path, family), "--dtype", "f32", "--layout", "nchw")) == []


def test_generate_runs_from_a_traced_and_warmed_cache(machine):
    folder = tiny_models.save_config("qwen3", machine.directory)
    flags = "--target", "host", "--dtype", "f32", "--max-tokens", 12, "-o", "w.json"
    command = "-m", "kernjit.torch", "trace", folder, *flags
    assert "problems in w.json" in machine.text(*command, program=sys.executable)
    machine.json("warm", "w.json", "--target", "host", "-j1", program=machine.plain_command)

    model, inputs = tiny_models.build("qwen3")
    tokens, options = inputs["input_ids"], {"max_new_tokens": 3, "min_new_tokens": 3}
    padding = torch.tensor([[0, 0, 1, 1, 1, 1], [1] * 6])
    calls = [
        {"input_ids": tokens},
        {"input_ids": tokens[:1, :1]},
        {"input_ids": tokens, "attention_mask": padding},
        {"input_ids": tokens, "attention_mask": padding, "cache_implementation": "static"},
    ]
    wanted = [model.generate(**call, **options).tolist() for call in calls]
    kernjit.torch.patch(model)
    model.set_attn_implementation("kernjit")
    with serving(machine.cache, machine.directory) as ran:
        assert [model.generate(**call, **options).tolist() for call in calls] == wanted
    assert uncovered(ran, json.loads((machine.directory / "w.json").read_text())["problems"]) == []


def test_a_model_with_unusual_inputs_is_traced_layer_by_layer(tmp_path, capsys):
    config = {
        "_class_name": "PriorTransformer",
        "num_layers": 1,
        "num_attention_heads": 3,
        "attention_head_dim": 16,
    }
    (tmp_path / "config.json").write_text(json.dumps(config))
    problems = traced(tmp_path, "--dtype", "f16", target="sm_90")
    assert {one["cols"] for one in problems if one["op"] == "layer_norm"} == {48}
    assert {one["mask"] for one in problems if one["op"] == "attention"} == {"none", "bool", "f16"}
    notes = capsys.readouterr().err
    assert "proj_embedding" in notes
    assert "swapped layers were traced on their own" in notes


def test_a_pipelines_folder_with_limits(tmp_path, capsys):
    tiny_models.save_config("vae", tmp_path / "vae")
    tiny_models.save_config("clip_text", tmp_path / "text_encoder")
    flags = "--dtype", "half", "--image-size", "128x64", "--max-images", 3, "--max-tokens", 30
    problems = traced(tmp_path, *flags, target="sm_90")
    convs = [one for one in problems if one["op"] == "conv2d"]
    assert [max(one[size]["max"] for one in convs) for size in ("width", "height", "batch")] == [128, 64, 3]
    assert {(one["dtype"], one["tf32"]) for one in convs} == {("f16", False), ("f32", True)}  # force_upcast
    assert {one["layout"] for one in convs} == {"nchw", "nhwc"}
    assert {one["rows"]["max"] for one in problems if one["op"] == "layer_norm"} == {30}
    assert "note" not in capsys.readouterr().err


@pytest.mark.parametrize(
    ("config", "words", "message"),
    [
        (None, [], "there is no config.json"),
        ("{", [], "config.json: not strict JSON"),
        ("[]", [], "it has no model_type or _class_name"),
        ('{"model_type": "novel"}', [], "has no model_type 'novel'"),
        ('{"_class_name": "Novel"}', [], "has no model 'Novel'"),
        ('{"model_type": "gpt2", "n_embd": 33}', [], "the model cannot be built"),
        ('{"model_type": "gpt2"}', ["--dtype", "int8"], "'int8' is not f32, f16 or bf16"),
        ('{"model_type": "gpt2"}', ["--target", "h100"], "h100"),
        ('{"model_type": "gpt2"}', ["-o", "/missing/w.json"], "its folder does not exist"),
    ],
)
def test_bad_input_is_refused_with_its_cause(tmp_path, capsys, config, words, message):
    if config is not None:
        (tmp_path / "config.json").write_text(config)
    assert main(["trace", str(tmp_path), "--target", "host", *words]) == 2
    assert message in capsys.readouterr().err


class Caching(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.last = nn.LayerNorm(32), None

    def forward(self, x):
        self.last = self.norm(x)
        return self.last if self.last.sum().item() == 0 else -self.last


@pytest.mark.parametrize("device", ["cpu"], indirect=True)
@pytest.mark.parametrize(("sizes", "rows"), [("exact", (3, 7)), ("up_to", (1, 7)), ("any", (1, 2**36))])
def test_a_trace_runs_nothing_and_changes_nothing(device, sizes, rows):
    with torch.device("meta"):
        model, examples = Caching(), (torch.empty(3, 32), {"x": torch.empty(7, 32)})
    assert "patch or compile it first" in kernjit.torch.trace(model, *examples).notes[0]
    kernjit.torch.patch(model)
    (problem,) = kernjit.torch.trace(model, *examples, target="gfx942", sizes=sizes).problems
    assert tuple(problem["rows"].values()) == rows
    assert (model.last, model.norm.weight.is_meta, launches(), kernjit.counters()["compiles"]) == (
        None,
        True,
        0,
        0,
    )


def test_a_failed_trace_leaves_the_thread_as_it_was(device):
    with pytest.raises(kernjit.InvalidArgument, match="weight"):
        kernjit.torch.trace(kernjit.torch.rms_norm, (torch.ones(2, 32), torch.ones(5)))
    with pytest.raises(kernjit.InvalidArgument, match="at least one example"):
        kernjit.torch.trace(nn.Identity())
    assert kernjit.torch.rms_norm(torch.ones(2, 32, device=device)).min() > 0.99


def test_templates_plain_functions_and_epilogues_join_a_trace(machine):
    description = ROOT / "examples/silu_and_mul/silu_and_mul.json"
    silu_and_mul = kernjit.torch.template(description)
    doubled = kernjit.Expression(epilogue="2 * value")

    def block(x):
        return kernjit.torch.rms_norm(silu_and_mul(kernjit.layer_norm(x)), epilogue=doubled)

    x = torch.randn(3, 64)
    workload = kernjit.torch.trace(block, x, target="host", sizes="up_to")
    assert [one["op"] for one in workload.problems] == ["layer_norm", "silu_and_mul", "rms_norm"]
    (expression,) = workload.save(machine.directory / "w.json")
    words = "--template", description, "--expression", expression, "--target", "host", "-j1"
    machine.json("warm", "w.json", *words, program=machine.plain_command)
    with serving(machine.cache, machine.directory) as ran:
        block(x[:2])
    assert len(ran) == 3
