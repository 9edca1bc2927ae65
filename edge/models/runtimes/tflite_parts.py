"""Parts of a TFLite graph, each as a file of its own in memory."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
from ai_edge_litert import schema_py_generated as schema

_CODES = schema.BuiltinOperator
_CELLWISE = (_CODES.LOGISTIC, _CODES.MUL, _CODES.ADD, _CODES.QUANTIZE, _CODES.DEQUANTIZE)
_CONVOLUTIONS = {
    _CODES.CONV_2D: schema.Conv2DOptions,
    _CODES.DEPTHWISE_CONV_2D: schema.DepthwiseConv2DOptions,
}
_INPUTS_SLOT, _OUTPUTS_SLOT, _OPERATORS_SLOT = 6, 8, 10  # in the table of a subgraph


@dataclass(frozen=True)
class Branch:
    content: bytes
    source: int  # the tensor of the whole graph that it takes
    channels: int  # of its output
    reach_cells: int  # an output cell depends on none that is further away


class TfliteParts:
    def __init__(self, content: bytes) -> None:
        self._content = content
        self._file = schema.Model.GetRootAs(content)
        self._graph = graph = self._file.Subgraphs(0)
        self.inputs: list[int] = _listed(graph.InputsAsNumpy())
        self.outputs: list[int] = _listed(graph.OutputsAsNumpy())
        self._operators = [graph.Operators(index) for index in range(graph.OperatorsLength())]
        self._reads = [_listed(operator.InputsAsNumpy()) for operator in self._operators]
        self._maker = {
            tensor: index
            for index, operator in enumerate(self._operators)
            for tensor in _listed(operator.OutputsAsNumpy())
        }

    def local_branch(self, output: int) -> Branch | None:
        """The operators that only this output needs, if they slide over one map of features."""
        own = self._needed_for([output]) - self._needed_for(set(self.outputs) - {output})
        read = {tensor for index in own for tensor in self._reads[index]}
        sources = [tensor for tensor in read & set(self._maker) if self._maker[tensor] not in own]
        reaches = [reach for index in own if (reach := self._reach_cells(index)) is not None]
        if len(sources) != 1 or len(reaches) < len(own) or read & {*self.inputs}:
            return None
        content = self.section(sources, [output])
        return Branch(content, sources[0], self._shape(output)[-1], sum(reaches))

    def taking_signed_bytes(self) -> bytes | None:
        """The graph without its first operator, if that only takes 128 off the input's bytes."""
        if len(self.inputs) != 1 or self._reads[:1] != [self.inputs]:
            return None
        made = _listed(self._operators[0].OutputsAsNumpy())
        if self._code(0) != _CODES.QUANTIZE or any(self.inputs[0] in r for r in self._reads[1:]):
            return None
        before, after = (self._graph.Tensors(tensor) for tensor in (*self.inputs, *made))
        if (before.Type(), after.Type()) != (schema.TensorType.UINT8, schema.TensorType.INT8):
            return None
        old, new = before.Quantization(), after.Quantization()
        if not (old and new and old.ScaleLength() == new.ScaleLength() == 1):
            return None
        is_shift = (old.Scale(0), old.ZeroPoint(0) - 128) == (new.Scale(0), new.ZeroPoint(0))
        # An operator that no output needs may have a side effect, which a section would lose.
        keeps_all = len(self._needed_for(self.outputs)) == len(self._operators)
        return self.section(made, self.outputs) if is_shift and keeps_all else None

    def section(self, inputs: Sequence[int], outputs: Sequence[int]) -> bytes:
        """With no more inputs and outputs than the whole graph has.

        The graph's lists are shortened in place, because packing a file anew takes far longer.
        """
        content = bytearray(self._content)
        table = self._graph._tab

        def listed(slot: int) -> np.ndarray:
            """The list's length, followed by its items."""
            field = table.Offset(slot)
            return np.frombuffer(
                content, "<i4", table.VectorLen(field) + 1, table.Vector(field) - 4
            )

        kept = np.array(sorted(self._needed_for(outputs, given=inputs)))
        # Each item is the distance in bytes from its own place to its operator.
        distances = listed(_OPERATORS_SLOT)[1:][kept] + 4 * (kept - np.arange(len(kept)))
        for slot, items in (
            (_INPUTS_SLOT, inputs),
            (_OUTPUTS_SLOT, outputs),
            (_OPERATORS_SLOT, distances),
        ):
            listed(slot)[: len(items) + 1] = len(items), *items
        return bytes(content)

    def _needed_for(self, tensors: Collection[int], given: Collection[int] = ()) -> set[int]:
        needed, pending = set(), list(tensors)
        while pending:
            tensor = pending.pop()
            if tensor in self._maker and tensor not in given and self._maker[tensor] not in needed:
                needed.add(self._maker[tensor])
                pending += self._reads[self._maker[tensor]]
        return needed

    def _reach_cells(self, index: int) -> int | None:
        """None unless the operator treats each cell alike, and keeps the map's size."""
        operator, reads, code = self._operators[index], self._reads[index], self._code(index)
        if code in (_CODES.MUL, _CODES.ADD):
            constants = [self._shape(tensor) for tensor in reads if tensor not in self._maker]
            return 0 if all(np.prod(shape[:-1]) == 1 for shape in constants) else None
        if code not in _CONVOLUTIONS:
            return 0 if code in _CELLWISE else None
        options, table = _CONVOLUTIONS[code](), operator.BuiltinOptions()
        options.Init(table.Bytes, table.Pos)
        window = max(self._shape(reads[1])[1:3])
        steps = options.StrideH(), options.StrideW()
        gaps = options.DilationHFactor(), options.DilationWFactor()
        keeps_size = max(steps) == 1 and (window == 1 or options.Padding() == schema.Padding.SAME)
        return window // 2 * max(gaps) if keeps_size else None

    def _code(self, index: int) -> int:
        entry = self._file.OperatorCodes(self._operators[index].OpcodeIndex())
        return entry.BuiltinCode() or entry.DeprecatedBuiltinCode()

    def _shape(self, tensor: int) -> list[int]:
        entry = self._graph.Tensors(tensor)
        return [entry.Shape(axis) for axis in range(entry.ShapeLength())]


def _listed(tensors: np.ndarray | int) -> list[int]:
    """The schema gives 0 for a list that is left out."""
    return tensors.tolist() if isinstance(tensors, np.ndarray) else []
