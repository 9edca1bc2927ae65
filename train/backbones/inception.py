"""InceptionV3 (Szegedy et al. 2016), without its auxiliary classifier."""

import keras

from ripeline.train.backbones.layers import Stages, Tensor, conv_norm

Kernel = int | tuple[int, int]
_WIDE, _TALL = (1, 7), (7, 1)


def inception_v3(pixels: Tensor) -> Stages:
    x = _conv(pixels, "Conv2d_1a_3x3", 32, 3, 2, "valid")
    x = _conv(x, "Conv2d_2a_3x3", 32, 3, padding="valid")
    x = keras.layers.MaxPooling2D(3, 2)(_conv(x, "Conv2d_2b_3x3", 64, 3))
    x = _conv(x, "Conv2d_3b_1x1", 80)
    x = keras.layers.MaxPooling2D(3, 2)(_conv(x, "Conv2d_4a_3x3", 192, 3, padding="valid"))
    for name, pooled in [("Mixed_5b", 32), ("Mixed_5c", 64), ("Mixed_5d", 64)]:
        x = _fine_block(x, name, pooled)
    stride_8 = x
    x = _first_reduction(x, "Mixed_6a")
    for name, width in [("Mixed_6b", 128), ("Mixed_6c", 160), ("Mixed_6d", 160), ("Mixed_6e", 192)]:
        x = _middle_block(x, name, width)
    stride_16 = x
    x = _second_reduction(x, "Mixed_7a")
    return Stages(stride_8, stride_16, _coarse_block(_coarse_block(x, "Mixed_7b"), "Mixed_7c"))


def _conv(
    x: Tensor, name: str, filters: int, kernel: Kernel = 1, stride: int = 1, padding: str = "same"
) -> Tensor:
    names = (f"{name}.conv", f"{name}.bn")
    return conv_norm(x, names, filters, kernel, stride, padding=padding, epsilon=1e-3)


def _chain(x: Tensor, name: str, *steps: tuple[int, Kernel]) -> Tensor:
    for index, (filters, kernel) in enumerate(steps, start=1):
        x = _conv(x, f"{name}_{index}", filters, kernel)
    return x


def _pooled(x: Tensor, name: str, filters: int) -> Tensor:
    # The weights were trained with the zero padding counted in the mean; Keras leaves it out.
    x = keras.layers.AveragePooling2D(3, 1)(keras.layers.ZeroPadding2D()(x))
    return _conv(x, f"{name}.branch_pool", filters)


def _join(*branches: Tensor) -> Tensor:
    return keras.layers.Concatenate()(list(branches))


def _fine_block(x: Tensor, name: str, pooled: int) -> Tensor:
    return _join(
        _conv(x, f"{name}.branch1x1", 64),
        _chain(x, f"{name}.branch5x5", (48, 1), (64, 5)),
        _chain(x, f"{name}.branch3x3dbl", (64, 1), (96, 3), (96, 3)),
        _pooled(x, name, pooled),
    )


def _first_reduction(x: Tensor, name: str) -> Tensor:
    double = _chain(x, f"{name}.branch3x3dbl", (64, 1), (96, 3))
    return _join(
        _conv(x, f"{name}.branch3x3", 384, 3, 2, "valid"),
        _conv(double, f"{name}.branch3x3dbl_3", 96, 3, 2, "valid"),
        keras.layers.MaxPooling2D(3, 2)(x),
    )


def _middle_block(x: Tensor, name: str, width: int) -> Tensor:
    double = [(width, _TALL), (width, _WIDE), (width, _TALL), (192, _WIDE)]
    return _join(
        _conv(x, f"{name}.branch1x1", 192),
        _chain(x, f"{name}.branch7x7", (width, 1), (width, _WIDE), (192, _TALL)),
        _chain(x, f"{name}.branch7x7dbl", (width, 1), *double),
        _pooled(x, name, 192),
    )


def _second_reduction(x: Tensor, name: str) -> Tensor:
    short = _conv(x, f"{name}.branch3x3_1", 192)
    long = _chain(x, f"{name}.branch7x7x3", (192, 1), (192, _WIDE), (192, _TALL))
    return _join(
        _conv(short, f"{name}.branch3x3_2", 320, 3, 2, "valid"),
        _conv(long, f"{name}.branch7x7x3_4", 192, 3, 2, "valid"),
        keras.layers.MaxPooling2D(3, 2)(x),
    )


def _coarse_block(x: Tensor, name: str) -> Tensor:
    single = _conv(x, f"{name}.branch3x3_1", 384)
    double = _chain(x, f"{name}.branch3x3dbl", (448, 1), (384, 3))
    return _join(
        _conv(x, f"{name}.branch1x1", 320),
        _conv(single, f"{name}.branch3x3_2a", 384, (1, 3)),
        _conv(single, f"{name}.branch3x3_2b", 384, (3, 1)),
        _conv(double, f"{name}.branch3x3dbl_3a", 384, (1, 3)),
        _conv(double, f"{name}.branch3x3dbl_3b", 384, (3, 1)),
        _pooled(x, name, 192),
    )
