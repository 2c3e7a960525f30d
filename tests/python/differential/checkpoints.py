"""4-bit weights, packed as their checkpoints have them."""

import torch

from differential.case import FLOATS

AWQ_ORDER = [0, 2, 4, 6, 1, 3, 5, 7]
E2M1 = [0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6]


def _packed(codes, order=range(8)):
    """Each 8 along the last axis into an int32, the first of `order` lowest."""
    eights = codes.unflatten(-1, (-1, 8)).long()
    return sum((eights[..., column] & 15) << 4 * place for place, column in enumerate(order)).int()


def pack_int4(layout, codes, scales, zeros):
    """From codes of [rows, features], and scales and zeros of [rows, groups]: prepare_linear's arguments."""
    order = AWQ_ORDER if layout == "awq" else range(8)
    return {
        "layout": layout,
        "codes": (_packed(codes.T, order) if layout == "awq" else _packed(codes).T).contiguous(),
        "scales": scales.T.contiguous(),
        "zeros": None if zeros is None else _packed(zeros.T - int(layout == "gptq"), order).contiguous(),
    }


def random_checkpoint(case, rows, least_features):
    """prepare_linear's arguments, and the weights that they stand for."""
    layout = case.pick("gptq", "gptq_v2", "awq", "mxfp4")
    group = 32 if layout == "mxfp4" else case.pick(32, 64, 128, 256, -(-least_features // 8) * 8)
    groups = -(-least_features // group)
    codes = (case.normal((rows, groups * group), 1000).long()) % 16
    size = (case.normal((rows, groups)).abs() / 4 + 0.5) / 4 / (groups * group) ** 0.5
    if layout == "mxfp4":
        exponents = size.log2().round()
        values = torch.tensor(E2M1, device=codes.device).double()[codes] * (2**exponents).repeat_interleave(
            group, 1
        )
        blocks = (codes[:, ::2] | codes[:, 1::2] << 4).to(torch.uint8)
        blocks = case.pick(blocks, blocks.view(rows, groups, 16))
        return {"layout": layout, "codes": blocks, "scales": (exponents + 127).to(torch.uint8)}, values
    scales = size.to(case.pick(*FLOATS))
    zeros = case.maybe(0.8, lambda: case.normal((rows, groups), 1000).long() % 16)
    centred = codes - (8 if zeros is None else zeros.repeat_interleave(group, 1))
    return pack_int4(layout, codes, scales, zeros), centred * scales.double().repeat_interleave(group, 1)
