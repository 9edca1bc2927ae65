"""The block that every backbone is made of. Layers carry timm's names, so weights load by name."""

from typing import Any, NamedTuple

import keras

Tensor = Any


class Stages(NamedTuple):
    """A backbone's last feature map at each of three resolutions."""

    stride_8: Tensor
    stride_16: Tensor
    stride_32: Tensor


def conv_norm(
    x: Tensor,
    names: tuple[str, str],
    filters: int | None,
    kernel: int | tuple[int, int] = 1,
    stride: int = 1,
    activation: str | None = "relu",
    padding: str = "same",
    epsilon: float = 1e-5,
) -> Tensor:
    """Convolution, batch norm and activation. No `filters` makes the convolution depthwise."""
    conv_name, norm_name = names
    shared = {"strides": stride, "padding": padding, "use_bias": False, "name": conv_name}
    if filters is None:
        x = keras.layers.DepthwiseConv2D(kernel, **shared)(x)
    else:
        x = keras.layers.Conv2D(filters, kernel, **shared)(x)
    x = keras.layers.BatchNormalization(momentum=0.9, epsilon=epsilon, name=norm_name)(x)
    return keras.layers.Activation(activation)(x) if activation else x
