"""The training loop: bounded by steps and by the clock, and resumable."""

import logging
import math
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field
from functools import partial

import keras
import numpy as np
import tensorflow as tf
from tqdm import tqdm

from ripeline.core.errors import JobError
from ripeline.train.backbones.layers import Tensor
from ripeline.train.job import Job
from ripeline.train.learning.rates import rate_factor

log = logging.getLogger(__name__)

_CHECKPOINT_EVERY_S = 30

# (outputs, *targets) -> a scalar
Loss = Callable[..., Tensor]
# A random generator -> (uint8 images, *targets)
Batches = Callable[[np.random.Generator], Sequence[np.ndarray]]


@dataclass(frozen=True)
class Schedule:
    steps: int
    peak_rate: float
    validations: int  # how many times the validation loss is computed
    patience: int | None = None  # stop after so many validations with no gain, and keep the best
    reserve_s: float = 0  # of the job's time, for what comes after


@dataclass
class History:
    steps: int = 0
    progress: float = 0  # 0 to 1, by steps or by the clock, whichever is further on
    # One row for each validation: step, training loss, validation loss.
    curve: list[list[float]] = field(default_factory=list)

    @property
    def best_row(self) -> int:
        return int(np.argmin([row[2] for row in self.curve]))


class Trainer:
    """`name` names the checkpoint, since a job may have several."""

    def __init__(
        self,
        job: Job,
        model: keras.Model,
        optimizer: keras.Optimizer,
        loss: Loss,
        seed: int,
        name: str = "training",
    ) -> None:
        self._job = job
        self._name = name
        self._model = model
        self._optimizer = optimizer
        self._loss = loss
        self._seed = seed
        optimizer.build(model.trainable_variables)
        self._variables = [*model.variables, *optimizer.variables]
        self._history = History()
        self._best: list[np.ndarray] = []

    def run(self, batches: Batches, validate: Callable[[], float], schedule: Schedule) -> History:
        self._restore()
        try:
            self._train(batches, validate, schedule)
        except KeyboardInterrupt:
            self._save()
            raise
        self._save()
        if self._best:
            self._model.set_weights(self._best)
        return self._history

    def _train(self, batches: Batches, validate: Callable[[], float], schedule: Schedule) -> None:
        history, losses = self._history, []
        step = tf.function(self._step)
        save_at_s = time.monotonic() + _CHECKPOINT_EVERY_S
        with tqdm(desc="Training", total=100, unit="%", disable=None, leave=False) as bar:
            for count, batch in enumerate(self._prefetched(batches)):
                if history.progress >= 1:
                    return
                start_s = time.monotonic()
                factor = rate_factor(history.progress, 1 / schedule.steps)
                self._optimizer.learning_rate = schedule.peak_rate * factor
                losses.append(float(step(*batch)))
                if not math.isfinite(losses[-1]):
                    raise JobError("Training diverged. Lower the learning rate.")
                validations_before = int(history.progress * schedule.validations)
                # The first step includes building the graph, so its time is not typical.
                self._advance(schedule, time.monotonic() - start_s if count else 0)
                if int(history.progress * schedule.validations) > validations_before:
                    self._record_validation(float(np.mean(losses)), validate(), schedule)
                    losses.clear()
                if (now_s := time.monotonic()) > save_at_s:
                    self._save()
                    # A large network takes long to write, so it is written less often.
                    save_at_s = now_s + max(_CHECKPOINT_EVERY_S, 20 * (time.monotonic() - now_s))
                bar.update(int(100 * history.progress) - bar.n)

    def _step(self, images: Tensor, *targets: Tensor) -> Tensor:
        with tf.GradientTape() as tape:
            loss = self._loss(_forward(self._model, images, training=True), *targets)
        variables = self._model.trainable_variables
        self._optimizer.apply(tape.gradient(loss, variables), variables)
        return loss

    def _prefetched(self, batches: Batches) -> Iterator[Sequence[np.ndarray]]:
        """Seeded by the step's number, so that a resumed job sees what it would have seen."""
        number = self._history.steps
        with ThreadPoolExecutor(1) as loader:
            pending = loader.submit(batches, np.random.default_rng([self._seed, number]))
            while True:
                batch, number = pending.result(), number + 1
                pending = loader.submit(batches, np.random.default_rng([self._seed, number]))
                yield batch

    def _advance(self, schedule: Schedule, step_s: float) -> None:
        history = self._history
        history.steps += 1
        left_s = max(self._job.left_s - schedule.reserve_s, 0)
        steps_left = max(schedule.steps - history.steps, 0)
        if step_s:
            steps_left = int(min(steps_left, left_s / step_s))
        history.progress += (1 - history.progress) / (steps_left + 1)
        if not steps_left:
            history.progress = 1

    def _record_validation(
        self, training_loss: float, validation_loss: float, schedule: Schedule
    ) -> None:
        history = self._history
        history.curve.append([history.steps, training_loss, validation_loss])
        log.info("Step %d: training loss %.3f, validation loss %.3f", *history.curve[-1])
        if schedule.patience is None:
            return
        since_best = len(history.curve) - 1 - history.best_row
        if since_best == 0:
            self._best = self._model.get_weights()
        elif since_best >= schedule.patience:
            history.progress = 1

    def _save(self) -> None:
        arrays = {f"now{index}": value.numpy() for index, value in enumerate(self._variables)}
        arrays |= {f"best{index}": value for index, value in enumerate(self._best)}
        self._job.save(self._name, asdict(self._history), arrays)

    def _restore(self) -> None:
        state, arrays = self._job.load(self._name)
        if state is None:
            return
        self._history = History(**state)
        for index, variable in enumerate(self._variables):
            variable.assign(arrays.pop(f"now{index}"))
        self._best = [arrays[f"best{index}"] for index in range(len(arrays))]
        log.info("Resuming from step %d", self._history.steps)


def predictor(model: keras.Model) -> Callable[[np.ndarray], Tensor]:
    """`model` as a compiled function of a batch of uint8 images."""
    return tf.function(
        lambda images: _forward(model, images, training=False),
        input_signature=[tf.TensorSpec(model.input_shape, tf.uint8)],
    )


def _forward(model: keras.Model, images: Tensor, training: bool) -> Tensor:
    """Run with TensorFlow's fused batch norm in place of Keras's many small ops.

    That takes a third off the CPU time of a detector's training step.
    """
    norms = [layer for layer in model.layers if isinstance(layer, keras.layers.BatchNormalization)]
    for layer in norms:
        layer.call = partial(_fused_batch_norm, layer)
    try:
        return model(tf.cast(images, tf.float32) / 255, training=training)
    finally:
        for layer in norms:
            del layer.call


def _fused_batch_norm(
    layer: keras.Layer, x: Tensor, training: bool = False, mask: None = None
) -> Tensor:
    learning = bool(training and layer.trainable)
    y, mean, variance = tf.compat.v1.nn.fused_batch_norm(
        x,
        *(variable.value for variable in layer.weights),
        epsilon=layer.epsilon,
        is_training=learning,
        exponential_avg_factor=1 - layer.momentum,
    )
    if learning:
        layer.moving_mean.assign(mean)
        layer.moving_variance.assign(variance)
    return y
