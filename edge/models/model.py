"""A network with its card, run on all cores."""

import os
import queue
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import numpy as np

from ripeline.edge.errors import InputError
from ripeline.edge.models.card import Card
from ripeline.edge.models.pixels import Feeder, other_input
from ripeline.edge.models.runtimes import Runtime, open_runtime

Item = TypeVar("Item")
Result = TypeVar("Result")
Infer = Callable[[np.ndarray], list[np.ndarray]]


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Network:
    """The loaded copies of one file. `name` is for messages, and its suffix picks the runtime."""

    def __init__(self, name: str, content: bytes, threads: int | None = None) -> None:
        self.name = name
        self.content = content
        self.threads = threads or usable_cores()
        self.whole = self._open(self.threads)
        self._copies: queue.SimpleQueue[Runtime] = queue.SimpleQueue()
        self._pool = ThreadPoolExecutor(self.threads, "ripeline-model")

    def map(self, job: Callable[[Runtime, Item], Result], items: Sequence[Item]) -> list[Result]:
        """Small networks split badly across cores, so given enough work each core gets a copy."""
        if not 1 < self.threads <= len(items) or not self.whole.copies_run_in_parallel:
            return [job(self.whole, item) for item in items]

        def on_a_free_copy(item: Item) -> Result:
            try:
                copy = self._copies.get_nowait()
            except queue.Empty:
                copy = self._open(threads=1)
            try:
                return job(copy, item)
            finally:
                self._copies.put(copy)

        return list(self._pool.map(on_a_free_copy, items))

    def _open(self, threads: int) -> Runtime:
        try:
            return open_runtime(Path(self.name).suffix, self.content, threads)
        except (InputError, ImportError):
            raise
        except Exception as error:  # the runtimes' errors share no base class
            raise InputError(
                f"{self.name} is cut off, damaged, or not a model of its kind. Copy or export it "
                f"again. The runtime said: {error}"
            ) from error


class Model:
    def __init__(self, network: Network, card: Card) -> None:
        self.network = network
        self.card = card
        runtime = network.whole
        inputs = {tensor.name: tensor for tensor in runtime.inputs}
        outputs = [tensor.name for tensor in runtime.outputs]
        self._input_name = card.input.name or runtime.inputs[0].name
        missing = {self._input_name, *card.input.others} - set(inputs)
        missing |= set(card.head.outputs) - set(outputs)
        if missing:
            raise InputError(
                f"The card of {network.name} names {sorted(missing)}, but the model's inputs are "
                f"{list(inputs)} and its outputs {outputs}."
            )
        self._feeder = Feeder(card.input, inputs[self._input_name])
        self._others = [(inputs[name], kind) for name, kind in card.input.others.items()]
        self._head_indices = [outputs.index(name) for name in card.head.outputs or outputs]

    def feeds(self, rgb: np.ndarray) -> dict[str, np.ndarray]:
        """What the runtime is given for one tile or crop."""
        others = {tensor.name: other_input(kind, tensor, rgb) for tensor, kind in self._others}
        return {self._input_name: self._feeder(rgb), **others}

    def map(self, job: Callable[[Infer, Item], Result], items: Sequence[Item]) -> list[Result]:
        """Call `job(infer, item)` for each item, where `infer(rgb)` gives the head's outputs."""
        return self.network.map(
            lambda runtime, item: job(lambda rgb: self._infer(runtime, rgb), item), items
        )

    def _infer(self, runtime: Runtime, rgb: np.ndarray) -> list[np.ndarray]:
        feeds = self.feeds(rgb)
        try:
            outputs = runtime.run(feeds)
        except Exception as error:  # the runtimes' errors share no base class
            raise InputError(
                f"{self.network.name} does not run on the input that its card describes: {error}"
            ) from error
        return [outputs[index] for index in self._head_indices]
