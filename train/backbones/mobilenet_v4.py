"""MobileNetV4-Conv-Small (Qin et al. 2024): only convolutions, additions and ReLU."""

import keras

from ripeline.train.backbones.layers import Stages, Tensor, conv_norm

# For each block: first depthwise kernel, middle depthwise kernel (0 for none), expansion.
_STRIDE_16_BLOCKS = [(5, 5, 3), (0, 3, 2), (0, 3, 2), (0, 3, 2), (0, 3, 2), (3, 0, 4)]
_STRIDE_32_BLOCKS = [(3, 3, 6), (5, 5, 4), (0, 5, 4), (0, 5, 3), (0, 3, 4), (0, 3, 4)]


def mobilenet_v4(pixels: Tensor) -> Stages:
    x = conv_norm(pixels, ("conv_stem", "bn1"), 32, 3, 2)
    x = _plain(x, "blocks.0.0", 32, 3, 2)
    x = _plain(x, "blocks.0.1", 32)
    x = _plain(x, "blocks.1.0", 96, 3, 2)
    stride_8 = _plain(x, "blocks.1.1", 64)
    stride_16 = _stage(stride_8, "blocks.2", 96, _STRIDE_16_BLOCKS)
    x = _stage(stride_16, "blocks.3", 128, _STRIDE_32_BLOCKS)
    return Stages(stride_8, stride_16, _plain(x, "blocks.4.0", 960))


def _plain(x: Tensor, name: str, filters: int, kernel: int = 1, stride: int = 1) -> Tensor:
    return conv_norm(x, (f"{name}.conv", f"{name}.bn1"), filters, kernel, stride)


def _stage(x: Tensor, name: str, filters: int, blocks: list[tuple[int, int, int]]) -> Tensor:
    for index, (first_kernel, middle_kernel, expansion) in enumerate(blocks):

        def names(part: str, index: int = index) -> tuple[str, str]:
            return f"{name}.{index}.{part}.conv", f"{name}.{index}.{part}.bn"

        y = x
        if first_kernel:
            y = conv_norm(y, names("dw_start"), None, first_kernel, activation=None)
        y = conv_norm(y, names("pw_exp"), x.shape[-1] * expansion)
        if middle_kernel:
            y = conv_norm(y, names("dw_mid"), None, middle_kernel, 1 if index else 2)
        y = conv_norm(y, names("pw_proj"), filters, activation=None)
        x = keras.layers.Add()([x, y]) if index else y
    return x
