"""ResNet-18 and ResNet-50 (He et al. 2016)."""

from collections.abc import Callable

import keras

from ripeline.train.backbones.layers import Stages, Tensor, conv_norm

Branch = Callable[[Tensor, str, int, int], Tensor]


def resnet18(pixels: Tensor) -> Stages:
    return _resnet(pixels, _basic, depths=(2, 2, 2, 2))


def resnet50(pixels: Tensor) -> Stages:
    return _resnet(pixels, _bottleneck, depths=(3, 4, 6, 3))


def _resnet(pixels: Tensor, branch: Branch, depths: tuple[int, ...]) -> Stages:
    x = conv_norm(pixels, ("conv1", "bn1"), 64, 7, 2)
    x = keras.layers.MaxPooling2D(3, 2, padding="same")(x)
    maps = []
    for stage, depth in enumerate(depths):
        for block in range(depth):
            name = f"layer{stage + 1}.{block}"
            stride = 2 if stage and not block else 1
            y = branch(x, name, 64 << stage, stride)
            if y.shape[-1] != x.shape[-1]:
                names = (f"{name}.downsample.0", f"{name}.downsample.1")
                x = conv_norm(x, names, y.shape[-1], 1, stride, activation=None)
            x = keras.layers.Activation("relu")(keras.layers.Add()([x, y]))
        maps.append(x)
    return Stages(*maps[1:])


def _basic(x: Tensor, name: str, width: int, stride: int) -> Tensor:
    x = conv_norm(x, (f"{name}.conv1", f"{name}.bn1"), width, 3, stride)
    return conv_norm(x, (f"{name}.conv2", f"{name}.bn2"), width, 3, activation=None)


def _bottleneck(x: Tensor, name: str, width: int, stride: int) -> Tensor:
    x = conv_norm(x, (f"{name}.conv1", f"{name}.bn1"), width)
    x = conv_norm(x, (f"{name}.conv2", f"{name}.bn2"), width, 3, stride)
    return conv_norm(x, (f"{name}.conv3", f"{name}.bn3"), 4 * width, activation=None)
