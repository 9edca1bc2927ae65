"""What each of `convert`'s int8 repairs is worth: the error on the check photos without it.

    python -m benchmarks.convert_ablation MODEL DATA [MODEL DATA]...

The error is the mean change of the scores, plus that of the boxes for a detector. The test split is
not used. A step that the search itself leaves out for a model shows as a dash.
"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path
from unittest import mock

from ripeline.convert.gate import candidate_search
from ripeline.convert.gate.int8_search import Int8Search
from ripeline.convert.job import make_files
from ripeline.convert.options import Options

WITHOUT = {
    "GPTQ": {"uses_gptq": False},
    "bias correction": {"corrects_biases": False},
    "equalising": {"equalises": False},
    "clipped ranges": {"percentile": None},
    "cheap float layers": {"float_layers": frozenset()},
    "narrow weights": {"has_narrow_weights": False},
}


class Finished(Exception):
    """Holds the row's cells."""


class Ablation(Int8Search):
    def add_int8(self, min_share):
        def error(config):
            candidate = self._builder.build("trial", self._plan(config))
            return f"{100 * self._gate.evaluate(candidate).distance:.2f}"

        repaired = self._config
        others = [replace(repaired, **changes) for changes in WITHOUT.values()]
        cells = [error(config) if config != repaired else "-" for config in others]
        raise Finished(error(self._plain), error(repaired), *cells)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pairs", type=Path, nargs="+", metavar="MODEL DATA")
    pairs = parser.parse_args().pairs
    columns = ["Model", "Plain int8", "Repaired", *(f"Without {step}" for step in WITHOUT)]
    print("|", " | ".join(columns), "|\n" + "|---" * len(columns) + "|")
    for model, data in zip(pairs[::2], pairs[1::2], strict=True):
        with (
            tempfile.TemporaryDirectory() as folder,
            mock.patch.object(candidate_search, "Int8Search", Ablation),
        ):
            try:
                make_files(Options(model, data, Path(folder, "model.tflite"), precision="int8"))
            except Finished as row:
                print("|", " | ".join([model.stem, *row.args]), "|", flush=True)


if __name__ == "__main__":
    main()
