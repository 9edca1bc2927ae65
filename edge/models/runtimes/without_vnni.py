"""Int8 TFLite detectors on an x86 CPU without VNNI, where onnxruntime runs them faster.

LiteRT multiplies in 16 bits there. onnxruntime multiplies bytes, which is right only for narrow
weights, so this is done only for a file that passed the accuracy gate in that form.
"""

import logging
import platform
from collections.abc import Mapping
from functools import lru_cache

import cv2
import numpy as np

from ripeline.edge.models.runtimes import CPU, Unloadable, litert

log = logging.getLogger(__name__)


class NarrowSession(litert.Session):
    """LiteRT only describes the file."""

    name = "onnxruntime with narrow weights"

    def __init__(self, content: bytes, graph: bytes, threads: int) -> None:
        from ripeline.edge.models.runtimes import onnx

        self._session = onnx.Session(graph, threads, CPU, has_narrow_weights=True)
        super().__init__(content, 1, CPU)
        self._padded = {t.name for t in self._session.inputs if t.shape[3:] == (4,)}

    def run_stored(self, feeds: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        outputs = self._session.run(
            {
                name: _with_fourth_channel(pixels) if name in self._padded else pixels
                for name, pixels in feeds.items()
            }
        )
        return [
            litert.as_signed(output) if tensor.dtype == np.int8 else output
            for output, tensor in zip(outputs, self.outputs, strict=True)
        ]

    def _allocate(self, shapes: dict[str, tuple[int, ...]]) -> None:
        pass


def _with_fourth_channel(pixels: np.ndarray) -> np.ndarray:
    if pixels.shape[3] == 4:
        return pixels
    rows = cv2.cvtColor(pixels.reshape(-1, *pixels.shape[2:]), cv2.COLOR_RGB2RGBA)
    return rows.reshape(*pixels.shape[:3], 4)


def narrow_session(content: bytes, threads: int) -> NarrowSession | None:
    """None if only LiteRT runs the file. What it computes is the same on every CPU."""
    if not (graph := narrow_graph(content)):
        return None
    try:
        return NarrowSession(content, graph, threads)
    except Unloadable as error:  # an older onnxruntime lacks some operators for bytes
        log.debug("The detector stays on LiteRT: %s", error)
        return None


def lacks_vnni() -> bool:
    """onnxruntime is asked last, because importing it would slow every start on other CPUs."""
    is_x86 = platform.machine().lower() in ("x86_64", "amd64")
    features = {cv2.getHardwareFeatureName(n) for n in range(64) if cv2.checkHardwareSupport(n)}
    if not is_x86 or features & {"AVX512VNNI", "AVX_VNNI"}:
        return False
    from ripeline.edge.models.runtimes.onnx_int8 import signed_sums_overflow

    return signed_sums_overflow()  # OpenCV 4 does not know AVX-VNNI


@lru_cache(maxsize=2)  # each core loads a copy
def narrow_graph(content: bytes) -> bytes | None:
    """The TFLite file as ONNX with narrow weights, or None if it has no such form."""
    from ripeline.edge.models.runtimes.tflite_as_onnx import Untranslatable, translated

    try:
        return translated(content)
    except Untranslatable as error:
        log.debug("Only LiteRT runs the detector, because it has %s.", error)
        return None
