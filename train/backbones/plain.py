"""Stacks of convolution and pooling: VGG-16 (Simonyan and Zisserman 2015) and a shallow CNN."""

import keras

from ripeline.train.backbones.layers import Stages, Tensor, conv_norm


def vgg16(pixels: Tensor) -> Stages:
    x, maps = pixels, []
    index = 0  # the weight file numbers convolutions, activations and pools in one sequence
    for filters, depth in [(64, 2), (128, 2), (256, 3), (512, 3), (512, 3)]:
        for _ in range(depth):
            name = f"features.{index}"
            x = keras.layers.Conv2D(filters, 3, padding="same", name=name)(x)
            x = keras.layers.Activation("relu")(x)
            index += 2
        x = keras.layers.MaxPooling2D()(x)
        index += 1
        maps.append(x)
    return Stages(*maps[2:])


def shallow_cnn(pixels: Tensor) -> Stages:
    x, maps = pixels, []
    for index, filters in enumerate([16, 32, 64, 128]):
        x = conv_norm(x, (f"conv{index}", f"bn{index}"), filters, 3, 1 if index else 2)
        x = keras.layers.MaxPooling2D()(x)
        maps.append(x)
    return Stages(*maps[1:])
