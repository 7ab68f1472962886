"""The blocks of GGUF interleave codes and scales, which become separate arrays here."""

from collections.abc import Callable, Iterable
from typing import Any

import torch

from qgemm.errors import Error
from qgemm.formats.format import Format, get_format
from qgemm.formats.tensor import QuantizedTensor
from qgemm.torch._parts import Tensor
from qgemm.torch.checkpoints._bits import from_codes, split_rows


def import_gguf() -> Any:
    try:
        import gguf
    except ImportError:
        raise Error("expected the package gguf for a GGUF file; pip install gguf") from None
    return gguf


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


def _read_q4_1(blocks: Tensor) -> QuantizedTensor:
    codes = (_spread(rows, 4, 16) for rows in split_rows(blocks[..., 4:]))
    format = get_format("uint4_offset_1x32_f16")
    return from_codes(format, codes, _halves(blocks[..., :2]), offsets=_halves(blocks[..., 2:4]))


def _spread_five_bits(fields: Tensor) -> Iterable[Tensor]:
    """Four bytes of high bits, and then the nibbles."""
    for rows in split_rows(fields):
        yield _spread(rows[..., 4:], 4, 16) | _spread(rows[..., :4], 1, 1) << 4


def _read_q5_0(blocks: Tensor) -> QuantizedTensor:
    format = get_format("uint5_sym_1x32_f16")
    return from_codes(format, _spread_five_bits(blocks[..., 2:]), _halves(blocks[..., :2]))


def _read_q5_1(blocks: Tensor) -> QuantizedTensor:
    format, codes = get_format("uint5_offset_1x32_f16"), _spread_five_bits(blocks[..., 4:])
    return from_codes(format, codes, _halves(blocks[..., :2]), offsets=_halves(blocks[..., 2:4]))


def _read_iq4_nl(blocks: Tensor) -> QuantizedTensor:
    format = Format("uint4", (1, 32), "float16", table=import_gguf().quants.IQ4_NL.kvalues)
    codes = (_spread(rows, 4, 16) for rows in split_rows(blocks[..., 2:]))
    return from_codes(format, codes, _halves(blocks[..., :2]))


def _read_q8_0(blocks: Tensor) -> QuantizedTensor:
    return QuantizedTensor("int8_1x32_f16", _gather(blocks[..., 2:]), _halves(blocks[..., :2]))


def _read_mxfp4(blocks: Tensor) -> QuantizedTensor:
    codes = (_spread(rows, 4, 16) for rows in split_rows(blocks[..., 1:]))
    return from_codes(get_format("mxfp4"), codes, blocks[..., 0].contiguous())


def _read_q2_k(blocks: Tensor) -> QuantizedTensor:
    """A byte has the scale and the minimum of 16 weights."""
    steps, both = Format("uint8", (1, 16), "float16"), blocks[..., :16].flatten(-2)
    return from_codes(
        Format("uint2", (1, 16), steps, offset=steps),
        (_spread(rows, 2, 32) for rows in split_rows(blocks[..., 16:80])),
        QuantizedTensor(steps, (both & 15).contiguous(), _halves(blocks[..., 80:82])),
        offsets=QuantizedTensor(steps, (both >> 4).contiguous(), -_halves(blocks[..., 82:])),
    )


def _read_q3_k(blocks: Tensor) -> QuantizedTensor:
    """Codes of three bits take four here. Scales have six, less 32."""
    steps = Format("int8", (1, 16), "float16")
    six = _spread(blocks[..., 96:104], 4, 8) | _spread(blocks[..., 104:108], 2, 4) << 4
    codes = (
        _spread(rows[..., 32:96], 2, 32) | _spread(rows[..., :32], 1, 32) << 2
        for rows in split_rows(blocks)
    )
    scales = QuantizedTensor(steps, six.view(torch.int8) - 32, _halves(blocks[..., 108:]))
    return from_codes(Format("uint4", (1, 16), steps, zero=4), codes, scales)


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


READERS: dict[str, Callable[[Tensor], QuantizedTensor]] = {
    "Q4_0": _read_q4_0,
    "Q4_1": _read_q4_1,
    "Q5_0": _read_q5_0,
    "Q5_1": _read_q5_1,
    "Q8_0": _read_q8_0,
    "Q2_K": _read_q2_k,
    "Q3_K": _read_q3_k,
    "Q4_K": _read_q4_k,
    "Q5_K": _read_q5_k,
    "Q6_K": _read_q6_k,
    "IQ4_NL": _read_iq4_nl,
    "MXFP4": _read_mxfp4,
}
