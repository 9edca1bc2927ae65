"""Compiled training steps for Keras on JAX. One compilation serves many runs of a network."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import keras

from ripeline.train.learning import rates

STEPS_PER_CALL = 8  # a step on a GPU is shorter than Python's time to start it
rate_factor = partial(rates.rate_factor, step_share=0.002, warm_up_share=0.03)


class State(NamedTuple):
    trainable: list[jax.Array]
    frozen: list[jax.Array]
    optimizer: list[jax.Array]
    key: jax.Array


class Steps:
    """`batch(key, inputs)` gives (images in 0..1, targets) for `loss(outputs, targets, inputs)`."""

    def __init__(
        self, model: keras.Model, optimizer: keras.Optimizer, batch: Callable, loss: Callable
    ) -> None:
        optimizer.build(model.trainable_variables)
        self._model, self._optimizer, self._batch, self._loss = model, optimizer, batch, loss
        self._rate_index = [one.name for one in optimizer.variables].index("learning_rate")
        self.advance = jax.jit(self._advance, donate_argnums=0)

    def start(self) -> State:
        model = self._model
        groups = model.trainable_variables, model.non_trainable_variables, self._optimizer.variables
        copies = [[jnp.array(one.value) for one in group] for group in groups]
        return State(*copies, jax.random.key(0))

    def assign(self, state: State) -> None:
        variables = self._model.trainable_variables + self._model.non_trainable_variables
        for variable, value in zip(variables, state.trainable + state.frozen, strict=True):
            variable.assign(value)

    def _advance(self, state: State, rate: float, inputs: Any) -> tuple[State, jax.Array]:
        def step(state: State, _: None) -> tuple[State, jax.Array]:
            key, batch_key = jax.random.split(state.key)
            images, targets = self._batch(batch_key, inputs)

            def loss(trainable: list[jax.Array]) -> tuple[jax.Array, list[jax.Array]]:
                call = self._model.stateless_call
                outputs, frozen = call(trainable, state.frozen, images, training=True)
                return self._loss(outputs, targets, inputs), frozen

            (value, frozen), gradients = jax.value_and_grad(loss, has_aux=True)(state.trainable)
            variables = list(state.optimizer)
            variables[self._rate_index] = jnp.float32(rate)
            apply = self._optimizer.stateless_apply
            trainable, variables = apply(variables, gradients, state.trainable)
            return State(trainable, frozen, variables, key), value

        state, losses = jax.lax.scan(step, state, length=STEPS_PER_CALL)
        return state, losses.mean()
