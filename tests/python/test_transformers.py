"""kernjit as transformers' attention, against its eager code."""

import pytest
import torch
import transformers
from test_patch import launches, randomized
from transformers.masking_utils import create_causal_mask

import kernjit.torch
import tiny_models

kernjit.torch.register_attention()

SMALL = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "vocab_size": 64, "head_dim": 16}


@pytest.mark.parametrize("cache", ["dynamic", "static"])
@pytest.mark.parametrize("padded", [False, True])
def test_attention_with_a_cap_a_window_padding_and_a_cache(device, cache, padded):
    config = transformers.Gemma2Config(
        **SMALL, num_attention_heads=2, num_key_value_heads=1, sliding_window=8, attn_logit_softcapping=0.5
    )
    model = randomized(transformers.Gemma2ForCausalLM(config), device)
    tokens = torch.randint(3, 64, (2, 6), device=device)
    mask = torch.ones_like(tokens)
    mask[0, :2] = not padded

    def logits(implementation):
        model.set_attn_implementation(implementation)
        options = {"output_logits": True, "return_dict_in_generate": True, "disable_compile": True}
        return model.generate(
            tokens,
            attention_mask=mask,
            max_new_tokens=4,
            min_new_tokens=4,
            cache_implementation=cache,
            **options,
        ).logits

    torch.testing.assert_close(logits("kernjit"), logits("eager"), atol=1e-4, rtol=1e-4)
    assert launches() == 4 * 2


SPARSE = {"index_topk": 3, "index_n_heads": 2, "index_head_dim": 16, "first_k_dense_replace": 2}
LATENT = {
    "q_lora_rank": 32,
    "kv_lora_rank": 32,
    "qk_rope_head_dim": 8,
    "qk_nope_head_dim": 8,
    "v_head_dim": 16,
}
EXPERTS = {"n_routed_experts": 2, "num_experts_per_tok": 1, "moe_intermediate_size": 16}
FAMILIES = {
    "bloom": {},  # adds the mask itself
    "splinter": {},  # does not say that it is not causal
    "bigbird_pegasus": {
        "attention_type": "original_full",
        "decoder_attention_heads": 2,
        "decoder_layers": 1,
    },  # denies that it is
    "deepseek_v32": {**SPARSE, **LATENT, "head_dim": 8},  # picks its keys
    "llama": {"head_dim": 12},
    "deepseek_v4": {
        **EXPERTS,
        "num_hidden_layers": 1,
        "layer_types": ["compressed_sparse_attention"],
        "num_key_value_heads": 1,
        "sliding_window": 4,
        "index_topk": 2,
        "index_n_heads": 2,
        "index_head_dim": 16,
        "q_lora_rank": 16,
        "o_lora_rank": 16,
        "o_groups": 1,
    },  # casts its own bias to the mask's dtype
    "doge": {},  # is causal only if there is a mask to add its bias to
    "umt5": {"d_ff": 32, "num_decoder_layers": 1},  # its decoder says that it is not causal
    "gemma": {"use_bidirectional_attention": True},  # asks for a causal mask all the same
    "gpt_oss": {
        "num_local_experts": 2,
        "num_experts_per_tok": 1,
        "sliding_window": 4,
    },  # has sinks, and no SDPA
}


@pytest.mark.parametrize("family", FAMILIES)
def test_attention_in_models_with_ways_of_their_own(device, family):
    options = {
        **SMALL,
        "num_attention_heads": 2,
        "num_key_value_heads": 2,
        "pad_token_id": 0,
        **FAMILIES[family],
    }
    tokens = torch.randint(3, 64, (2, 9), device=device)

    def hidden(implementation):
        torch.manual_seed(0)
        config = transformers.AutoConfig.for_model(family, **options)
        model = transformers.AutoModel.from_config(config, attn_implementation=implementation)
        targets = {"decoder_input_ids": tokens} if family == "umt5" else {}
        with torch.no_grad():
            return randomized(model, device)(tokens, **targets)[0]

    torch.testing.assert_close(hidden("kernjit"), hidden("eager"), atol=1e-4, rtol=1e-4)
    assert (launches() > 0) == (family != "bloom")


@pytest.mark.parametrize(
    ("family", "unpadded", "padded"),
    [
        ("llama", None, torch.bool),
        ("gpt_oss", None, torch.float32),
        ("doge", torch.bool, torch.bool),
        ("deepseek_v4", torch.float32, torch.float32),
    ],
)
def test_a_model_gets_the_cheapest_mask_that_it_is_known_to_take(family, unpadded, padded):
    config = transformers.AutoConfig.for_model(family, attn_implementation="kernjit")
    for padding, dtype in (([[1, 1, 1]], unpadded), ([[0, 1, 1]], padded)):
        mask = create_causal_mask(config, torch.zeros(1, 3, 8), torch.tensor(padding), past_key_values=None)
        assert getattr(mask, "dtype", None) == dtype


def test_attention_compiles_into_one_graph(device):
    config = transformers.LlamaConfig(**SMALL, num_attention_heads=2, attn_implementation="kernjit")
    model = randomized(transformers.LlamaModel(config), device)
    tokens = torch.randint(3, 64, (2, 9), device=device)
    with torch.no_grad():
        compiled = torch.compile(model, fullgraph=True, backend="eager")(tokens, use_cache=False)[0]
        assert launches() == 2
        torch.testing.assert_close(compiled, model(tokens)[0], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("family", "default"), [("falcon", "sdpa"), ("gptj", "eager")])
def test_a_model_with_attention_classes_of_its_own_keeps_its_default(family, default, caplog):
    model, _ = tiny_models.build(family, attn_implementation="kernjit")
    assert model.config._attn_implementation == default
    assert "keeps its default" in caplog.text


@pytest.mark.parametrize("masked", [False, True])
def test_moshi_is_causal_as_under_sdpa(device, masked):
    """Given no attention_mask it makes no causal one, so its eager code would see later tokens."""
    config = transformers.MoshiConfig(**SMALL, num_attention_heads=2, ffn_dim=32)
    model = randomized(transformers.MoshiModel(config), device)
    tokens = torch.randint(3, 64, (2, 9), device=device)
    inputs = {"input_ids": tokens, "attention_mask": torch.ones_like(tokens) if masked else None}
    assert model.config._attn_implementation == "sdpa"
    wanted = tiny_models.run(model, inputs)
    kernjit.torch.patch(model)
    model.set_attn_implementation("kernjit")
    torch.testing.assert_close(tiny_models.run(model, inputs), wanted, atol=1e-4, rtol=1e-4)
    assert launches() == 5 + 2
