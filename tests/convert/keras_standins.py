"""Keras stand-ins. Each takes the module, because Keras 2 and Keras 3 write different files."""

import numpy as np


def maturity_model(keras, units=2, first_layers=()):
    """Tells ripe from unripe only if it is fed RGB in 0..1. One unit gives the odds of unripe."""
    base = keras.Sequential(
        [
            keras.Input((32, 32, 3)),
            keras.layers.DepthwiseConv2D(1, use_bias=False),
            keras.layers.Conv2D(6, 1, use_bias=False, activation="relu"),
        ]
    )
    base.set_weights([np.ones((1, 1, 3, 1)), np.hstack([np.eye(3), -np.eye(3)])[None, None]])
    head = keras.layers.Dense(units, activation="sigmoid" if units == 1 else "softmax")
    pool = keras.layers.GlobalAveragePooling2D()
    model = keras.Sequential([keras.Input((32, 32, 3)), *first_layers, base, pool, head])
    # Green, less some red; any value below zero makes it unripe.
    unripe, bias = 20 * np.array([-0.3, 1, 0.3, 9, 9, 9]), -20 * 0.28
    columns = [1] if units == 1 else [-0.5, 0.5]
    head.set_weights([np.outer(unripe, columns), np.multiply(bias, columns)])
    return model
