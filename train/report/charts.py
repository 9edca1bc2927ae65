"""Line charts, laid out for the `chart` macro of `report.html`."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

_MAX_POINTS = 200


@dataclass(frozen=True)
class Chart:
    """Positions are percentages of the plot, from its top left."""

    title: str
    x_label: str
    y_label: str
    lines: dict[str, str]  # SVG points, by name
    x_ticks: dict[str, float]
    y_ticks: dict[str, float]


def line_chart(
    title: str, x_label: str, y_label: str, lines: Mapping[str, tuple[ArrayLike, ArrayLike]]
) -> Chart:
    points = {name: np.column_stack(line).astype(float) for name, line in lines.items()}
    x_ticks, y_ticks = map(_ticks, np.vstack([[0, 0], *points.values()]).max(axis=0))

    def drawn(xy: np.ndarray) -> str:
        rows = np.unique(np.linspace(0, len(xy) - 1, min(len(xy), _MAX_POINTS)).astype(int))
        shares = xy[rows] / (x_ticks[-1], y_ticks[-1])
        return " ".join(f"{100 * x:.1f},{100 * (1 - y):.1f}" for x, y in shares)

    return Chart(
        title,
        x_label,
        y_label,
        {name: drawn(xy) for name, xy in points.items()},
        {f"{tick:g}": 100 * tick / x_ticks[-1] for tick in x_ticks},
        {f"{tick:g}": 100 - 100 * tick / y_ticks[-1] for tick in y_ticks},
    )


def loss_chart(title: str, x_label: str, curve: list[list[float]]) -> Chart:
    """From rows of position, training loss and validation loss."""
    x, training, validation = np.array(curve).T
    lines = {"training (augmented)": (x, training), "validation": (x, validation)}
    return line_chart(title, x_label, "loss", lines)


def _ticks(highest: float) -> np.ndarray:
    highest = max(highest, 1e-3)
    unit = 10.0 ** math.floor(math.log10(highest / 5))
    step = next(unit * factor for factor in (1, 2, 5, 10) if highest / (unit * factor) <= 5.001)
    return step * np.arange(math.ceil(highest / step - 1e-6) + 1)
