"""ONNX files, on onnxruntime."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnxruntime
from onnxruntime.capi import onnxruntime_pybind11_state as failures

from ripeline.edge.models.runtimes import Damaged, Tensor, Unloadable
from ripeline.edge.models.runtimes.onnx_int8 import adapt_to_cpu
from ripeline.edge.models.runtimes.onnx_providers import providers_for, require_provider

_DTYPES = {"float": "float32", "double": "float64"}
_REFUSALS = (
    failures.InvalidGraph,
    failures.InvalidArgument,
    failures.Fail,
    failures.NotImplemented,
    failures.RuntimeException,
    failures.EPFail,
)


class Session:
    name = "onnxruntime"
    copies_run_in_parallel = True

    def __init__(
        self, content: bytes, threads: int, accelerator: str, has_narrow_weights: bool = False
    ) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 4  # failures arrive as exceptions
        # Threads that spin between runs would take cores from decoding and from other models.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        providers = providers_for(accelerator, content)
        if not has_narrow_weights:
            content = adapt_to_cpu(content, options)  # a GPU leaves some layers to the CPU too
        # This pass turns an int8 layer's float bias into int32, which TensorRT refuses.
        skipped = ["WeightBiasQuantization"] if accelerator == "tensorrt" else []
        try:
            # Its fallback would print the failure on stdout, and go on with the CPU.
            self._session = onnxruntime.InferenceSession(
                content, options, providers, disabled_optimizers=skipped, enable_fallback=False
            )
        except failures.InvalidProtobuf as error:
            raise Damaged(error) from error
        except _REFUSALS as error:
            raise _classified(error, accelerator) from error
        require_provider(accelerator, self._session.get_providers())
        self._session.disable_fallback()  # for versions that ignore the argument
        self.inputs = [_tensor(node) for node in self._session.get_inputs()]
        self.outputs = [_tensor(node) for node in self._session.get_outputs()]
        self.metadata = dict(self._session.get_modelmeta().custom_metadata_map)

    def run(self, feeds: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        return self._session.run(None, feeds)


def _classified(error: Exception, accelerator: str) -> Exception:
    said = str(error)
    if re.search("No graph was found|Missing opset", said):  # cut off between two fields
        return Damaged(said)
    if re.search("(?i)external data|model_path must not be empty", said):
        return Unloadable(
            "It keeps its weights in a second file. Run `ripeline convert` on it, which joins "
            "the two."
        )
    if operator := re.search(
        r"(\S+)\(-?\d+\) is not a registered|No Op registered for (\S+)", said
    ):
        cause = (
            f"has no operator {operator[1] or operator[2]}. Export the model with standard "
            "operators only, or upgrade onnxruntime if the operator is new"
        )
    elif re.search("IR version|opset", said):
        cause = "is older than the model. Upgrade it, or export the model with an older opset"
    else:
        cause = f"refuses it on {accelerator}. Upgrade onnxruntime, or export the model again"
    return Unloadable(f"onnxruntime {onnxruntime.__version__} {cause}. It said: {said}")


def _tensor(node: Any) -> Tensor:
    element = node.type.removeprefix("tensor(").removesuffix(")")
    shape = tuple(length if isinstance(length, int) else None for length in node.shape)
    return Tensor(node.name, shape, np.dtype(_DTYPES.get(element, element)))
