"""EfficientNet-B0 (Tan and Le 2019) and MobileNetV3-Small (Howard et al. 2019).

Both are made of inverted residual blocks with squeeze-and-excitation.
"""

from typing import NamedTuple

import keras

from ripeline.train.backbones.layers import Stages, Tensor, conv_norm


class _Block(NamedTuple):
    kernel: int
    stride: int
    expanded: int
    squeezed: int  # 0 for no squeeze-and-excitation
    filters: int
    activation: str


_MOBILENET_V3_STAGES = [
    [_Block(3, 2, 16, 8, 16, "relu")],
    [_Block(3, 2, 72, 0, 24, "relu"), _Block(3, 1, 88, 0, 24, "relu")],
    [_Block(5, 2, 96, 24, 40, "hard_silu"), *[_Block(5, 1, 240, 64, 40, "hard_silu")] * 2],
    [_Block(5, 1, 120, 32, 48, "hard_silu"), _Block(5, 1, 144, 40, 48, "hard_silu")],
    [_Block(5, 2, 288, 72, 96, "hard_silu"), *[_Block(5, 1, 576, 144, 96, "hard_silu")] * 2],
]
# For each stage: kernel, stride, expansion, filters, blocks.
_EFFICIENTNET_STAGES = [
    (3, 1, 1, 16, 1),
    (3, 2, 6, 24, 2),
    (5, 2, 6, 40, 2),
    (3, 2, 6, 80, 3),
    (5, 1, 6, 112, 3),
    (5, 2, 6, 192, 4),
    (3, 1, 6, 320, 1),
]


def mobilenet_v3(pixels: Tensor) -> Stages:
    x = conv_norm(pixels, ("conv_stem", "bn1"), 16, 3, 2, "hard_silu")
    maps = []
    for stage, blocks in enumerate(_MOBILENET_V3_STAGES):
        for index, block in enumerate(blocks):
            x = _block(x, f"blocks.{stage}.{index}", block, "relu", "hard_sigmoid")
        maps.append(x)
    x = conv_norm(x, ("blocks.5.0.conv", "blocks.5.0.bn1"), 576, activation="hard_silu")
    return Stages(maps[1], maps[3], x)


def efficientnet_b0(pixels: Tensor) -> Stages:
    x = conv_norm(pixels, ("conv_stem", "bn1"), 32, 3, 2, "silu")
    maps = []
    for stage, (kernel, stride, expansion, filters, depth) in enumerate(_EFFICIENTNET_STAGES):
        for index in range(depth):
            width = x.shape[-1]
            block = _Block(
                kernel, 1 if index else stride, width * expansion, width // 4, filters, "silu"
            )
            x = _block(x, f"blocks.{stage}.{index}", block, "silu", "sigmoid")
        maps.append(x)
    return Stages(maps[2], maps[4], conv_norm(x, ("conv_head", "bn2"), 1280, activation="silu"))


def _block(x: Tensor, name: str, block: _Block, squeeze_activation: str, gate: str) -> Tensor:
    expands = block.expanded != x.shape[-1]
    parts = ["conv_pw", "conv_dw", "conv_pwl"] if expands else ["conv_dw", "conv_pw"]
    names = [(f"{name}.{part}", f"{name}.bn{index + 1}") for index, part in enumerate(parts)]

    y = conv_norm(x, names[0], block.expanded, activation=block.activation) if expands else x
    y = conv_norm(y, names[-2], None, block.kernel, block.stride, block.activation)
    if block.squeezed:
        share = keras.layers.GlobalAveragePooling2D(keepdims=True)(y)
        share = keras.layers.Conv2D(
            block.squeezed, 1, activation=squeeze_activation, name=f"{name}.se.conv_reduce"
        )(share)
        share = keras.layers.Conv2D(
            block.expanded, 1, activation=gate, name=f"{name}.se.conv_expand"
        )(share)
        y = keras.layers.Multiply()([y, share])
    y = conv_norm(y, names[-1], block.filters, activation=None)
    return keras.layers.Add()([x, y]) if block.stride == 1 and block.filters == x.shape[-1] else y
