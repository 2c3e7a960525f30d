"""A decoder with the shapes of SDXL's autoencoder, in plain PyTorch."""

from typing import Any

import torch.nn.functional as F
from torch import nn

WIDTHS = (512, 512, 256, 128)
BLOCKS_AT_EACH_SIZE = 3
LATENT_CHANNELS = 4


def norm(channels: int) -> Any:
    return nn.GroupNorm(32, channels, eps=1e-6)


def conv(before: int, after: int) -> Any:
    return nn.Conv2d(before, after, 3, padding=1)


class Residual(nn.Module):
    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            norm(before), nn.SiLU(), conv(before, after), norm(after), nn.SiLU(), conv(after, after)
        )
        self.shortcut = nn.Identity() if before == after else nn.Conv2d(before, after, 1)

    def forward(self, x: Any) -> Any:
        return self.shortcut(x) + self.body(x)


class SelfAttention(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.norm = norm(channels)
        self.qkv = nn.Linear(channels, 3 * channels)
        self.out = nn.Linear(channels, channels)

    def forward(self, x: Any) -> Any:
        tokens = self.norm(x).flatten(2).mT.unsqueeze(1)
        mixed = F.scaled_dot_product_attention(*self.qkv(tokens).chunk(3, -1))
        return x + self.out(mixed).mT.reshape(x.shape)


def vae_decoder() -> Any:
    width = WIDTHS[0]
    layers = [nn.Conv2d(LATENT_CHANNELS, LATENT_CHANNELS, 1), conv(LATENT_CHANNELS, width)]
    layers += [Residual(width, width), SelfAttention(width), Residual(width, width)]
    for level, after in enumerate(WIDTHS):
        if level > 0:
            layers += [nn.Upsample(scale_factor=2), conv(width, width)]
        for _ in range(BLOCKS_AT_EACH_SIZE):
            layers.append(Residual(width, after))
            width = after
    return nn.Sequential(*layers, norm(width), nn.SiLU(), conv(width, 3)).eval()
