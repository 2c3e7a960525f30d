"""A small valid call of each function with each of its options. A new flag needs no line here."""

import torch

import kernjit
from kernjit._schema import FUNCTIONS

EXPRESSION = {"score_mod": "score * gain + key * tilt", "mask_mod": "key != 1", "arguments": ["tilt", "gain"]}
READS_TENSORS = {
    "score_mod": "score + bias[head][key]",
    "mask_mod": "key >= first[batch]",
    "tensors": ["i32 first[]", "f32 bias[][]"],
}
EPILOGUE = {"epilogue": "value * gain + tilt", "arguments": ["tilt", "gain"]}
EPILOGUE_OF_TENSORS = {"epilogue": "keep ? value * gain : 0.5", "tensors": ["f32 gain", "bool keep"]}


def cases(wanted=lambda parameter: True):
    """Each function's name with None for its plain call, and with the name of each optional parameter."""
    return [
        (name, option)
        for name, function in FUNCTIONS.items()
        for option in [None, *(one.name for one in function.parameters if not one.required and wanted(one))]
    ]


def outputs_of(name, arguments):
    return [one.name for one in FUNCTIONS[name].parameters if one.kind == "output" and one.name in arguments]


def _tables(device, rows):
    """For each function: the arguments of a plain call, and what each option adds to them."""

    def normal(*shape):
        return torch.randn(shape, device=device)

    def ints(*values):
        return torch.tensor(values, dtype=torch.int32, device=device)

    def like(**shapes):
        return {name: {name: normal(*shape)} for name, shape in shapes.items()}

    def values(**given):
        return {name: {name: value} for name, value in given.items()}

    def epilogues(shape):
        plain = {
            "epilogue": kernjit.Expression(**EPILOGUE),
            "epilogue_arguments": {"gain": 2.0, "tilt": 0.25},
        }
        tensors = {"keep": normal(shape[-1]) > 0, "gain": normal(*shape)}
        reading = {"epilogue": kernjit.Expression(**EPILOGUE_OF_TENSORS), "epilogue_tensors": tensors}
        return {"epilogue": plain, "epilogue_arguments": plain, "epilogue_tensors": reading}

    row, cols, each = (rows, 128), (128,), (rows,)
    quantized = {"out": torch.zeros(row, dtype=torch.int8, device=device)}
    norm = like(bias=cols, mean=each, rstd=each, residual=row, gate=row, scale=cols, shift=cols)
    norm |= values(eps=0.5, weight_offset=1.0) | {
        "residual_out": {"residual": normal(*row), "residual_out": normal(*row)},
        "round_sum": norm["residual"],
        "gate_before_norm": norm["gate"],
    }
    quantizations = {
        "static_scale": {"static_scale": normal(1).abs() / 50 + 0.01, **quantized},
        "dynamic_scales": {"dynamic_scales": normal(rows, 1), **quantized},
        "group_size": {"group_size": 64, "dynamic_scales": normal(rows, 2), **quantized},
    }
    norm |= quantizations | epilogues(row)
    forward = {"x": normal(*row), "weight": normal(*cols), "out": normal(*row)}, norm
    softmax = {"x": normal(*row), "out": normal(*row)}, like(mask=cols) | values(scale=0.5)
    saved = {"grad_out": row, "x": row, "weight": cols, "rstd": each, "grad_x": row}
    saved = {name: normal(*shape) for name, shape in saved.items()}
    backward = like(grad_residual_out=row, grad_residual=row, grad_weight=cols, grad_bias=cols)
    backward |= values(weight_offset=1.0)

    heads, image = (rows, 2, 3, 16), (rows, 4, 5, 5)
    kv = {"k": normal(rows, 1, 16, 16), "v": normal(rows, 1, 16, 16)}
    varlen = {
        "q": normal(rows * 3, 2, 16),
        "out": normal(rows * 3, 2, 16),
        "q_starts": ints(*range(0, rows * 3 + 1, 3)),
    }
    packed_kv = {name: tensor.view(-1, 1, 16) for name, tensor in kv.items()}
    lengths = {"kv_lengths": ints(*(4 + row % 8 for row in range(rows)))}
    fp8 = {name: tensor.to(torch.float8_e4m3fn) for name, tensor in kv.items()}
    fp8 |= {"k_scale": normal(1), "v_scale": normal(1)}
    expression = {
        "expression": kernjit.Expression(**EXPRESSION),
        "expression_arguments": {"gain": 2.0, "tilt": 0.25},
    }
    attention = like(mask=(3, 16), alibi_slopes=(2,), sinks=(2,), lse=heads[:-1])
    attention |= values(scale=0.5, window=4, soft_cap=1.5) | {
        "q_starts": varlen,
        "kv_starts": varlen | packed_kv | {"kv_starts": ints(*range(0, rows * 16 + 1, 16))},
        "kv_lengths": lengths,
        "tree_mask": {"tree_mask": normal(rows, 3, 3) > 0},
        "block_table": lengths | {"block_table": ints(*reversed(range(rows)))[:, None]},
        "max_queries": varlen | {"max_queries": 3},
        "max_keys": lengths | {"max_keys": 12},
        "q_scale": fp8
        | {
            "q": normal(*heads).to(torch.float8_e4m3fn),
            "out": normal(*heads).bfloat16(),
            "q_scale": fp8["k_scale"],
        },
        "k_scale": fp8,
        "v_scale": fp8,
        "expression": expression,
        "expression_arguments": expression,
        "expression_tensors": {
            "expression": kernjit.Expression(**READS_TENSORS),
            "expression_tensors": {"bias": normal(2, 16), "first": ints(*range(rows))},
        },
    }
    pair = {"a": heads, "lse_a": heads[:-1], "b": heads, "lse_b": heads[:-1], "out": heads}
    pair = {name: normal(*shape) for name, shape in pair.items()}
    group_norm = like(weight=(4,), bias=(4,), add=(rows, 4), mean=(rows, 2), rstd=(rows, 2))
    group_norm["statistics"] = {
        "statistics": normal(rows, 2, 4).fill_(1) * normal(4).new_tensor([50, 0.5, 1, 60])
    }
    per_channel = like(scale=(4,), bias=(4,), add=(rows, 4), statistics=(rows, 2, 4)) | values(
        activation="silu"
    )
    video = {"x": normal(rows, 4, 3, 4, 4), "weight": normal(4, 4, 2, 2, 2), "out": normal(rows, 4, 2, 3, 3)}
    conv3d = (
        per_channel
        | like(residual=(rows, 4, 2, 3, 3))
        | {
            "stride": {"stride": [2, 1, 1], "out": normal(rows, 4, 1, 3, 3)},
            "padding": {"padding": [1, 0, 0, 0, 0, 2], "out": normal(rows, 4, 3, 3, 5)},
            "dilation": {"dilation": [1, 1, 2], "out": normal(rows, 4, 2, 3, 2)},
            "groups": {"groups": 2, "weight": normal(4, 2, 2, 2, 2)},
        }
    )
    conv = per_channel | like(residual=(rows, 4, 3, 3))
    conv |= epilogues((rows, 4, 3, 3)) | {
        "stride": {"stride": [2, 1], "out": normal(rows, 4, 2, 3)},
        "padding": {"padding": [1, 0, 0, 2], "out": normal(rows, 4, 4, 5)},
        "dilation": {"dilation": [1, 2], "out": normal(rows, 4, 3, 1)},
        "groups": {"groups": 4, "weight": normal(4, 1, 3, 3)},
        "upsample": {"upsample": 2, "out": normal(rows, 4, 8, 8)},
    }
    gated = {"gated": True, "weight": normal(256, 32)}
    normed = {"norm_weight": normal(32)}
    added = normed | {"norm_residual": normal(rows, 32)}
    fp8_weight = {"weight": normal(128, 32).to(torch.float8_e4m3fn), "weight_scale": normal(128)}
    fp8_x = {"x": normal(rows, 32).to(torch.float8_e4m3fn), "x_scale": normal(rows, 1)}
    linear = like(bias=cols, residual=row) | values(activation="gelu") | quantizations | epilogues(row)
    linear |= {name: gated | {name: 0.5} for name in ("gate_limit", "gate_alpha", "up_offset")}
    linear |= {name: normed | {name: 0.5} for name in ("norm_eps", "norm_weight_offset")}
    linear |= {
        "gated": gated,
        "interleaved": gated,
        "up_first": gated,
        "weight_scale": fp8_weight,
        "x_scale": fp8_weight | fp8_x | {"out": normal(*row).bfloat16()},
        "norm_weight": normed,
        "norm_residual": added,
        "norm_residual_out": added | {"norm_residual_out": normal(rows, 32)},
    }
    to_fp8 = {"x": normal(*row), "out": normal(*row).to(torch.float8_e4m3fn)}
    table = {"cos": normal(20, 4), "sin": normal(20, 4)}
    keys = {"k": normal(rows, 1, 16), "k_out": normal(rows, 1, 16)}
    cached = keys | {"v": normal(rows, 1, 8), "slots": ints(*range(1, rows + 1))}
    cached |= {"k_cache": normal(4, 1, 4, 16), "v_cache": normal(4, 1, 4, 8)}
    narrow = cached | {name: cached[name].to(torch.float8_e4m3fn) for name in ("k_cache", "v_cache")}
    three = {"positions": ints(*range(3 * rows)).view(3, rows), "sections": [2, 1, 1]}
    head_norm = {"q_norm_weight": normal(16)}
    rope = dict.fromkeys(keys, keys) | dict.fromkeys(cached.keys() - keys.keys(), cached)
    rope |= {name: head_norm | {name: 0.5} for name in ("norm_eps", "norm_weight_offset")}
    rope |= {name: narrow | {name: normal(1).abs()} for name in ("k_scale", "v_scale")}
    rope |= dict.fromkeys(("sections", "interleaved_sections"), three) | values(
        positions=ints(*range(3, rows + 3))
    )
    rope |= {"q_norm_weight": head_norm, "k_norm_weight": keys | {"k_norm_weight": normal(16)}}
    settings = {"temperature": 0.5, "top_k": 3, "top_p": 0.5, "min_p": 0.25, "seeds": 7, "offsets": 9}
    by_row = {f"row_{name}": torch.full(each, value, device=device) for name, value in settings.items()}
    mixture = {
        "x": normal(rows, 16),
        "gate_up": normal(4, 32, 16),
        "down": normal(4, 16, 16),
        "out": normal(rows, 16),
    }
    mixture |= {"activation": "silu", "router_logits": normal(rows, 6), "top_k": 2}
    routed = {"expert_ids": ints(*range(2 * rows)).view(rows, 2) % 5, "expert_weights": normal(rows, 2)}
    grouped = {"groups": 3, "top_groups": 2}
    biased = {"gate_up_bias": normal(4, 32), "down_bias": normal(4, 16)}
    scaled = {"gate_up_scale": normal(4), "down_scale": normal(4)}
    experts = like(residual=(rows, 16), router_bias=(6,)) | values(
        scoring="sigmoid", routed_scale=0.5, first_expert=1
    )
    experts |= values(gate_limit=0.5, gate_alpha=0.5, up_offset=0.5)
    experts |= dict.fromkeys(routed, routed | {"router_logits": None}) | dict.fromkeys(grouped, grouped)
    experts |= dict.fromkeys(biased, biased)
    experts |= dict.fromkeys(
        scaled, scaled | {name: mixture[name].to(torch.float8_e4m3fn) for name in ("gate_up", "down")}
    )
    return {
        "experts": (mixture, experts),
        "rope": ({"q": normal(rows, 2, 16), **table, "q_out": normal(rows, 2, 16)}, rope),
        "sample": (
            {"logits": normal(*row), "out": normal(*each).long()},
            values(**settings, **by_row) | like(log_probs=each),
        ),
        "linear": ({"x": normal(rows, 32), "weight": normal(128, 32), "out": normal(*row)}, linear),
        "quantize": (
            to_fp8 | {"dynamic_scales": normal(rows, 1)},
            {
                "static_scale": {"static_scale": normal(1).abs(), "dynamic_scales": None},
                "group_size": {"group_size": 64, "dynamic_scales": normal(rows, 2)},
            },
        ),
        "rms_norm": forward,
        "layer_norm": forward,
        "softmax": softmax,
        "log_softmax": softmax,
        "rms_norm_backward": (saved, backward),
        "layer_norm_backward": (saved | {"mean": normal(*each)}, backward),
        "group_norm": (
            {"x": normal(*image), "groups": 2, "out": normal(*image)},
            group_norm | values(eps=0.5, activation="silu"),
        ),
        "attention": ({"q": normal(*heads), **kv, "out": normal(*heads)}, attention),
        "merge_attention": (pair, like(lse=heads[:-1])),
        "conv2d": ({"x": normal(*image), "weight": normal(4, 4, 3, 3), "out": normal(rows, 4, 3, 3)}, conv),
        "conv3d": (video, conv3d),
    }


def sample(name, option=None, device="cpu", rows=2):
    """The keyword arguments, outputs included. The same request gives the same values in new tensors."""
    torch.manual_seed(0)
    plain, options = _tables(device, rows)[name]
    if option is None or option in plain:
        return plain
    if any(one.name == option and one.kind == "flag" for one in FUNCTIONS[name].parameters):
        return plain | options.get(option, {}) | {option: True}
    assert option in options, f"samples.py has no value for {option} of {name}"
    return {name: value for name, value in (plain | options[option]).items() if value is not None}
