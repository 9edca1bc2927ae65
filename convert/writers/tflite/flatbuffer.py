"""Assembling a TFLite file from tensors and operators."""

from collections.abc import Sequence
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from ripeline.convert.writers import Unsupported

_TYPES = {
    "float32": schema.TensorType.FLOAT32,
    "float16": schema.TensorType.FLOAT16,
    "int32": schema.TensorType.INT32,
    "int8": schema.TensorType.INT8,
    "uint8": schema.TensorType.UINT8,
    "bool": schema.TensorType.BOOL,
}
# The version in which an operator gained int8, where that is not 2.
_INT8_VERSIONS = {
    "CONV_2D": 3,
    "DEPTHWISE_CONV_2D": 3,
    "RESHAPE": 1,
    "SHAPE": 1,
    "QUANTIZE": 1,
    "LEAKY_RELU": 1,
}
_PER_CHANNEL_DEQUANTIZE_VERSION, _HALF_DEQUANTIZE_VERSION = 5, 3
_LAST_BYTE_SIZED_CODE = 127


class _AlignedBuffer(schema.BufferT):
    def Pack(self, builder: flatbuffers.Builder) -> int:
        builder.Prep(16, len(self.data))  # runtimes read weights in place, with vector loads
        return super().Pack(builder)


class FlatModel:
    def __init__(self) -> None:
        self.tensors: list[Any] = []
        self._buffers = [schema.BufferT()]
        self._operators: list[Any] = []
        self._codes: list[tuple[int, int]] = []

    def tensor(
        self,
        shape: Sequence[int],
        dtype: Any,
        scales: Any = None,
        zero_point: int = 0,
        channel_axis: int = 0,
    ) -> int:
        if np.dtype(dtype).name not in _TYPES:
            raise Unsupported(f"TFLite has no tensors of the type {np.dtype(dtype).name}")
        tensor = schema.TensorT()
        tensor.name, tensor.shape = f"t{len(self.tensors)}", list(shape)
        tensor.type, tensor.hasRank = _TYPES[np.dtype(dtype).name], True
        if scales is not None:
            tensor.quantization = schema.QuantizationParametersT()
            tensor.quantization.scale = np.array(scales, np.float32, ndmin=1)
            tensor.quantization.zeroPoint = np.full(np.size(scales), zero_point, np.int64)
            tensor.quantization.quantizedDimension = channel_axis
        self.tensors.append(tensor)
        return len(self.tensors) - 1

    def constant(self, values: np.ndarray, *quantization: Any, **more: int) -> int:
        index = self.tensor(values.shape, values.dtype, *quantization, **more)
        buffer = _AlignedBuffer()
        buffer.data = np.frombuffer(values.tobytes(), np.uint8)
        self.tensors[index].buffer = len(self._buffers)
        self._buffers.append(buffer)
        return index

    def integers(self, values: Any) -> int:
        return self.constant(np.array(values, np.int32))

    def operator(
        self,
        name: str,
        inputs: Sequence[int],
        outputs: Sequence[int],
        options: str = "",
        **fields: Any,
    ) -> None:
        """`options` names the schema's table for this operator, without `Options`."""
        code = (getattr(schema.BuiltinOperator, name), self._version(name, self.tensors[inputs[0]]))
        if code not in self._codes:
            self._codes.append(code)
        operator = schema.OperatorT()
        operator.opcodeIndex = self._codes.index(code)
        operator.inputs, operator.outputs = list(inputs), list(outputs)
        if options:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{options}Options")
            operator.builtinOptions = getattr(schema, f"{options}OptionsT")(**fields)
        self._operators.append(operator)

    @staticmethod
    def _version(name: str, first_input: Any) -> int:
        if name == "BROADCAST_TO":  # its first version was withdrawn
            return 2
        if first_input.type == schema.TensorType.FLOAT16:
            return _HALF_DEQUANTIZE_VERSION
        if first_input.type != schema.TensorType.INT8:
            return 1
        if name == "DEQUANTIZE" and len(first_input.quantization.scale) > 1:
            return _PER_CHANNEL_DEQUANTIZE_VERSION
        return _INT8_VERSIONS.get(name, 2)

    def content(self, inputs: list[int], outputs: list[int]) -> bytes:
        graph = schema.SubGraphT(self.tensors, inputs, outputs, self._operators, "main")
        codes = [
            schema.OperatorCodeT(min(code, _LAST_BYTE_SIZED_CODE), None, version, code)
            for code, version in self._codes
        ]
        model = schema.ModelT(3, codes, [graph], "Converted by ripeline", self._buffers)
        builder = flatbuffers.Builder(sum(len(b.data) for b in self._buffers[1:]) + 2**20)
        builder.Finish(model.Pack(builder), b"TFL3")
        return bytes(builder.Output())
