"""Builds a model's function. Constants, decoding and gathers get their ops when they are used."""

from collections.abc import Callable, Sequence

import numpy as np

from qgemm import ir
from qgemm.ir import Block, Dynamic, Index, Scalar, Tensor, Type, Value
from qgemm.ir.scalars import to_bits
from qgemm.ir.types import U8, Array
from qgemm.onnx._tensors import Constant, Decoded, Picked, Shape, broadcast_shapes


def _pack(type: Type, array: Array) -> Array:
    """The bytes that `qgemm.unpack` reads."""
    per_byte = 8 // type.bits
    bits = to_bits(type, array)
    packed = np.zeros((*array.shape[:-1], -(-array.shape[-1] // per_byte)), np.uint8)
    for place in range(per_byte):
        part = bits[..., place::per_byte]
        packed[..., : part.shape[-1]] |= part << place * type.bits
    return packed


class Builder(ir.Builder):
    def __init__(self, strict: bool, opset: int):
        super().__init__()
        self.strict, self.opset = strict, opset
        self.weights: list[Array] = []
        # By a tensor of indices and the extent that it picks from: the same, never negative.
        self.indices: dict[tuple[Tensor, int], Tensor] = {}
        self._written: dict[Tensor, Value] = {}

    def input(self, type: Type, shape: Shape) -> Value:
        value = self.argument(type, shape)
        for extent in shape:
            if isinstance(extent, Dynamic):
                self.size(extent)
        return value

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
                self._written[tensor] = self.take(*map(self.write, (tensor.source, tensor.indices)))
            else:
                assert isinstance(tensor, Decoded)
                self._written[tensor] = self._write_decoded(tensor)
        return self._written[tensor]

    def _write_constant(self, tensor: Constant) -> Value:
        type, array = tensor.type, tensor.array
        if all(n == 1 or step == 0 for n, step in zip(array.shape, array.strides, strict=True)):
            return self.splat(array.flat[0], type, tensor.shape)
        if type.is_packed:
            return self.unpack_bytes(Constant.of(U8, _pack(type, array)), type, array.shape[-1])
        self.weights.append(np.ascontiguousarray(array))
        return self.argument(type, tensor.shape)

    def _write_decoded(self, tensor: Decoded) -> Value:
        codes = self.write(tensor.codes)
        zeros = self.write(tensor.zeros) if tensor.zeros else None
        if tensor.scales is None:
            if zeros is None:
                return self.cast(codes, tensor.type)
            return self.map(lambda a, b: a.cast(tensor.type) - b.cast(tensor.type), codes, zeros)
        parts = {"scales": self.write(tensor.scales)} | ({"zero_points": zeros} if zeros else {})
        place, self.place = self.place, tensor.place
        value = self.dequantize(codes, tensor.block, parts, tensor.type)
        self.place = place
        return value

    def unpack_bytes(self, bytes: Tensor, type: Type, length: int) -> Value:
        source = self.write(bytes)
        if type.mlir == source.type.mlir:
            return source.view(type)
        return self.unpack(source, Tensor(type, (*bytes.shape[:-1], length)))

    def rearrange(self, tensor: Tensor, shape: Shape, index: Sequence[Index | int]) -> Value:
        """Each element of the result is that of `tensor` at `index`."""
        return self.generic(shape, [(self.write(tensor), index)], lambda x: x)

    def map(
        self, function: Callable[..., Scalar], *tensors: Tensor, shape: Shape | None = None
    ) -> Value:
        """Applies `function` to each element, with NumPy's broadcasting."""
        domain = shape or broadcast_shapes(*(tensor.shape for tensor in tensors))

        def index(tensor: Tensor) -> list[Index | int]:
            dims = enumerate(tensor.shape, len(domain) - tensor.rank)
            return [ir.loops(len(domain))[dim] if n == domain[dim] else 0 for dim, n in dims]

        return self.generic(domain, [(self.write(each), index(each)) for each in tensors], function)

    def cast(self, tensor: Tensor, type: Type) -> Value:
        if tensor.type == type:
            return self.write(tensor)
        return self.map(lambda x: x.cast(type), tensor)

    def repeat_blocks(self, tensor: Tensor, block: Block, shape: Shape) -> Value:
        """Gives each element of `shape` the entry of its block."""
        loops = zip(ir.loops(len(shape)), block, strict=True)
        return self.rearrange(tensor, shape, [loop // n if n else 0 for loop, n in loops])
