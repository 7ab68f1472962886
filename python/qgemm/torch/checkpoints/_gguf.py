"""Reads GGUF files. Their blocks interleave codes and scales, which become separate arrays."""

import contextlib
import math
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from qgemm.errors import Error
from qgemm.formats.format import Format, expect_one_of, get_format
from qgemm.formats.tensor import QuantizedTensor
from qgemm.torch._parts import Tensor
from qgemm.torch.checkpoints._bits import from_codes, split_rows
from qgemm.torch.modules import Weight

_PLAIN_TYPES = {"F32": torch.float32, "F16": torch.float16, "BF16": torch.bfloat16}
_FIRST_SHARD = re.compile(r"(.*)-\d{5}-of-(\d{5})\.gguf")

# In these functions, `blocks` has the bytes of each block along its last dimension.


def _gather(field: Tensor) -> Tensor:
    return field.flatten(-2).contiguous()


def _halves(field: Tensor) -> Tensor:
    return _gather(field).view(torch.float16)


def _spread(field: Tensor, bits: int, run: int) -> Tensor:
    """Each `run` bytes hold runs of as many codes, the first in their lowest `bits`."""
    runs = field.unflatten(-1, (-1, run))
    codes = [runs >> shift & (1 << bits) - 1 for shift in range(0, 8, bits)]
    return torch.stack(codes, -2).flatten(-4)


def _read_q4_0(blocks: Tensor) -> QuantizedTensor:
    format = Format("uint4", (1, 32), "float16", zero=8)
    codes = (_spread(rows, 4, 16) for rows in split_rows(blocks[..., 2:]))
    return from_codes(format, codes, _halves(blocks[..., :2]))


def _read_q8_0(blocks: Tensor) -> QuantizedTensor:
    return QuantizedTensor("int8_1x32_f16", _gather(blocks[..., 2:]), _halves(blocks[..., :2]))


def _read_mxfp4(blocks: Tensor) -> QuantizedTensor:
    codes = (_spread(rows, 4, 16) for rows in split_rows(blocks[..., 1:]))
    return from_codes(get_format("mxfp4"), codes, blocks[..., 0].contiguous())


def _read_with_minima(blocks: Tensor, name: str, codes: Iterable[Tensor]) -> QuantizedTensor:
    """Eight scales and eight minima of six bits share twelve bytes."""
    format: Any = get_format(name)
    scales, minima, mixed = blocks[..., 4:16].split(4, -1)

    def widen(first: Tensor, low: Tensor, steps: Tensor) -> QuantizedTensor:
        six = torch.cat([first & 63, low | first >> 6 << 4], -1)
        return QuantizedTensor(format.scale, six.flatten(-2), steps)

    return from_codes(
        format,
        codes,
        widen(scales, mixed & 15, _halves(blocks[..., :2])),
        offsets=widen(minima, mixed >> 4, -_halves(blocks[..., 2:4])),
    )


def _read_q4_k(blocks: Tensor) -> QuantizedTensor:
    codes = (_spread(rows, 4, 32) for rows in split_rows(blocks[..., 16:]))
    return _read_with_minima(blocks, "q4_k", codes)


def _read_q5_k(blocks: Tensor) -> QuantizedTensor:
    codes = (
        _spread(rows[..., 48:], 4, 32) | _spread(rows[..., 16:48], 1, 32) << 4
        for rows in split_rows(blocks)
    )
    return _read_with_minima(blocks, "q5_k", codes)


def _read_q6_k(blocks: Tensor) -> QuantizedTensor:
    format: Any = get_format("q6_k")
    scales, steps = blocks[..., 192:].split([16, 2], -1)
    codes = (
        _spread(rows[..., :128], 4, 64) | _spread(rows[..., 128:192], 2, 32) << 4
        for rows in split_rows(blocks)
    )
    return from_codes(format, codes, QuantizedTensor(format.scale, _gather(scales), _halves(steps)))


_READERS: dict[str, Callable[[Tensor], QuantizedTensor]] = {
    "Q4_0": _read_q4_0,
    "Q8_0": _read_q8_0,
    "Q4_K": _read_q4_k,
    "Q5_K": _read_q5_k,
    "Q6_K": _read_q6_k,
    "MXFP4": _read_mxfp4,
}


@dataclass(frozen=True)
class _Stored:
    type: str
    shape: tuple[int, ...]
    offset: int
    size: int
    block_bytes: int


def import_gguf() -> Any:
    try:
        import gguf
    except ImportError:
        raise Error("expected the package gguf for a GGUF file; pip install gguf") from None
    return gguf


def _describe_truncation(path: Path) -> str | None:
    """The library refuses a short file without saying what is missing."""
    gguf, ends = import_gguf(), []

    def note_ends(_: Any, start: int, fields: list[Any]) -> None:
        for field in fields:
            *_, extents, type, offset = field.parts
            elements, size = gguf.GGML_QUANT_SIZES[type[0]]
            size = math.prod(extents.tolist()) * size // elements
            ends.append((int(start) + int(offset[0]) + size, field.name))

    with contextlib.suppress(OSError, ValueError, LookupError):
        type("Lister", (gguf.GGUFReader,), {"_build_tensors": note_ends})(path)
        size = path.stat().st_size
        end, name = min((end, name) for end, name in ends if end > size)
        return f"tensor '{name}': expected a file of at least {end} bytes, but got {size}"
    return None


class GgufFiles:
    def __init__(self, path: Path):
        self.places: dict[str, Path] = {}
        self.architecture: str | None = None
        self._stored: dict[str, _Stored] = {}
        if shard := _FIRST_SHARD.fullmatch(path.name):
            for number in range(1, int(shard[2]) + 1):
                self._add(path.with_name(f"{shard[1]}-{number:05}-of-{shard[2]}.gguf"))
        else:
            self._add(path)

    def _add(self, path: Path) -> None:
        gguf = import_gguf()
        try:
            reader = gguf.GGUFReader(path)
        except (OSError, ValueError, LookupError, OverflowError) as error:
            problem = _describe_truncation(path) or f"cannot read the file: {error}"
            raise Error(f"{path}: error: {problem}") from None
        if reader.byte_order != "I":
            raise Error(f"{path}: error: expected a little-endian file, but got a big-endian one")
        if field := reader.get_field("general.architecture"):
            self.architecture = field.contents()
        for tensor in reader.tensors:
            self.places[tensor.name] = path
            self._stored[tensor.name] = _Stored(
                tensor.tensor_type.name,
                tuple(reversed(tensor.shape.tolist())),
                tensor.data_offset,
                tensor.n_bytes,
                gguf.GGML_QUANT_SIZES[tensor.tensor_type][1],
            )

    def read(self, name: str) -> Tensor | Weight:
        stored = self._stored[name]
        expect_one_of("its type", stored.type, (*_READERS, *_PLAIN_TYPES))
        # Not through the library's map of the file, whose pages would stay in memory.
        try:
            data = np.fromfile(self.places[name], np.uint8, stored.size, offset=stored.offset)
        except OSError as error:
            raise Error(f"cannot read the file: {error.strerror}") from None
        if data.size != stored.size:
            raise Error(f"expected {stored.size} bytes, but got {data.size}")
        if dtype := _PLAIN_TYPES.get(stored.type):
            return torch.from_numpy(data).view(dtype).view(stored.shape)
        if len(stored.shape) < 2:
            raise Error(f"expected a quantized tensor of rank 2 or more, but got {stored.shape}")
        blocks = torch.from_numpy(data).view(*stored.shape[:-1], -1, stored.block_bytes)
        return Weight(_READERS[stored.type](blocks))
