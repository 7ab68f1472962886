"""Writes one MLIR function."""

import itertools
from collections.abc import Callable, Sequence

import numpy as np

from qgemm.ir.types import Array
from qgemm.onnx._scalars import Body, Scalar, to_bits, to_literal
from qgemm.onnx._tensors import (
    U8,
    Block,
    Constant,
    Decoded,
    Dynamic,
    Extent,
    Picked,
    Shape,
    Tensor,
    Type,
    Value,
    broadcast_shapes,
)


def to_location(place: str) -> str:
    """Diagnostics show it where they would show a file's name."""
    escaped = "".join(
        chr(byte) if 32 <= byte < 127 and byte not in b'"\\' else f"\\{byte:02X}"
        for byte in place.encode(errors="replace")
    )
    return f'loc("{escaped}":0:0)'


def spell_block(block: Block) -> str:
    return f"[{', '.join('all' if size is None else str(size) for size in block)}]"


def spell_format(codes: Type, block: Block, scales: Type, zeros: Type | None) -> str:
    fields = [codes.mlir, *["unsigned"] * codes.is_unsigned, f"block = {spell_block(block)}"]
    fields += [f"scale = {scales.mlir}", *([f"zero = {zeros.mlir}"] if zeros else [])]
    return f"format(#qgemm.format<{', '.join(fields)}>)"


