"""TFLite files, on LiteRT or on the tflite-runtime that older boards have."""

import ctypes
import logging
import re
import warnings
from collections.abc import Mapping
from functools import cache, lru_cache
from typing import Any

import numpy as np

from ripeline.core.errors import InputError
from ripeline.edge.models.card_store import zipped_texts
from ripeline.edge.models.runtimes import CPU, EDGE_TPU_REMOVED, Damaged, Tensor, Unloadable

# LiteRT asks for an upgrade from Python 3.10, which JetPack 6 does not allow.
warnings.filterwarnings("ignore", "ai-edge-litert support for Python", FutureWarning)
try:
    from ai_edge_litert.interpreter import Interpreter, OpResolverType, load_delegate
except ImportError:
    from tflite_runtime.interpreter import Interpreter, OpResolverType, load_delegate

log = logging.getLogger(__name__)


class Session:
    name = "LiteRT"
    copies_run_in_parallel = True

    def __init__(self, content: bytes, threads: int, accelerator: str) -> None:
        self._content, self._threads = content, threads
        self._delegates = _delegates(accelerator, content)
        self._kernels = OpResolverType.AUTO
        self._interpreter = self._new_interpreter()
        inputs = self._interpreter.get_input_details()
        outputs = self._interpreter.get_output_details()
        self.inputs = [_tensor(detail) for detail in inputs]
        self.outputs = [_tensor(detail) for detail in outputs]
        self.metadata = zipped_texts(content)
        self._input_index = {detail["name"]: detail["index"] for detail in inputs}
        # LiteRT's own change of sign, outside XNNPACK, takes a tenth of a small detector's time.
        takes_bytes = accelerator == CPU and [t.dtype for t in self.inputs] == [np.uint8]
        signed_form = _taking_signed_bytes(content) if takes_bytes else None
        self._flips_sign = signed_form is not None
        if signed_form:
            self._content = signed_form
            self._interpreter = self._new_interpreter()
            self._input_index[inputs[0]["name"]] = self._interpreter.get_input_details()[0]["index"]
        self._output_indices = [detail["index"] for detail in outputs]
        self._allocated_for: dict[str, tuple[int, ...]] = {}
        # Missing operators show only on allocation. Do it now, before a run opens an arm.
        if all(None not in tensor.shape[1:] for tensor in self.inputs):
            self._allocate({detail["name"]: tuple(detail["shape"].tolist()) for detail in inputs})

    def run(self, feeds: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        return list(map(dequantized, self.run_stored(feeds), self.outputs))

    def run_stored(self, feeds: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        """The outputs in their stored types."""
        shapes = {name: array.shape for name, array in feeds.items()}
        if shapes != self._allocated_for:
            self._allocate(shapes)
        for name, array in feeds.items():
            stored = as_signed(array) if self._flips_sign else array
            self._interpreter.set_tensor(self._input_index[name], stored)
        self._interpreter.invoke()
        return [self._interpreter.get_tensor(index) for index in self._output_indices]

    def _new_interpreter(self) -> Any:
        try:
            return Interpreter(
                model_content=self._content,
                num_threads=self._threads,
                experimental_delegates=self._delegates,
                experimental_op_resolver_type=self._kernels,
            )
        except ValueError as error:
            raise _classified(error) from error

    def _allocate(self, shapes: dict[str, tuple[int, ...]]) -> None:
        # XNNPACK fixes its shapes at the first allocation, so a new size needs a new interpreter.
        if self._allocated_for:
            self._interpreter = self._new_interpreter()
        self._allocated_for = shapes
        for name, shape in shapes.items():
            self._interpreter.resize_tensor_input(self._input_index[name], shape)
        try:
            self._interpreter.allocate_tensors()
        except RuntimeError as error:
            if "xnnpack" not in str(error).lower() or self._kernels != OpResolverType.AUTO:
                raise _classified(error) from error
            self._kernels = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
            self._allocate(shapes)
            _log_fallback(hash(self._content), " ".join(str(error).split()))


@lru_cache(maxsize=2)  # each core loads a copy
def _taking_signed_bytes(content: bytes) -> bytes | None:
    try:
        from ripeline.edge.models.runtimes.tflite_parts import TfliteParts
    except ModuleNotFoundError:  # tflite-runtime has no schema to read a graph with
        return None
    return TfliteParts(content).taking_signed_bytes()


def as_signed(unsigned: np.ndarray) -> np.ndarray:
    """Each byte less 128."""
    return (unsigned ^ 0x80).view(np.int8)


@cache
def _log_fallback(content_hash: int, reason: str) -> None:
    """Once for each model, however many copies of it run."""
    log.warning(
        "LiteRT's default delegate, XNNPACK, refuses this model, so it runs on the built-in "
        "kernels, which are slower. Converting the float original again may avoid that. "
        "XNNPACK said: %s",
        reason,
    )


def _classified(error: Exception) -> Exception:
    """LiteRT tells its failures apart only by their text."""
    said = " ".join(str(error).split())
    if re.search("Select TensorFlow op|Regular TensorFlow ops|Flex delegate", said):
        return Unloadable(
            "It uses TensorFlow operators (Flex), which LiteRT does not have. Export it with "
            "built-in operators only, or give the original to `ripeline convert`."
        )
    if custom := re.search(r"unresolved custom op: (\S+?)\.?(\s|$)", said):
        return Unloadable(
            f"It uses the custom operator {custom[1]}, which LiteRT does not have. Export it with "
            "built-in operators only, or name the delegate that has it as the accelerator."
        )
    if re.search(
        "old TFLite binary|find op for builtin|schema version|Unsupported data type", said
    ):
        return Unloadable(
            "It is newer than this runtime. Upgrade that with `pip install -U ai-edge-litert`, or "
            f"export the model with an older converter. The runtime said: {said}"
        )
    return Damaged(said) if re.search("(?i)flatbuffer|model identifier", said) else error


def _delegates(accelerator: str, content: bytes) -> list[Any]:
    """`accelerator` is cpu or a delegate's library."""
    if accelerator == CPU:
        if b"edgetpu-custom-op" in content:
            raise Unloadable(f"It is compiled for an Edge TPU. {EDGE_TPU_REMOVED}")
        return []
    if ".so" not in accelerator:
        raise InputError(
            f"A TFLite model cannot run on {accelerator!r}. It runs on cpu, or on the delegate "
            "whose .so file you name."
        )
    try:
        ctypes.CDLL(accelerator)  # LiteRT's own failure to load one ends in a traceback
        return [load_delegate(accelerator)]
    except (OSError, ValueError, AttributeError) as error:
        raise InputError(
            f"{accelerator} was asked for, but does not work: {error}. Install its library, and "
            "plug the device in."
        ) from error


def _tensor(detail: dict[str, Any]) -> Tensor:
    shape = tuple(int(length) if length >= 0 else None for length in detail["shape_signature"])
    scale, zero_point = detail["quantization"]
    return Tensor(detail["name"], shape, np.dtype(detail["dtype"]), scale, zero_point)


def dequantized(stored: np.ndarray, tensor: Tensor) -> np.ndarray:
    if not tensor.scale:
        return stored
    return (stored.astype(np.float32) - tensor.zero_point) * np.float32(tensor.scale)
