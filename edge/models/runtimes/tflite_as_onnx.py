"""A TFLite detector as an ONNX graph with narrow weights, built in memory as it loads.

Each operator becomes onnxruntime's own for the same layout, so values are rounded where the file
rounds them. Signed activations become unsigned ones, which the fast kernels need.
"""

from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from ripeline.edge.models.runtimes.narrow_weights import narrowed
from ripeline.edge.models.runtimes.onnx_proto import DATA_TYPES, model_class

_NAMES = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
_DTYPES = {0: "float32", 1: "float16", 2: "int32", 3: "uint8", 4: "int64", 9: "int8"}  # TensorType
_BOUNDS = {0: (-np.inf, np.inf), 1: (0, np.inf), 3: (0, 6)}  # by ActivationFunctionType
_PIXEL_TYPES = (("uint8", (1, 0)), ("float32", None))
_ELEMENTWISE = {"ADD": "Add", "MUL": "Mul", "LOGISTIC": "Sigmoid"}
_ATTRIBUTES: dict[type, tuple[str, int]] = {int: ("i", 2), bytes: ("s", 3), list: ("ints", 7)}
_CHANNELS_FIRST, _CHANNELS_LAST = [0, 3, 1, 2], [0, 2, 3, 1]
_OWN = "com.microsoft"  # the domain of onnxruntime's own operators


class Untranslatable(Exception):
    """The file has something that only LiteRT runs."""


def translated(content: bytes) -> bytes:
    """It has the file's inputs and outputs, but int8 ones are unsigned.

    An input that is declared with four channels takes RGB and one more, whose values do not matter.
    """
    return _Translation(schema.ModelT.InitFromPackedBuf(content, 0)).finish()


