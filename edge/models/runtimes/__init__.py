"""The engines that run a model file, behind one interface."""

import importlib
import zipfile
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np

from ripeline.core.errors import InputError, JobError
from ripeline.core.file_kinds import unreadable

# Each module has a class `Session(content, threads, accelerator)`. They are slow to import, so
# only the one that a file needs is loaded.
MODULES = {".onnx": "onnx", ".tflite": "litert", ".keras": "keras"}
CPU = "cpu"
EDGE_TPU_REMOVED = (
    "The Edge TPU is no longer supported, because its software is not maintained. Convert the "
    "original model with --target pi4, pi5 or arm, and set the accelerator to cpu."
)


class Unloadable(Exception):
    """The file is intact, but this runtime cannot run it. The message says what to do."""


class Damaged(Exception):
    """The runtime cannot parse the file."""


@contextmanager
def explained_failures(name: str, failure: str) -> Iterator[None]:
    """Turn a runtime's errors into messages about the model file `name`."""
    try:
        yield
    except (InputError, JobError, ImportError):
        raise
    except Unloadable as error:
        raise InputError(f"{name} cannot be run here. {error}") from error
    except (Damaged, zipfile.BadZipFile, zlib.error) as error:
        raise unreadable(Path(name), "model", error) from error
    except Exception as error:  # the runtimes' errors share no base class
        raise InputError(f"{name} {failure}. The runtime said: {error}") from error


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple[int | None, ...]  # None for a dynamic axis
    dtype: np.dtype
    scale: float = 0.0  # real = (stored - zero_point) * scale; 0 if not quantized
    zero_point: int = 0


class Runtime(Protocol):
    """One loaded copy of a network. Not to be run from two threads at once."""

    name: str
    inputs: list[Tensor]
    outputs: list[Tensor]
    metadata: dict[str, str]
    copies_run_in_parallel: bool

    def run(self, feeds: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        """Takes inputs in their stored types, and gives every output as real numbers."""


class SkipsBoxes(ABC):
    """A runtime for a YOLO that can leave out the boxes of cells with low scores."""

    @abstractmethod
    def run_reaching(self, feeds: Mapping[str, np.ndarray], min_logit: float) -> list[np.ndarray]:
        """As `run`, but the sides of a cell in which no class reaches `min_logit` may be 0."""


def open_runtime(suffix: str, content: bytes, threads: int, accelerator: str = CPU) -> Runtime:
    if accelerator == "edgetpu":
        raise InputError(EDGE_TPU_REMOVED)
    module = importlib.import_module(f"{__name__}.{MODULES[suffix.lower()]}")
    session = module.Session(content, threads, accelerator)
    if suffix.lower() == ".tflite" and accelerator == CPU:
        from ripeline.edge.models.runtimes.tflite_on_cpu import fastest_form

        return fastest_form(session, content, threads)
    return session
