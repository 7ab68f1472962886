"""Weights in every format, stored and decoded by NumPy alone."""

from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

import qgemm
from qgemm import Format
from support.quantization_reference import F32, lay_out, pack, spread

_PER_32 = Format("uint8", (1, 8), "float16")
_PER_16 = Format("int8", (1, 16), "float16")
# The keys are the formats' names.
FORMATS = {
    "int4_1x32_f16": Format("int4", (1, 32), "float16"),
    "int4_1x128_bf16": Format("int4", (1, 128), "bfloat16"),
    "int4_asym_1x16": Format("int4", (1, 16), zero="int8"),
    "uint4_1x128_f16": Format("uint4", (1, 128), "float16", zero="uint8"),
    "uint4_sym_1x64_bf16": Format("uint4", (1, 64), "bfloat16", zero=8),
    "uint4_frac_1x32_f16": Format("uint4", (1, 32), "float16", zero="float16"),
    "uint4_offset_1x32_bf16": Format("uint4", (1, 32), "bfloat16", offset="bfloat16"),
    "int4_row": Format("int4", (1, None)),
    "int5_1x32_f16": Format("int5", (1, 32), "float16"),
    "uint5_1x256_bf16": Format("uint5", (1, 256), "bfloat16", zero="uint8"),
    "int6_1x128": Format("int6", (1, 128)),
    "uint6_sym_1x16_f16": Format("uint6", (1, 16), "float16", zero=32),
    "int8_row_bf16": Format("int8", (1, None), "bfloat16"),
    "int8_asym_1x32_bf16": Format("int8", (1, 32), "bfloat16", zero="int8"),
    "uint8_1x128_f16": Format("uint8", (1, 128), "float16", zero="uint8"),
    "q4_k": Format("uint4", (1, 32), _PER_32, offset=_PER_32),
    "q5_k": Format("uint5", (1, 32), _PER_32, offset=_PER_32),
    "q6_k": Format("uint6", (1, 16), _PER_16, zero=32),
    "executorch_int4": Format("uint4", (1, 32), _PER_32, zero=_PER_32),
    "executorch_int5": Format("uint5", (1, 32), _PER_32, zero=_PER_32),
    "executorch_int6": Format("uint6", (1, 16), _PER_16, zero=32),
    "nvfp4": Format("float4_e2m1fn", (1, 16), "float8_e4m3fn", has_global_scale=True),
    "mxfp4": Format("float4_e2m1fn", (1, 32), "float8_e8m0fnu"),
    "fp8_128x128": Format("float8_e4m3fn", (128, 128)),
}


def count_bits(code: str) -> int:
    return int(code.removeprefix("u").removeprefix("int").removeprefix("float").split("_")[0])


def every_code(code: str) -> Any:
    """Integers, or the floats of every bit pattern."""
    count = 1 << count_bits(code)
    if "float" in code:
        return np.arange(count, dtype=np.uint8).view(getattr(ml_dtypes, code))
    return np.arange(count) - (0 if code.startswith("u") else count // 2)


def store_plane(fields: Any, bits: int, order: str) -> Any:
    """`fields` are bytes that each hold `bits` bits of a code."""
    k = np.arange(fields.shape[1])
    place, multiple = k, 1
    if order == "pairs_v1":
        multiple, pairs = 128 // bits, 16 // bits
        place = k // multiple * multiple + (k % 8 // 2 * 2 + k % 2) * pairs + k % multiple // 8
    elif order == "executorch" and bits == 1:
        place, multiple = k // 8 * 8 + 4 * (k % 2) + k % 8 // 2, 8
    elif order == "executorch" and bits == 2:
        byte = 8 * (k // 32) + 4 * (k % 2) + k % 32 // 8
        place, multiple = 4 * byte + k % 8 // 2, 32
    stored = np.zeros((len(fields), -(-len(k) // multiple) * multiple), np.uint8)
    stored[:, place] = fields
    return pack(stored, bits)


@dataclass
class Weight:
    """Scales, zero points and offsets are arrays, or weights themselves."""

    format: Format
    codes: Any
    scales: Any
    zeros: Any = None
    offsets: Any = None
    g: float | None = None

    @np.errstate(all="ignore")
    def decode(self) -> Any:
        def each(field: Any) -> Any:
            values = field.decode() if isinstance(field, Weight) else field.astype(F32)
            return spread(values, self.format.block, self.codes.shape)

        values = self.codes.astype(F32)
        if isinstance(self.format.zero, int):
            values = values - F32(self.format.zero)
        elif self.zeros is not None:
            values = values - each(self.zeros)
        values = values * each(self.scales) * F32(self.g or 1)
        return values if self.offsets is None else values + each(self.offsets)

    def store(
        self, order: str = "plain", layout: str = "row", is_wide: bool = False
    ) -> qgemm.QuantizedTensor:
        def field(value: Any) -> Any:
            if isinstance(value, Weight):
                return value.store()
            return None if value is None else lay_out(value, layout)

        bits, codes = count_bits(self.format.code), self.codes
        fields = codes.view(np.uint8) if "float" in self.format.code else codes.astype(np.uint8)
        high = store_plane(fields >> 4, bits - 4, order) if bits in (5, 6) else None
        data = store_plane(fields, bits if high is None else 4, order)
        if is_wide:
            data = np.ascontiguousarray(np.pad(data, [(0, 0), (0, -data.shape[1] % 4)])).view("<u4")
        return qgemm.QuantizedTensor(
            self.format,
            data,
            field(self.scales),
            self.g,
            zero_points=field(self.zeros),
            offsets=field(self.offsets),
            high_bits=high,
            scale_layout=layout,
            order=order,
            shape=codes.shape,
        )


def make_weight(format: Format, n: int, k: int, seed: int = 1) -> Weight:
    """Random codes, and so few bits in the rest that sums with small integers are exact."""
    random = np.random.default_rng(seed)
    blocks = [
        -(-extent // size) if size else 1 for extent, size in zip((n, k), format.block, strict=True)
    ]

    def draw(type: Any, values: Any, step: float, largest: int) -> Any:
        if not isinstance(type, Format):
            return random.choice(values, blocks).astype(type)
        codes = random.integers(0 if type.code == "uint8" else -largest, largest + 1, blocks)
        steps = random.choice([step, 2 * step], (blocks[0], -(-blocks[1] // (type.block[1] or 1))))
        return Weight(type, codes, steps.astype(str(type.scale)))

    codes = every_code(format.code)
    if format.code.startswith("float8"):
        codes = (np.arange(-8, 9) / 2).astype(format.code)
    scales = [2, 4, 8] if format.scale == "float8_e8m0fnu" else [3, 4, 5, 6, 7]
    weight = Weight(
        format, random.choice(codes, (n, k)), draw(format.scale, np.array(scales) / 64, 2**-9, 15)
    )
    if format.has_zero_points:
        is_integer = isinstance(format.zero, str) and "int" in format.zero
        weight.zeros = draw(format.zero, codes if is_integer else codes / 2 + 0.25, 0.25, 31)
    if format.offset:
        weight.offsets = draw(format.offset, np.arange(-31, 8) / 32, -(2**-7), 63)
    if format.has_global_scale:
        weight.g = 0.75
    return weight
