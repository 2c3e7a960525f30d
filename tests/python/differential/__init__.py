"""Random calls against PyTorch in fp64. An op joins with a generator: a function of a Case, listed here."""

from differential import attention, decoding, experts, images, linear, merge, rows

GENERATORS = {
    "rms_norm": rows.rms_norm,
    "layer_norm": rows.layer_norm,
    "rms_norm_backward": rows.rms_norm_backward,
    "layer_norm_backward": rows.layer_norm_backward,
    "softmax": rows.softmax,
    "log_softmax": rows.log_softmax,
    "group_norm": images.group_norm,
    "conv2d": images.conv2d,
    "prepare_conv2d": images.prepare_conv2d,
    "conv3d": images.conv3d,
    "prepare_conv3d": images.prepare_conv3d,
    "attention": attention.attention,
    "merge_attention": merge.merge_attention,
    "linear": linear.linear,
    "prepare_linear": linear.prepare_linear,
    "quantize": linear.quantize,
    "experts": experts.experts,
    "rope": decoding.rope,
    "sample": decoding.sample,
}
