"""Attention: dense, varlen and paged, with every option."""

import functools
import itertools

import torch

import kernjit
from differential.case import FLOATS

FP8 = (torch.float8_e4m3fn, torch.float8_e4m3fnuz, torch.float8_e5m2)
# As C++, and as a function of the scores and the positions.
EXPRESSIONS = [
    (
        {"mask": "key < n || key <= query"},
        lambda s, query, key: s.where((key < 20) | (key <= query), -torch.inf),
    ),
    ({"mask": "(key + query) % 3 != 0"}, lambda s, query, key: s.where((key + query) % 3 != 0, -torch.inf)),
    ({"score": "score * 0.5f + min(key, n) / 16"}, lambda s, query, key: s * 0.5 + key.clamp(max=20) / 16),
]


def _ints(case, values, gaps=()):
    return case.placed(torch.tensor(values), torch.int32, gaps=gaps)


def _sequences(case, layout, lengths, longest, heads, width, dtype, table=None, page=0):
    """A poisoned tensor in this layout, and each sequence as views of [heads, tokens, width]."""
    if layout == "varlen":
        tensor = case.empty_rows((max(sum(lengths), 1), heads, width), dtype)
        return tensor, [[part.transpose(0, 1)] for part in tensor[: sum(lengths)].split(lengths)]
    if layout == "paged":
        tensor = case.empty_rows((sum(map(len, table)), heads, page, width), dtype)
        return tensor, [
            [
                tensor[index, :, : length - i * page]
                for i, index in enumerate(row[: max(-(-length // page), 1)])
            ]
            for row, length in zip(table, lengths, strict=True)
        ]
    tensor = case.empty_rows((len(lengths), heads, longest, width), dtype)
    return tensor, [[tensor[i, :, :length]] for i, length in enumerate(lengths)]


def _fill(case, sequences, representable):
    for part in itertools.chain(*sequences):
        part.copy_(case.normal(part.shape).to(representable))
    return [torch.cat([part.double() for part in parts], 1) for parts in sequences]


def _reference(q, k, v, sequence, shape, expression, options):
    """One sequence's out and lse, and the softmax-weighted mean of |v|, which its error is relative to."""
    (heads, queries, width), keys = q.shape, k.shape[1]
    group = heads // len(k)
    q, k, v = (
        tensor
        if scale is None
        else tensor * scale.double().expand(heads // group).repeat_interleave(group)[:, None, None]
        for tensor, scale in (
            (q, options["q_scale"]),
            (k.repeat_interleave(group, 0), options["k_scale"]),
            (v.repeat_interleave(group, 0), options["v_scale"]),
        )
    )
    query, key = torch.arange(queries, device=q.device)[:, None], torch.arange(keys, device=q.device)
    ahead = key - (query + keys - queries)
    scores = q @ k.mT * (options["scale"] or width**-0.5)
    if cap := options["soft_cap"]:
        scores = cap * (scores / cap).tanh()
    if expression:
        scores = expression(scores, query, key)
    if (slopes := options["alibi_slopes"]) is not None:
        scores = scores - slopes.double().expand(shape[:2])[sequence, :, None, None] * ahead.abs()
    if (mask := options["mask"]) is not None:
        mask = mask.expand(shape)[sequence, :, :queries, :keys]
        scores = scores.where(mask, -torch.inf) if mask.dtype == torch.bool else scores + mask
    if (tree := options["tree_mask"]) is not None:
        tree = tree.expand(shape[0], shape[2], shape[2])[sequence, :queries, :queries]
        seen = torch.cat([tree.new_ones(queries, keys), tree], 1)[:, queries:]
        scores = scores.where(seen, -torch.inf)
    if options["causal"]:
        scores = scores.where(ahead <= 0, -torch.inf)
    if options["window"]:
        scores = scores.where(ahead.abs() < options["window"], -torch.inf)
    lse = scores.logsumexp(-1)
    if options["sinks"] is not None:
        lse = lse.logaddexp(options["sinks"].double()[:, None])
    weights = (scores - lse[..., None]).exp().nan_to_num()
    return weights @ v, lse, weights @ v.abs()


def _score_options(case, shape, kv_heads, q_dtype, kv_dtype):
    def floats(own_shape, std):
        return case.anyhow(case.normal(own_shape, std).abs(), torch.float32)

    def mask():
        values, dtype = (
            case.normal(case.broadcast_shape(shape, case.pick(0, 1, 2))),
            case.pick(torch.bool, torch.bool, *FLOATS),
        )
        hidden = values > case.pick(-1, 1)
        return case.anyhow(~hidden if dtype == torch.bool else values.masked_fill(hidden, -torch.inf), dtype)

    def tree_mask():
        return case.rows(case.normal(case.broadcast_shape((shape[0], shape[2], shape[2]), 2)) > 0, torch.bool)

    def cache_scale():
        return case.anyhow(case.normal((case.pick(1, kv_heads),), 0.1, 0.7), torch.float32)

    return {
        "causal": case.chance(0.5),
        "scale": case.maybe(0.3, lambda: case.pick(0.02, 0.1)),
        "window": case.maybe(0.25, lambda: case.size(shape[3])),
        "soft_cap": case.maybe(0.2, lambda: case.pick(1.0, 30.0)),
        "mask": case.maybe(0.3, mask),
        "tree_mask": case.maybe(0.15, tree_mask),
        "alibi_slopes": case.maybe(0.2, lambda: floats(case.pick(shape[1:2], shape[:2]), 0.02)),
        "sinks": case.maybe(0.2, lambda: floats(shape[1:2], 2)),
        "q_scale": case.maybe(0.8 * (q_dtype in FP8), cache_scale),
        "k_scale": case.maybe(0.8 * (kv_dtype in FP8), cache_scale),
        "v_scale": case.maybe(0.8 * (kv_dtype in FP8), cache_scale),
    }


def _documents(case, q_lengths, kv_lengths, q_layout, kv_layout):
    """Options for a mask on packed ids and a bias table that is too short, and each sequence's function."""
    ids, firsts = {}, []
    for name, lengths, layout in (("q_doc", q_lengths, q_layout), ("k_doc", kv_lengths, kv_layout)):
        steps = case.normal((max(sum(lengths), 1),)) > case.pick(1.5, 2.5)
        ids[name] = case.anyhow(steps.cumsum(0) % 3, case.pick(torch.int32, torch.int64))
        firsts.append([sum(lengths[:i]) if layout == "varlen" else 0 for i in range(len(lengths))])
    bias = case.anyhow(case.normal((2, 9)), case.pick(*FLOATS))
    expression = kernjit.Expression(
        score_mod="score + bias[head][query - key]",
        mask_mod="q_doc[query_token] == k_doc[key_token]",
        tensors=[f"{tensor.dtype} {name}[]" for name, tensor in ids.items()] + [f"{bias.dtype} bias[][]"],
    )

    def apply(first_query, first_key, scores, query, key):
        head = torch.arange(len(scores), device=scores.device)[:, None, None]
        scores = scores + bias[head.clamp(max=1), (query - key).clamp(0, 8)]
        return scores.where(ids["q_doc"][first_query + query] == ids["k_doc"][first_key + key], -torch.inf)

    options = {"expression": expression, "expression_tensors": ids | {"bias": bias}}
    return options, [functools.partial(apply, *own) for own in zip(*firsts, strict=True)]


def attention(case):
    dtype = case.pick(*FLOATS, *FLOATS[1:])
    kv_dtype = case.pick(
        dtype, dtype, dtype, case.pick(*FP8), case.pick(*FLOATS) if dtype == torch.float32 else dtype
    )
    q_dtype = dtype
    if case.chance(0.15):
        q_dtype = kv_dtype = case.pick(FP8[0], FP8[0], FP8[1])
    rounded = dtype == torch.float32 and case.chance(0.4)
    mma_dtype = (torch.float16 if kv_dtype == torch.float16 else torch.bfloat16) if rounded else dtype
    width = case.pick(case.limit(16, 64), case.limit(32, 128), 8 * case.size(case.limit(9, 72)))
    v_width = width if case.chance(0.7) else 8 * case.size(case.limit(9, 72))
    batch, kv_heads = case.size(case.limit(3, 8)), case.size(case.limit(2, 4))
    heads = kv_heads * case.pick(1, 1, 2, 3, case.limit(4, 8))
    queries = case.size(case.pick(2, case.limit(70, 1500), case.limit(70, 1500)))
    keys = case.size(case.limit(200, min((1 << 26) // (batch * heads * queries), 20_000)))
    q_layout, kv_layout = (
        case.pick("dense", "dense", "varlen"),
        case.pick("dense", "dense", "lengths", "varlen", "paged"),
    )

    def lengths(longest, vary):
        return [case.pick(0, longest, *[case.size(longest)] * 3) if vary else longest for _ in range(batch)]

    q_lengths, kv_lengths = lengths(queries, q_layout != "dense"), lengths(keys, kv_layout != "dense")
    shape = (batch, heads, queries, keys)
    options = _score_options(case, shape, kv_heads, q_dtype, kv_dtype)
    table, page = None, case.pick(1, 5, 8, 16, 16, 64, 256)
    if kv_layout == "paged":
        pages = -(-keys // page)
        order = case.any_order(batch * pages)
        table = [order[i * pages :][:pages] for i in range(batch)]
        # Entries past a sequence's end are never followed.
        entries = [
            [index if i * page < length else case.pick(-1, 1 << 30) for i, index in enumerate(row)]
            for row, length in zip(table, kv_lengths, strict=True)
        ]
        options["block_table"] = _ints(case, entries, gaps=[0])
    if kv_layout in ("lengths", "paged"):
        options["kv_lengths"] = _ints(case, kv_lengths)
    for name, layout, own in (("q_starts", q_layout, q_lengths), ("kv_starts", kv_layout, kv_lengths)):
        if layout == "varlen":
            options[name] = _ints(case, [0, *itertools.accumulate(own)])
    # A mask must reach the maxima, which default to all that the tensors hold.
    has_mask = options["mask"] is not None or options["tree_mask"] is not None
    for name, layout, most in (("max_queries", q_layout, queries), ("max_keys", kv_layout, keys)):
        if layout != "dense" and (has_mask or case.chance(0.5)):
            options[name] = most
    source, expression = case.pick(*EXPRESSIONS) if case.chance(0.15) else (None, None)
    if source:
        options.update(
            expression=kernjit.Expression(**source, arguments=["n"]), expression_arguments={"n": 20}
        )
    expressions = [expression] * batch
    if not source and case.chance(0.15):
        own_options, expressions = _documents(case, q_lengths, kv_lengths, q_layout, kv_layout)
        options.update(own_options)

    q, q_parts = _sequences(case, q_layout, q_lengths, queries, heads, width, q_dtype)
    k, k_parts = _sequences(case, kv_layout, kv_lengths, keys, kv_heads, width, kv_dtype, table, page)
    v, v_parts = _sequences(case, kv_layout, kv_lengths, keys, kv_heads, v_width, kv_dtype, table, page)
    operands = [_fill(case, parts, mma_dtype) for parts in (q_parts, k_parts, v_parts)]
    lse = case.maybe(0.5, lambda: case.anyhow(case.normal(q.shape[:-1]), torch.float32))
    out = case.call(
        kernjit.attention,
        q,
        k,
        v,
        out=case.maybe(
            0.8 if q_dtype == dtype else 1, lambda: case.empty_rows((*q.shape[:-1], v_width), dtype)
        ),
        lse=lse,
        round_to_16_bits=rounded,
        batch_invariant=case.chance(0.1),
        dependent_launch=case.chance(0.2),
        outputs=["out", "lse"],
        **options,
    )

    def part_of(tensor, i):
        if tensor is None or q_layout == "dense":
            return None if tensor is None else tensor[i]
        return tensor[sum(q_lengths[:i]) :][: q_lengths[i]].transpose(0, 1)

    error = max(torch.finfo(mma_dtype).eps * (2 if options["soft_cap"] else 1), 5e-5)
    if q_dtype in FP8 and case.device != "cpu":
        error = 0.07  # Hopper rounds P to e4m3
    for i, own in enumerate(zip(*operands, strict=True)):
        wanted, wanted_lse, size = _reference(*own, i, shape, expressions[i], options)
        case.check(f"out of sequence {i}", part_of(out, i), wanted, error * (size + 0.01))
        case.check(f"lse of sequence {i}", part_of(lse, i), wanted_lse, 2 * error)
