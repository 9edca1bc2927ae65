"""CSV files of measurements, whose headings name their units."""

import csv
import io
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ripeline.edge.errors import InputError
from ripeline.edge.files import read_text

MAX_ROWS = 1000


class Sheet:
    def __init__(self, path: Path) -> None:
        self.path = path
        text = read_text(path, limit_mb=1).strip()
        # Where the comma is the decimal mark, spreadsheets put semicolons between cells.
        self._separator = max(",;\t", key=text.partition("\n")[0].count)
        try:
            lines = csv.reader(io.StringIO(text, newline=""), delimiter=self._separator)
            rows = [[cell.strip() for cell in row] for row in lines if "".join(row).strip()]
        except csv.Error as error:
            raise InputError(f"{path} is not a CSV file: {error}.") from error
        if not 1 < len(rows) <= MAX_ROWS + 1:
            raise InputError(f"{path} must hold a line of headings and 1 to {MAX_ROWS} rows.")
        self._headings = [heading.lower() for heading in rows[0]]
        self._rows = rows[1:]
        for number, row in enumerate(self._rows, 1):
            if len(row) < len(self._headings) or any(row[len(self._headings) :]):
                raise InputError(
                    f"Row {number} of {path} has {len(row)} cells, but there are "
                    f"{len(self._headings)} headings. It is cut off, or a comma is astray."
                )

    def has(self, *headings: str) -> bool:
        return all(self._headings.count(heading) == 1 for heading in headings)

    def texts(self, heading: str) -> list[str]:
        return [row[self._headings.index(heading)] for row in self._rows]

    def numbers(self, headings: Sequence[str]) -> np.ndarray:
        if not self.has(*headings):
            raise InputError(f"{self.path} needs one column each of {', '.join(headings)}.")
        return np.array([[self._number(c, h) for c in self.texts(h)] for h in headings]).T

    def positions_mm(self) -> np.ndarray:
        if self.has("x_m", "y_m", "z_m"):
            return 1000 * self.numbers(("x_m", "y_m", "z_m"))
        return self.numbers(("x_mm", "y_mm", "z_mm"))

    def _number(self, cell: str, heading: str) -> float:
        try:
            number = float(cell if self._separator == "," else cell.replace(",", "."))
        except ValueError:
            number = math.nan
        if not abs(number) < 1e7:
            raise InputError(f"{self.path} has {cell!r} under {heading}, where a number belongs.")
        return number
