"""The layers of image and video models that the convolution's benchmarks time."""

import random
from dataclasses import dataclass


@dataclass(frozen=True)
class Layer:
    batch: int
    ins: int
    outs: int
    sides: tuple[int, ...]  # of the input
    kernel: int = 3
    stride: int = 1
    groups: int = 1

    @property
    def padding(self) -> int:
        """Patches do not overlap, and have none."""
        return 0 if self.kernel == self.stride else self.kernel // 2

    def __str__(self) -> str:
        sides = "x".join(map(str, self.sides))
        return f"{self.batch}, {self.ins}, {self.outs}, {sides}, {self.kernel}, {self.stride}"


def square(batch: int, ins: int, outs: int, side: int, kernel: int = 3, stride: int = 1) -> Layer:
    return Layer(batch, ins, outs, (side, side), kernel, stride)


TABLE = [
    square(32, 3, 64, 224, 7, 2),
    square(32, 256, 64, 56, 1),
    square(32, 512, 2048, 7, 1),
    square(32, 512, 512, 7),
    square(2, 640, 320, 128, 1),
    square(2, 4, 320, 128),
    square(32, 3, 768, 224, 16, 16),
]
DEPTHWISE = [
    Layer(32, channels, channels, (side, side), kernel, groups=channels)
    for kernel in (3, 7)
    for channels, side in ((96, 56), (192, 28), (384, 14), (768, 7))
]
# A 480p video VAE decodes four frames at a time.
VIDEO = [
    Layer(1, channels, channels, (4, 480 // shrink, 832 // shrink))
    for channels, shrink in ((96, 1), (192, 2), (384, 4))
]
UPSAMPLED = [
    square(2, 1280, 1280, 32),
    square(2, 640, 640, 64),
    square(1, 512, 512, 256),
    square(1, 256, 256, 512),
]
BEFORE_NORM = [
    square(2, 320, 320, 128),
    square(1, 512, 512, 128),
    square(1, 256, 256, 512),
    square(1, 128, 128, 1024),
]
# Each kind of kernel, and the largest tiles, which take longest to compile.
ONE_OF_EACH = [*TABLE, DEPTHWISE[-1], VIDEO[-1], *BEFORE_NORM[:2], square(2, 320, 320, 128, 5)]


def _resnet(dice: random.Random) -> Layer:
    stage, batch = dice.randrange(4), dice.choice([8, 16, 32, 64])
    width, side = 64 << stage, dice.choice([56, 64, 80]) >> stage
    return dice.choice(
        [
            square(batch, 4 * width, width, side, 1),
            square(batch, width, 4 * width, side, 1),
            square(batch, width, width, side),
            square(batch, width, width, 2 * side, 3, 2),
            square(batch, 2 * width, 4 * width, 2 * side, 1, 2),
        ]
    )


def _convnext(dice: random.Random) -> Layer:
    stage, batch, first = dice.randrange(3), dice.choice([8, 16, 32, 64]), dice.choice([96, 128, 192])
    width, side = first << stage, 56 >> stage
    return dice.choice(
        [
            square(batch, 3, first, 224, 4, 4),
            square(batch, width, 2 * width, side, 2, 2),
            square(batch, width, 4 * width, side, 1),
            Layer(batch, width, width, (side, side), 7, groups=width),
        ]
    )


def _unet(dice: random.Random) -> Layer:
    stage, batch = dice.randrange(3), dice.choice([1, 2, 4])
    width, side = 320 << stage, dice.choice([64, 96, 128]) >> stage
    kernel, stride = dice.choice([(3, 1), (3, 1), (1, 1), (3, 2)])
    return square(batch, width * dice.choice([2, 3, 4]) // 2, width, side, kernel, stride)


def _vae(dice: random.Random) -> Layer:
    stage = dice.randrange(3)
    width, side = 128 << stage, dice.choice([384, 512, 768]) >> stage
    return square(1, min(width * dice.choice([1, 2]), 512), width, side, dice.choice([3, 3, 1]))


def random_layer(dice: random.Random) -> Layer:
    return dice.choice([_resnet, _convnext, _unet, _vae])(dice)


def random_norm_shape(dice: random.Random) -> tuple[int, int, int, int]:
    """Of a GroupNorm in a UNet or a VAE."""
    layer = dice.choice([_unet, _vae])(dice)
    return layer.batch, layer.ins, layer.sides[0], layer.sides[1]


def seeded_layers(count: int, seed: int = 0) -> list[Layer]:
    dice = random.Random(seed)
    return [random_layer(dice) for _ in range(count)]