class _Translation:
    def __init__(self, file: Any) -> None:
        self._file, self._graph = file, file.subgraphs[0]
        self._tensors = self._graph.tensors
        opsets = [{"version": 13}, {"domain": _OWN, "version": 1}]
        self._model = model_class()(ir_version=8, opset_import=opsets)
        self._values: dict[int, str] = {}  # by the index of a tensor that is computed
        self._folded: dict[int, np.ndarray] = {}  # weights that the file widens as it runs
        self._with_extra_channel: set[int] = set()

    def finish(self) -> bytes:
        graph = self._model.graph
        for index in self._graph.inputs:
            if (self._dtype(index), self._numbers(index)) not in _PIXEL_TYPES:
                raise Untranslatable("an input other than plain pixels")
            self._values[index] = name = self._tensors[index].name.decode()
            declared = graph.input.add(name=name).type.tensor_type
            declared.elem_type = DATA_TYPES[self._dtype(index)]
            if self._may_add_a_channel(index):
                for length in (None, None, None, 4):
                    declared.shape.dim.add(dim_value=length)
        for operator in self._graph.operators:
            self._translate(self._kind(operator), operator)
        for index in self._graph.outputs:
            name = self._tensors[index].name.decode()
            graph.node.add(op_type="Identity", input=[self._value(index)], output=[name])
            graph.output.add(name=name)
        if not any(node.op_type == "QLinearConv" for node in graph.node):
            raise Untranslatable("no int8 convolution")
        return self._model.SerializeToString()

    def _kind(self, operator: Any) -> str:
        code = self._file.operatorCodes[operator.opcodeIndex]
        return _NAMES.get(code.builtinCode or code.deprecatedBuiltinCode, "?")

    def _may_add_a_channel(self, pixels: int) -> bool:
        """The fast convolution reads channels in fours, and is twice as fast on a first layer."""
        if self._dtype(pixels) != "uint8" or list(self._tensors[pixels].shape[3:]) != [3]:
            return False
        carriers = {pixels}
        for operator in self._graph.operators:
            if carriers.isdisjoint(operator.inputs):
                continue
            kind = self._kind(operator)
            if kind == "QUANTIZE" or (
                kind == "PAD" and not self._fixed(operator.inputs[1])[3].any()
            ):
                carriers.update(operator.outputs)
            elif kind != "CONV_2D" or self._tensors[operator.inputs[1]].shape[3] != 3:
                return False
        self._with_extra_channel |= carriers
        return True

    def _translate(self, kind: str, operator: Any) -> None:
        inputs, output, options = (
            list(operator.inputs),
            operator.outputs[0],
            operator.builtinOptions,
        )
        if kind == "DEQUANTIZE" and (stored := self._stored(inputs[0])) is not None:
            scales = self._tensors[inputs[0]].quantization
            shape = np.ones(stored.ndim, int)
            shape[scales.quantizedDimension if scales else 0] = -1
            is_scaled = self._is_quantized(inputs[0])
            real = stored * np.reshape(scales.scale, shape) if is_scaled else stored
            self._folded[output] = real.astype(np.float32)
        elif kind in ("SPLIT", "SPLIT_V"):
            *parts, axis = inputs if kind == "SPLIT_V" else inputs[::-1]
            names = [f"part {index}" for index in operator.outputs]
            self._add("Split", *map(self._value, parts), axis=self._fixed(axis).item())
            self._model.graph.node[-1].output[:] = names
            self._values.update(zip(operator.outputs, names, strict=True))
        else:
            result = self._result(kind, inputs, output, options)
            activation = getattr(options, "fusedActivationFunction", 0)
            self._values[output] = self._activated(result, output, activation)

    def _result(self, kind: str, inputs: list[int], output: int, options: Any) -> str:
        source, is_integer = inputs[0], self._is_quantized(output)
        if kind in ("CONV_2D", "DEPTHWISE_CONV_2D"):
            return self._convolution(kind != "CONV_2D", inputs, output, options)
        if kind in _ELEMENTWISE and is_integer:
            operands = [name for i in inputs for name in (self._value(i), *self._params(i))]
            return self._add(
                f"QLinear{_ELEMENTWISE[kind]}", *operands, *self._params(output), domain=_OWN
            )
        if kind in _ELEMENTWISE:
            return self._add(_ELEMENTWISE[kind], *map(self._value, inputs))
        if kind == "QUANTIZE" and self._numbers(source) == self._numbers(output):
            return self._value(source)
        if kind == "QUANTIZE":
            return self._add("QuantizeLinear", self._real(source), *self._params(output))
        if kind == "DEQUANTIZE":
            return self._real(source)
        if kind == "SHAPE":
            return self._add("Shape", self._value(source))
        if any(self._numbers(i) not in (None, self._numbers(output)) for i in inputs):
            raise Untranslatable(f"{kind} that rescales")
        if kind == "SOFTMAX" and not is_integer and options.beta == 1:
            return self._add("Softmax", self._value(source), axis=-1)
        if kind == "BATCH_MATMUL" and not (is_integer or options.adjX or options.adjY):
            return self._add("MatMul", *map(self._value, inputs))
        return self._rearranged(kind, inputs, output, options)

    def _rearranged(self, kind: str, inputs: list[int], output: int, options: Any) -> str:
        """Operators that only move or choose values."""
        source, numbers = self._value(inputs[0]), self._numbers(output)
        if kind == "CONCATENATION":
            return self._add("Concat", *map(self._value, inputs), axis=options.axis)
        if kind == "RESHAPE" and len(inputs) == 2:
            return self._add("Reshape", source, self._value(inputs[1]))
        if kind == "TRANSPOSE":
            return self._add("Transpose", source, perm=self._fixed(inputs[1]).tolist())
        if kind == "PAD":
            pads = self._constant(self._fixed(inputs[1]).T.ravel().astype(np.int64))
            return self._add("Pad", source, pads, *(self._params(output)[1:] if numbers else ()))
        if kind == "DEPTH_TO_SPACE":
            return self._depth_to_space(source, options.blockSize, self._tensors[output].shape[3])
        if kind == "MAX_POOL_2D":
            window = _window(options) | {
                "kernel_shape": [options.filterHeight, options.filterWidth]
            }
            if numbers:
                return self._add("NhwcMaxPool", source, domain=_OWN, **window)
            return self._channels_first("MaxPool", source, **window)
        raise Untranslatable(kind)

    def _depth_to_space(self, source: str, block: int, channels: int) -> str:
        """As moves of whole rows of channels. onnxruntime's own operator moves single bytes."""
        split, sizes, depth = (
            self._constant(np.array(values, np.int64))
            for values in ([0, 0, 0, block, -1], [1, block, block, 0], [0, 0, 0, channels])
        )
        rows = self._add("Transpose", self._add("Reshape", source, split), perm=[0, 1, 3, 2, 4])
        shape = self._add("Add", self._add("Mul", self._add("Shape", source), sizes), depth)
        return self._add("Reshape", rows, shape)

    def _convolution(self, is_depthwise: bool, inputs: list[int], output: int, options: Any) -> str:
        source, weights, bias = self._value(inputs[0]), *map(self._fixed, inputs[1:])
        settings = _window(options)
        if max(options.dilationHFactor, options.dilationWFactor) > 1:
            raise Untranslatable("dilation")
        if is_depthwise:
            weights = weights.transpose(3, 1, 2, 0)
        settings["group"] = int(self._tensors[inputs[0]].shape[3]) // weights.shape[3]
        if inputs[0] in self._with_extra_channel:
            weights = np.pad(weights, ((0, 0), (0, 0), (0, 0), (0, 1)))
        if weights.dtype == np.float32:
            constants = map(self._constant, (weights.transpose(_CHANNELS_FIRST), bias))
            return self._channels_first("Conv", source, *constants, **settings)
        if weights.dtype != np.int8 or not self._is_quantized(output):
            raise Untranslatable(f"weights of {weights.dtype}")
        scales = np.broadcast_to(self._tensors[inputs[1]].quantization.scale, len(weights))
        if not (is_depthwise and settings["group"] == len(weights)):  # that kernel adds in 32 bits
            weights, factors = narrowed(weights)
            scales, bias = scales / factors, np.round(bias * factors.astype(float))
        kernel = (weights.transpose(_CHANNELS_FIRST), scales.astype(np.float32), np.int8(0))
        return self._add(
            "QLinearConv",
            *(source, *self._params(inputs[0]), *map(self._constant, kernel)),
            *(*self._params(output), self._constant(bias.astype(np.int32))),
            domain=_OWN,
            channels_last=1,
            **settings,
        )

    def _activated(self, result: str, output: int, activation: int) -> str:
        if activation not in _BOUNDS:
            raise Untranslatable(f"the activation {activation}")
        bounds = np.array(_BOUNDS[activation], np.float32)
        if numbers := self._numbers(output):
            bounds = (np.round(bounds / numbers[0]) + numbers[1]).clip(0, 255).astype(np.uint8)
        if bounds.tolist() in ([0, 255], [-np.inf, np.inf]):
            return result
        return self._add("Clip", result, *map(self._constant, bounds))

    def _channels_first(self, op: str, source: str, *others: str, **settings: Any) -> str:
        result = self._add(
            op, self._add("Transpose", source, perm=_CHANNELS_FIRST), *others, **settings
        )
        return self._add("Transpose", result, perm=_CHANNELS_LAST)

    def _dtype(self, index: int) -> str:
        return _DTYPES.get(self._tensors[index].type, "another type")

    def _is_quantized(self, index: int) -> bool:
        return self._dtype(index) in ("int8", "uint8")

    def _numbers(self, index: int) -> tuple[float, int] | None:
        """The scale, and the zero point of the unsigned form. Plain bytes stand for themselves."""
        if not self._is_quantized(index):
            return None
        params = self._tensors[index].quantization
        if params is None or params.scale is None or not len(params.scale):
            return 1, 0
        return params.scale[0], int(params.zeroPoint[0]) + 128 * (self._dtype(index) == "int8")

    def _params(self, index: int) -> list[str]:
        if not (numbers := self._numbers(index)):
            raise Untranslatable("an operator that mixes real and quantized values")
        return [self._constant(np.float32(numbers[0])), self._constant(np.uint8(numbers[1]))]

    def _real(self, index: int) -> str:
        if not self._is_quantized(index):
            return self._value(index)
        return self._add("DequantizeLinear", self._value(index), *self._params(index))

    def _stored(self, index: int) -> np.ndarray | None:
        tensor = self._tensors[index]
        data = self._file.buffers[tensor.buffer].data
        if data is None or not len(data):
            return self._folded.get(index)
        return data.view(self._dtype(index)).reshape(() if tensor.shape is None else tensor.shape)

    def _fixed(self, index: int) -> np.ndarray:
        if (stored := self._stored(index)) is None:
            raise Untranslatable("weights or settings that are computed")
        return stored

    def _value(self, index: int) -> str:
        if index in self._values:
            return self._values[index]
        stored = self._fixed(index)
        if stored.dtype == np.int8:
            return self._constant(stored.view(np.uint8) ^ 0x80)
        return self._constant(stored.astype(np.int64) if stored.dtype == np.int32 else stored)

    def _constant(self, values: Any) -> str:
        values, constants = np.asarray(values), self._model.graph.initializer
        return constants.add(
            name=f"constant {len(constants)}",
            data_type=DATA_TYPES[values.dtype.name],
            dims=values.shape,
            raw_data=values.tobytes(),
        ).name

    def _add(self, op: str, *inputs: str, domain: str = "", **settings: Any) -> str:
        nodes = self._model.graph.node
        name = f"{op} {len(nodes)}"
        node = nodes.add(op_type=op, input=inputs, output=[name], domain=domain)
        for key, value in settings.items():
            field, kind = _ATTRIBUTES[type(value)]
            node.attribute.add(name=key, type=kind, **{field: value})
        return name


def _window(options: Any) -> dict[str, Any]:
    padding = b"SAME_UPPER" if options.padding == schema.Padding.SAME else b"VALID"
    return {"auto_pad": padding, "strides": [options.strideH, options.strideW]}
