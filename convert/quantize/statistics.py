"""What values each tensor takes on the calibration pictures, channel by channel."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from ripeline.convert.graph.graph import Feeds, Graph
from ripeline.convert.graph.protos import probe
from ripeline.convert.quantize.layers import can_be_integer


@dataclass(frozen=True, eq=False)
class Spread:
    low: np.ndarray  # (pictures, channels)
    high: np.ndarray  # (pictures, channels)
    mean: np.ndarray  # (channels,)

    def scaled(self, factor: np.ndarray | float) -> "Spread":
        """For positive factors."""
        return Spread(self.low * factor, self.high * factor, self.mean * factor)

    def clipped(self, low: float, high: float) -> "Spread":
        return Spread(np.clip(self.low, low, high), np.clip(self.high, low, high), self.mean)

    @classmethod
    def between(cls, low: float, high: float) -> "Spread":
        return cls(np.array([[low]]), np.array([[high]]), np.array([(low + high) / 2]))


def measure_spreads(graph: Graph, samples: Iterable[Feeds]) -> dict[str, Spread]:
    touched = [
        name
        for node in graph.nodes
        if can_be_integer(graph, node, forced=True)
        for name in (*node.inputs, *node.outputs)
        if graph.dtypes.get(name) == np.float32 and name not in graph.constants
    ]
    dense_inputs = {node.inputs[0] for node in graph.nodes if node.op == "Dense"}
    layer_inputs = dense_inputs | {node.inputs[0] for node in graph.nodes if node.op == "Conv"}
    run = probe(graph, touched)
    seen = defaultdict(list)
    for feeds in samples:
        for name, values in run(feeds).items():
            if not values.size:  # as after a selection of boxes that found none
                continue
            if name in dense_inputs:
                values = values.reshape(-1, values.shape[-1]).T
            else:
                has_channels = values.ndim in (2, 4) and len(values) == 1
                values = values.reshape(values.shape[1] if has_channels else 1, -1)
            mean = values.mean(axis=1) if name in layer_inputs else np.zeros(len(values))
            seen[name].append((values.min(axis=1), values.max(axis=1), mean))
    return {name: _spread(seen[name]) for name in touched}


def _spread(rows: list[tuple[np.ndarray, np.ndarray, np.ndarray]]) -> Spread:
    if not rows:
        return Spread.between(0, 1)
    if len({len(low) for low, _, _ in rows}) > 1:  # that axis follows the picture's size
        rows = [(low.min()[None], high.max()[None], mean.mean()[None]) for low, high, mean in rows]
    low, high, mean = (np.array(column) for column in zip(*rows, strict=True))
    return Spread(low, high, mean.mean(axis=0))
