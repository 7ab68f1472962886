"""Moves integer codes between packings. Words are little-endian, and fill from their low bits."""

from collections.abc import Iterable
from typing import Any

import torch

from qgemm.errors import Error
from qgemm.formats.format import Format
from qgemm.formats.tensor import QuantizedTensor
from qgemm.ir.types import Block
from qgemm.runtime.arrays import name_type
from qgemm.torch._parts import Tensor

# The narrowest codes of qgemm that hold each width.
_WIDTHS = {1: 2, 2: 2, 3: 4, 4: 4, 5: 5, 6: 6, 7: 8, 8: 8}
_PIECE_BYTES = 1 << 20
# There, launches take the time of a small piece.
_PIECE_BYTES_ON_GPU = 1 << 25


def name_code(bits: object, is_signed: bool = False) -> str:
    if type(bits) is not int or bits not in _WIDTHS:
        raise Error(f"expected codes of 1 to 8 bits, but got {bits!r}")
    return f"{'int' if is_signed else 'uint'}{_WIDTHS[bits]}"


def unpack(words: Tensor, bits: int, count: int) -> Tensor:
    """The `count` fields of each row, which is a stream of bits, as uint8."""
    needed = -(-count * bits // (8 * words.element_size()))
    if words.is_floating_point() or words.ndim < 2 or words.shape[-1] != needed:
        raise Error(
            f"expected rows of {needed} integers for {count} fields of {bits} bits, "
            f"but got {name_type(words.dtype)} of shape {tuple(words.shape)}"
        )
    data = words.contiguous().view(-1).view(torch.uint8).view(*words.shape[:-1], -1)
    if 8 % bits == 0:
        fields = [data >> shift & (1 << bits) - 1 for shift in range(0, 8, bits)]
        return torch.stack(fields, -1).flatten(-2)[..., :count]
    stream = unpack(data, 1, 8 * data.shape[-1])[..., : count * bits]
    return _join(stream, 1, bits)


def _join(fields: Tensor, bits: int, count: int) -> Tensor:
    """Puts each `count` neighbours in one byte."""
    if rest := -fields.shape[-1] % count:
        fields = torch.nn.functional.pad(fields, (0, rest))
    joined = fields[..., ::count].contiguous()
    for index in range(1, count):
        joined = joined | fields[..., index::count] << index * bits
    return joined


def split_rows(tensor: Tensor) -> Iterable[Tensor]:
    """Pieces to unpack in turn, because unpacking takes many times their memory."""
    size = _PIECE_BYTES_ON_GPU if tensor.is_cuda else _PIECE_BYTES
    rows = size * len(tensor) // max(tensor.nbytes, 1) if tensor.ndim > 1 else len(tensor)
    pieces: Iterable[Tensor] = tensor.split(max(rows, 1))
    return pieces


def from_codes(
    format: Format, pieces: Iterable[Tensor], scales: Any, **others: Any
) -> QuantizedTensor:
    """`pieces` has a byte for each code, some rows at a time."""
    packed: dict[str, list[Tensor]] = {name: [] for name in format.planes}
    for piece in pieces:
        rest = piece.view(torch.uint8)
        for name, bits in format.planes.items():
            packed[name].append(_join(rest & (1 << bits) - 1, bits, 8 // bits))
            rest = rest >> bits
    planes = {name: torch.cat(each) for name, each in packed.items()}
    shape = *planes["data"].shape[:-1], piece.shape[-1]
    return QuantizedTensor(format, scales=scales, shape=shape, **planes, **others)


def describe_fields(
    bits: int, block: Block, scales: Tensor, zeros: Tensor | None
) -> tuple[Format, Tensor | None]:
    """The format of `(fields - zeros) * scales`, and the zero points if it needs an array."""
    code, middle, scale = name_code(bits), 1 << bits - 1, name_type(scales.dtype)
    if zeros is None or bool((zeros == middle).all()):
        return Format(code, block, scale, zero=middle), None
    return Format(code, block, scale, has_zero_points=True), zeros.contiguous()
