"""`warm --model` and `preload` on configs: what engines call beyond PyTorch's modules, and the notes."""

import pytest

DECODER = {
    "dtype": "bfloat16",
    "hidden_size": 64,
    "num_attention_heads": 2,
    "intermediate_size": 96,
    "hidden_act": "silu",
}
LATENT = {"kv_lora_rank": 32, "qk_rope_head_dim": 8, "qk_nope_head_dim": 16, "v_head_dim": 16}
EXPERTS = {"moe_intermediate_size": 48, "num_experts_per_tok": 2}
GLOBAL = {"head_dim": 16, "global_head_dim": 64, "num_global_key_value_heads": 1}
TOWER = {"model_type": "qwen3_vl", "hidden_size": 48, "num_heads": 2, "patch_size": 4, "hidden_act": "gelu"}


def derived(machine, family, keys):
    config = machine.write("config.json", {"model_type": family, **DECODER, **keys})
    return machine.json("warm", "--model", config, "--target", "host", "--dry-run")


@pytest.mark.parametrize(
    ("family", "keys", "op", "fields"),
    [
        ("phi3", {"partial_rotary_factor": 0.75}, "rope", {"head_dim": 32, "rotary_dim": 24}),
        ("gptj", {"rotary_dim": 8}, "rope", {"rotary_dim": 8, "interleaved": True}),
        ("qwen2_vl", {"rope_scaling": {"mrope_section": [4, 6, 6]}}, "rope", {"sections": "runs"}),
        (
            "qwen3_5_text",
            {"rope_parameters": {"mrope_section": [2, 1, 1], "mrope_interleaved": True}},
            "rope",
            {"sections": "interleaved", "rotary_dim": 8, "q_norm_dim": 32},
        ),
        (
            "deepseek_v3",
            LATENT,
            "rope",
            {"head_dim": 24, "head_dim_k": 40, "k_norm_dim": 32, "rotate_last": True},
        ),
        (
            "deepseek_v3",
            {**EXPERTS, "n_routed_experts": 4, "n_shared_experts": 3},
            "linear",
            {"in_features": 144},
        ),
        (
            "qwen2_moe",
            {**EXPERTS, "num_experts": 4, "shared_expert_intermediate_size": 80},
            "linear",
            {"in_features": 80},
        ),
        ("gemma4_text", GLOBAL, "attention", {"width": 64, "kv_heads": 1, "page_size": 16}),
        ("qwen3", {"vision_config": TOWER}, "attention", {"width": 24, "causal": False}),
        ("qwen3", {"vision_config": TOWER}, "layer_norm", {"cols": 192}),
        ("llama", {}, "rms_norm", {"round_before_weight": True, "round_sum": True}),
    ],
)
def test_a_config_gives(machine, family, keys, op, fields):
    report = derived(machine, family, keys)
    assert any(({"op": op} | fields).items() <= problem.items() for problem in report["problems"])
    assert report["notes"] == []


@pytest.mark.parametrize(
    ("keys", "named"),
    [
        (
            {"adapter_width": 8, "use_adapter": False, "resid_pdrop": 0.1},
            "may shape the model: adapter_width;",
        ),
        ({"audio_config": {"d_model": 8}}, "audio_config: this sub-config is not understood"),
        ({"vision_config": {"model_type": "novel", "hidden_size": 8}}, "vision_config: left out"),
        ({"layer_types": ["full_attention", "conv"]}, 'layers of the type "conv" are not understood'),
        ({"n_inner": 128}, "may shape the model: n_inner"),
    ],
)
def test_what_is_not_understood_is_a_note_that_points_to_tracing(machine, keys, named):
    (note,) = derived(machine, "llama", keys)["notes"]
    assert named in note
    assert "python -m kernjit.torch trace" in note


def test_an_unknown_activation_is_noted_and_keeps_its_gate(machine):
    report = derived(machine, "llama", {"hidden_act": "xielu"})
    (note,) = report["notes"]
    assert 'the activation "xielu" is not known' in note
    assert 2 * DECODER["intermediate_size"] in {one.get("out_features") for one in report["problems"]}


def test_preload_takes_a_config(machine):
    machine.write("config.json", {"model_type": "gemma", "hidden_size": 16})
    flags = "--dtype", "f32", "--max-tokens", 4, "--target", "host", "-j1"
    machine.json("warm", "--model", ".", *flags, program=machine.plain_command)
    program = """
        try:
            kernjit.preload("config.json")
        except kernjit.NotReady as error:
            print("no kernel is cached" in str(error))
        try:
            kernjit.preload("config.json", layout="planar")
        except kernjit.InvalidArgument as error:
            print("layout" in str(error))
        kernjit.preload(".", dtype=np.dtype("f4"), max_tokens=4)
        kernjit.freeze()
        kernjit.rms_norm(np.ones((4, 16), "f4"), np.ones(16, "f4"), weight_offset=1)
        print(kernjit.counters()["generic_launches"])
        """
    assert machine.python(program, env={"KERNJIT_ON_MISS": "never"}).split() == ["True", "True", "0"]
    assert "attention is left out" in machine.stderr


def test_paged_decoding_needs_no_kernel_of_its_own_without_causal(machine):
    program = """
        q, pages = np.ones((1, 2, 1, 16), "f4"), np.ones((2, 2, 16, 16), "f4")
        paging = {"block_table": np.zeros((1, 1), "i4"), "seqused_k": np.array([3], "i4")}
        for causal in (True, False):
            kernjit.attention(q, pages, pages, causal=causal, **paging)
            print(kernjit.counters()["loaded_kernels"])
        """
    first, second = machine.python(program).split()
    assert first == second != "0"
