"""A network with its card, run on all cores."""

import os
import queue
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import numpy as np

from ripeline.core.errors import InputError
from ripeline.edge.models.card import Card
from ripeline.edge.models.decoders.activations import logit
from ripeline.edge.models.preprocessing import Preprocessor, other_input
from ripeline.edge.models.runtimes import (
    CPU,
    Runtime,
    SkipsBoxes,
    Tensor,
    explained_failures,
    open_runtime,
)

Item = TypeVar("Item")
Result = TypeVar("Result")

_BATCH = 4  # tiles per batch on an accelerator, if the model's batch size is dynamic


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Network:
    """The loaded copies of one file. `name` is for messages, and its suffix picks the runtime.

    `open_copy(threads)` overrides that choice.
    """

    def __init__(
        self,
        name: str,
        content: bytes,
        threads: int | None = None,
        accelerator: str = CPU,
        threads_per_copy: int = 1,
        open_copy: Callable[[int], Runtime] | None = None,
    ) -> None:
        self._open_copy = open_copy
        self.accelerator = accelerator
        self.name = name
        self.content = content
        self.threads = threads or usable_cores()
        self.runtime = self._open(self.threads)
        self._copies: dict[int, queue.SimpleQueue[Runtime]] = defaultdict(queue.SimpleQueue)
        self._threads_per_copy = threads_per_copy
        shareable = accelerator == CPU and self.runtime.copies_run_in_parallel
        self._copy_count = max(self.threads // threads_per_copy, 1) if shareable else 1
        self._pool = ThreadPoolExecutor(self._copy_count, "ripeline-model")

    def map(self, job: Callable[[Runtime, Item], Result], items: Sequence[Item]) -> list[Result]:
        """Run `job` on each item.

        A small network gains little from several threads. So each item goes to a copy of the
        network, which gets more than one core only if there are too few items for the cores.
        """
        if min(self._copy_count, len(items)) <= 1:
            return [job(self.runtime, item) for item in items]
        # Doubled, so that a count of items that varies needs only a few kinds of copy.
        threads = self._threads_per_copy
        while 2 * threads * len(items) <= self.threads:
            threads *= 2
        free = self._copies[threads]

        def on_a_free_copy(item: Item) -> Result:
            try:
                copy = free.get_nowait()
            except queue.Empty:
                copy = self._open(threads)
            try:
                return job(copy, item)
            finally:
                free.put(copy)

        return list(self._pool.map(on_a_free_copy, items))

    def _open(self, threads: int) -> Runtime:
        with explained_failures(self.name, "does not load"):
            if self._open_copy:
                return self._open_copy(threads)
            return open_runtime(Path(self.name).suffix, self.content, threads, self.accelerator)


class Model:
    def __init__(self, network: Network, card: Card) -> None:
        self.network = network
        self.card = card
        runtime = network.runtime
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
        self._preprocess = Preprocessor(card.input, inputs[self._input_name])
        self._others = [(inputs[name], kind) for name, kind in card.input.others.items()]
        self._batch = _batch_size(network, inputs[self._input_name])
        self._head_indices = [outputs.index(name) for name in card.head.outputs or outputs]

    def feeds(self, rgb: np.ndarray) -> dict[str, np.ndarray]:
        """What the runtime is given for one tile or crop."""
        others = {tensor.name: other_input(kind, tensor, rgb) for tensor, kind in self._others}
        return {self._input_name: self._preprocess(rgb), **others}

    def map(
        self,
        items: Sequence[Item],
        picture_of: Callable[[Item], np.ndarray],
        read: Callable[[Item, list[np.ndarray]], Result],
        min_score: float = 0,
    ) -> list[Result]:
        """Run the network on each item's RGB image, and pass the heads' outputs to `read`.

        The outputs may lack the boxes that score less than `min_score`.
        """

        def on_batch(runtime: Runtime, batch: Sequence[Item]) -> list[Result]:
            outputs = self._infer(runtime, [picture_of(item) for item in batch], min_score)
            return [read(item, own) for item, own in zip(batch, outputs, strict=True)]

        return [
            result for batch in self.network.map(on_batch, self.batches(items)) for result in batch
        ]

    def batches(self, items: Sequence[Item]) -> list[Sequence[Item]]:
        return [items[start : start + self._batch] for start in range(0, len(items), self._batch)]

    def batch_feeds(self, pictures: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
        """Always a full batch, because TensorRT builds an engine for each shape."""
        feeds = [self.feeds(rgb) for rgb in pictures]
        if self._batch == 1:
            return feeds[0]
        feeds += feeds[-1:] * (self._batch - len(feeds))
        return {name: np.concatenate([one[name] for one in feeds]) for name in feeds[0]}

    def run(
        self, runtime: Runtime, feeds: dict[str, np.ndarray], min_score: float = 0
    ) -> list[np.ndarray]:
        """The network's part of `map`, on one of its copies."""
        head = self.card.head
        if isinstance(runtime, SkipsBoxes) and head.decoder == "yolo-maps" and not head.outputs:
            return runtime.run_reaching(feeds, logit(min_score))
        return runtime.run(feeds)

    def _infer(
        self, runtime: Runtime, pictures: list[np.ndarray], min_score: float
    ) -> list[list[np.ndarray]]:
        joined = self.batch_feeds(pictures)
        failure = "does not run on the input that its card describes"
        with explained_failures(self.network.name, failure):
            outputs = self.run(runtime, joined, min_score)
        heads = [outputs[index] for index in self._head_indices]
        if self._batch == 1:
            return [heads]
        return [[head[row : row + 1] for head in heads] for row in range(len(pictures))]


def _batch_size(network: Network, image: Tensor) -> int:
    """The file's own batch size. A dynamic one is above 1 only on an accelerator."""
    if len(image.shape) != 4:
        return 1
    if image.shape[0]:
        return image.shape[0]
    outputs_are_batched = all(
        len(t.shape) > 2 and t.shape[0] is None for t in network.runtime.outputs
    )
    return _BATCH if outputs_are_batched and network.accelerator != CPU else 1
