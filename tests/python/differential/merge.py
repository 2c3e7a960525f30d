"""merge_attention: pairs and stacks, with empty parts."""

import torch

import kernjit
from differential.case import FLOATS


def _part(case, rows, head_dim, dtype):
    lse = case.normal(rows, case.pick(1, 30), case.pick(0, 500))
    empty = case.normal(rows) > case.pick(0, 1, 9)
    out = case.normal((*rows, head_dim)).masked_fill(empty[..., None], torch.nan)
    lse = lse.masked_fill(empty, case.pick(-torch.inf, -torch.inf, torch.inf))
    return case.rows(out, dtype), case.anyhow(lse, torch.float32)


def merge_attention(case):
    dtype = case.pick(*FLOATS)
    head_dim = case.pick(64, 128, 8 * case.size(72))
    rows = [case.size(most) for most in (case.limit(9, 300), case.limit(3, 16), 3)[: case.pick(1, 2, 3)]]
    out = case.maybe(0.8, lambda: case.empty_rows((*rows, head_dim), case.pick(dtype, *FLOATS)))
    lse = case.maybe(0.6, lambda: case.anyhow(case.normal(rows), torch.float32))
    if case.chance(0.4):
        inputs = _part(case, (case.size(case.limit(9, 20)), *rows), head_dim, dtype)
        outs, lses = (tensor.double() for tensor in inputs)
    else:
        parts = [_part(case, rows, head_dim, own) for own in (dtype, case.pick(dtype, *FLOATS))]
        inputs = (*parts[0], *parts[1])
        outs, lses = (torch.stack([part[i].double() for part in parts]) for i in range(2))
        if case.chance(0.4):
            out, lse = case.pick(*parts)

    out = case.call(
        kernjit.merge_attention,
        *inputs,
        out=out,
        lse=lse,
        dependent_launch=case.chance(0.2),
        outputs=["out", "lse"],
    )
    lses = lses.masked_fill(lses.isinf(), -torch.inf)
    terms = lses.softmax(0).nan_to_num()[..., None] * outs.nan_to_num()
    case.check("out", out, terms.sum(0), 4e-6 * (terms.abs().sum(0) + 0.01))
    case.check("lse", lse, lses.logsumexp(0), 2e-6)