def _pack(type: Type, array: Array) -> Array:
    """The bytes that `qgemm.unpack` reads."""
    per_byte = 8 // type.bits
    bits = to_bits(type, array)
    packed = np.zeros((*array.shape[:-1], -(-array.shape[-1] // per_byte)), np.uint8)
    for place in range(per_byte):
        part = bits[..., place::per_byte]
        packed[..., : part.shape[-1]] |= part << place * type.bits
    return packed


class Builder:
    def __init__(self, strict: bool, one_kernel: bool):
        self.strict = strict
        self._attributes = ["qgemm.as_written"] * strict + ["qgemm.one_kernel"] * one_kernel
        self.location = to_location("the model")
        self.weights: list[Array] = []
        # By a tensor of indices and the extent that it picks from: the same, never negative.
        self.indices: dict[tuple[Tensor, int], Tensor] = {}
        self._names = (f"%v{number}" for number in itertools.count())
        self._arguments: list[str] = []
        self._lines: list[str] = []
        self._sizes: dict[Extent, str] = {}
        self._written: dict[Tensor, Value] = {}

    def finish(self, results: Sequence[Tensor]) -> str:
        values = [self.write(result) for result in results]
        types = ", ".join(value.mlir for value in values)
        attributes = f" attributes {{{', '.join(self._attributes)}}}" if self._attributes else ""
        lines = [*self._lines, f"return {', '.join(value.name for value in values)} : {types}"]
        header = f"func.func @main({', '.join(self._arguments)}) -> ({types}){attributes} {{"
        return "\n  ".join([header, *lines]) + "\n}\n"

    def argument(self, type: Type, shape: Shape) -> Value:
        value = Value(type, shape, f"%arg{len(self._arguments)}")
        self._arguments.append(f"{value.name}: {value.mlir} {self.location}")
        for dim, extent in enumerate(shape):
            if isinstance(extent, Dynamic) and extent not in self._sizes:
                text = f"tensor.dim {value.name}, {self.size(dim)} : {value.mlir}"
                self._sizes[extent] = self.emit_names(1, text)[0]
        return value

    def emit_names(self, results: int, text: str, location: str | None = None) -> list[str]:
        names = list(itertools.islice(self._names, results))
        self._lines.append(f"{', '.join(names)} = {text} {location or self.location}")
        return names

    def emit(self, result: Tensor, text: str, location: str | None = None) -> Value:
        return Value(result.type, result.shape, self.emit_names(1, text, location)[0])

    def size(self, extent: Extent) -> str:
        """A value of type index."""
        if extent not in self._sizes:
            if isinstance(extent, int):
                text = f"arith.constant {extent} : index"
            else:
                *others, last = extent.symbols
                rest = Dynamic(tuple(others), extent.factor) if others else extent.factor
                text = f"arith.muli {self.size(rest)}, {self.size(Dynamic((last,)))} : index"
            self._sizes[extent] = self.emit_names(1, text)[0]
        return self._sizes[extent]

    def extents(self, shape: Shape) -> str:
        return ", ".join(str(e) if isinstance(e, int) else self.size(e) for e in shape)

    def dynamic_sizes(self, shape: Shape) -> str:
        return self.extents(tuple(extent for extent in shape if isinstance(extent, Dynamic)))

    def empty(self, type: Type, shape: Shape) -> Value:
        result = Tensor(type, shape)
        return self.emit(result, f"tensor.empty({self.dynamic_sizes(shape)}) : {result.mlir}")

    def write(self, tensor: Tensor) -> Value:
        """Writes the ops of a tensor that has had none so far."""
        if isinstance(tensor, Value):
            return tensor
        if tensor not in self._written:
            if 0 in tensor.shape:
                self._written[tensor] = self.empty(tensor.type, tensor.shape)
            elif isinstance(tensor, Constant):
                self._written[tensor] = self._write_constant(tensor)
            elif isinstance(tensor, Picked):
                self._written[tensor] = self._write_picked(tensor)
            else:
                assert isinstance(tensor, Decoded)
                self._written[tensor] = self._write_decoded(tensor)
        return self._written[tensor]

    def _write_constant(self, tensor: Constant) -> Value:
        type, array = tensor.type, tensor.array
        if all(n == 1 or step == 0 for n, step in zip(array.shape, array.strides, strict=True)):
            literal = to_literal(type, array.flat[0])
            return self.emit(tensor, f"arith.constant dense<{literal}> : {tensor.mlir}")
        if type.is_packed:
            return self.unpack(Constant.of(U8, _pack(type, array)), type, array.shape[-1])
        self.weights.append(np.ascontiguousarray(array))
        return self.argument(type, tensor.shape)

    def _write_decoded(self, tensor: Decoded) -> Value:
        codes = self.write(tensor.codes)
        zeros = self.write(tensor.zeros) if tensor.zeros else None
        if tensor.scales is None:
            if zeros is None:
                return self.cast(codes, tensor.type)
            return self.map(lambda a, b: a.cast(tensor.type) - b.cast(tensor.type), codes, zeros)
        scales = self.write(tensor.scales)
        text = f"qgemm.dequantize {codes.name}, {scales.name} "
        if zeros:
            text += f"zero({zeros.name} : {zeros.mlir}) "
        text += spell_format(codes.type, tensor.block, scales.type, zeros.type if zeros else None)
        text += f" : {codes.mlir}, {scales.mlir} -> {tensor.mlir}"
        return self.emit(tensor, text, tensor.location)

    def _write_picked(self, tensor: Picked) -> Value:
        source, at = self.write(tensor.source), self.write(tensor.indices)
        text = f"qgemm.take {source.name}[{at.name}] : {source.mlir}, {at.mlir} -> {tensor.mlir}"
        return self.emit(tensor, text)

    def unpack(self, bytes: Tensor, type: Type, length: int) -> Value:
        source, result = self.write(bytes), Tensor(type, (*bytes.shape[:-1], length))
        if type.mlir == source.type.mlir:
            return Value(type, result.shape, source.name)
        return self.emit(result, f"qgemm.unpack {source.name} : {source.mlir} -> {result.mlir}")

    def generic(
        self,
        shape: Shape,
        reads: Sequence[tuple[Tensor, Sequence[str]]],
        function: Callable[..., Scalar],
    ) -> Value:
        """Each element is `function` of one element of each tensor, whose indices are affine
        expressions of d0, d1 and so on."""
        inputs = [self.write(tensor) for tensor, _ in reads]
        body = Body(self._names)
        scalars = [Scalar(body, next(self._names), each.type) for each in inputs]
        result = function(*scalars)
        empty = self.empty(result.type, shape)
        if 0 in shape:
            return empty
        loops = [f"d{dim}" for dim in range(len(shape))]
        maps = ", ".join(
            f"affine_map<({', '.join(loops)}) -> ({', '.join(index)})>"
            for index in (*(index for _, index in reads), loops)
        )
        iterators = ", ".join(['"parallel"'] * len(shape))
        names, types = ", ".join(i.name for i in inputs), ", ".join(i.mlir for i in inputs)
        scalars.append(Scalar(body, next(self._names), result.type))
        lines = [
            f"linalg.generic {{indexing_maps = [{maps}], iterator_types = [{iterators}]}}",
            f"    ins({names} : {types}) outs({empty.name} : {empty.mlir}) {{",
            f"^bb0({', '.join(f'{s.name}: {s.type.mlir}' for s in scalars)}):",
            *(f"  {line} {self.location}" for line in body.lines),
            f"  linalg.yield {result.name} : {result.type.mlir}",
            f"}} -> {empty.mlir}",
        ]
        return self.emit(empty, "\n  ".join(lines))

    def map(
        self, function: Callable[..., Scalar], *tensors: Tensor, shape: Shape | None = None
    ) -> Value:
        """Applies `function` to each element, with NumPy's broadcasting."""
        domain = shape or broadcast_shapes(*(tensor.shape for tensor in tensors))

        def index(tensor: Tensor) -> list[str]:
            dims = enumerate(tensor.shape, len(domain) - tensor.rank)
            return [f"d{dim}" if extent == domain[dim] else "0" for dim, extent in dims]

        return self.generic(domain, [(tensor, index(tensor)) for tensor in tensors], function)

    def cast(self, tensor: Tensor, type: Type) -> Value:
        if tensor.type == type:
            return self.write(tensor)
        return self.map(lambda x: x.cast(type), tensor)

    def repeat_blocks(self, tensor: Tensor, block: Block, shape: Shape) -> Value:
        """Gives each element of `shape` the entry of its block."""
        index = ["0" if n is None else f"d{dim} floordiv {n}" for dim, n in enumerate(block)]
        return self.generic(shape, [(tensor, index)], lambda x: x)
