"""ONNX files, on onnxruntime."""

import platform
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from ripeline.edge.models.runtimes import Tensor
from ripeline.edge.models.runtimes.onnx_providers import providers_for, require_provider

_DTYPES = {"float": "float32", "double": "float64"}


class Session:
    copies_run_in_parallel = True

    def __init__(self, content: bytes, threads: int, accelerator: str) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 4  # failures arrive as exceptions
        # Threads that spin between runs would take cores from decoding and from other models.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        if _int8_sums_may_overflow():
            options.add_session_config_entry("session.x64quantprecision", "1")
        providers = providers_for(accelerator, content)
        self._session = onnxruntime.InferenceSession(content, options, providers)
        require_provider(accelerator, self._session.get_providers())
        self._session.disable_fallback()
        self.inputs = [_tensor(node) for node in self._session.get_inputs()]
        self.outputs = [_tensor(node) for node in self._session.get_outputs()]
        self.metadata = dict(self._session.get_modelmeta().custom_metadata_map)

    def run(self, feeds: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        return self._session.run(None, feeds)


@cache
def _int8_sums_may_overflow() -> bool:
    """They do on x86 without VNNI. The cure halves the speed, so it is used only there."""
    if platform.machine().lower() not in ("x86_64", "amd64"):
        return False
    features = Path("/proc/cpuinfo")
    return not (features.exists() and "vnni" in features.read_text())


def _tensor(node: Any) -> Tensor:
    element = node.type.removeprefix("tensor(").removesuffix(")")
    shape = tuple(length if isinstance(length, int) else None for length in node.shape)
    return Tensor(node.name, shape, np.dtype(_DTYPES.get(element, element)))
