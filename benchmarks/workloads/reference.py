"""Decodes quantized arrays with PyTorch alone."""

from collections.abc import Sequence

import torch

import qgemm
from qgemm.formats.format import REAL_TYPES, get_format
from workloads.inputs import Tensor

E2M1_MAGNITUDES = 0, 0.5, 1, 1.5, 2, 3, 4, 6


def _read_plane(stored: Tensor, bits: int, is_repacked: bool) -> Tensor:
    shifts = torch.arange(0, 8, bits, dtype=torch.uint8)
    fields = (stored.view(torch.uint8)[:, :, None] >> shifts) & (2**bits - 1)
    if is_repacked:
        fields = fields.reshape(len(stored), -1, 8, 16 // bits).transpose(2, 3)
    return fields.reshape(len(stored), -1)


def read_codes(format: qgemm.Format, parts: dict[str, Tensor], k: int, repacked: bool) -> Tensor:
    """The value of each code, before its zero point and its scale."""
    has_planes = "high_bits" in parts
    fields = _read_plane(parts["data"], 4 if has_planes else format.bits, repacked)[:, :k]
    if has_planes:
        fields = fields + 16 * _read_plane(parts["high_bits"], format.bits - 4, repacked)[:, :k]
    if format.code == "float4_e2m1fn":
        magnitudes = torch.tensor(E2M1_MAGNITUDES)
        return torch.cat([magnitudes, -magnitudes])[fields.int()]
    if format.code.startswith("float8"):
        return fields.view(getattr(torch, format.code)).float()
    half = 2 ** (format.bits - 1)
    return fields.float() if format.is_unsigned else (fields ^ half).float() - half


def _decode(format: qgemm.Format, parts: dict[str, Tensor], k: int, repacked: bool) -> Tensor:
    values = read_codes(format, parts, k, repacked)

    def spread(name: str, type: object) -> Tensor:
        rows, columns = format.block[0] or len(values), format.block[1] or k
        if isinstance(type, qgemm.Format):
            inner = {
                key.removeprefix(f"{name}_"): t for key, t in parts.items() if key.startswith(name)
            }
            each = _decode(type, inner, -(-k // columns), False)
        elif type == "float8_e8m0fnu":
            each = torch.exp2(parts[name].view(torch.uint8).float() - 127)
        else:
            each = parts[name].float()
        return each.repeat_interleave(rows, 0).repeat_interleave(columns, 1)[: len(values), :k]

    if format.zero is not None:
        values -= (
            format.zero if isinstance(format.zero, int) else spread("zero_points", format.zero)
        )
    values *= spread("scales", format.scale)
    if format.has_global_scale:
        values *= parts["global_scale"]
    return values if format.offset is None else values + spread("offsets", format.offset)


def name_parts(format: str, arrays: Sequence[Tensor], k: int) -> dict[str, Tensor]:
    return dict(zip(qgemm.TensorSpec(get_format(format), (1, k)).parts, arrays, strict=False))


def decode(format: str, arrays: Sequence[Tensor], k: int, repacked: bool = False) -> Tensor:
    """The f32 matrix of `k` columns that the first of `arrays` store. `format` may be a type."""
    if format in REAL_TYPES:
        return arrays[0].float()
    return _decode(get_format(format), name_parts(format, arrays, k), k, repacked)
