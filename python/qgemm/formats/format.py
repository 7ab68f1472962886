"""Quantized formats and their names."""

import functools
import numbers
import re
from dataclasses import KW_ONLY, dataclass, field, replace

from qgemm.errors import Error
from qgemm.ir.types import TYPES, Block

REAL_TYPES = ("float32", "float16", "bfloat16")
_SCALE_TYPES = (*REAL_TYPES, "float8_e4m3fn", "float8_e5m2", "float8_e8m0fnu")
_CODE_TYPES = (
    *("float8_e4m3fn", "float8_e5m2", "float6_e2m3fn", "float6_e3m2fn", "float4_e2m1fn"),
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (2, 4, 5, 6, 8, 16)),
)


def expect_one_of(what: str, found: object, choices: tuple[str, ...]) -> None:
    if not isinstance(found, str) or found not in choices:
        raise Error(f"expected {what} to be one of {', '.join(choices)}, but got {found!r}")


@dataclass(frozen=True)
class Format:
    """An element is `(code - zero) * scale * global scale + offset`. Types have NumPy's names.

    `block` gives the extents of a block along the last dimensions; None spans a dimension.
    Earlier dimensions are spanned too if the first extent is None, and otherwise have extent 1.

    `scale`, `zero` and `offset` are the types of arrays with an element per block. Each may be a
    `Format` instead, if that array is quantized itself. `zero` may also be an integer, which is
    then every block's zero point. `has_zero_points` alone means integers of at least a byte.

    With a `table` of 16 numbers, an element is `table[code] * scale` instead.
    """

    code: str
    block: Block
    scale: "str | Format" = "float32"
    has_zero_points: bool = False
    has_global_scale: bool = False
    _: KW_ONLY
    zero: "str | int | Format | None" = None
    offset: "str | Format | None" = None
    table: tuple[float, ...] | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        expect_one_of("the code type", self.code, _CODE_TYPES)
        block = tuple(self.block) if isinstance(self.block, tuple | list) else ()
        if not block or not all(n is None or (type(n) is int and n > 0) for n in block):
            raise Error(f"expected a block of positive integers or None, but got {self.block!r}")
        object.__setattr__(self, "block", block)
        if self.has_zero_points or self.zero is not None:
            self._settle_zero()
        _check_field("scale", self.scale, _SCALE_TYPES)
        if self.offset is not None:
            _check_field("offset", self.offset, REAL_TYPES)
        if self.table is not None:
            self._settle_table()

    def _settle_table(self) -> None:
        table = tuple(self.table) if isinstance(self.table, tuple | list) else ()
        if len(table) != 16 or not all(
            isinstance(n, numbers.Real) and abs(n) < 1e38 for n in table
        ):
            raise Error(f"expected a table of 16 finite numbers, but got {self.table!r:.200}")
        if self.code != "uint4" or self.zero is not None or self.offset or self.has_global_scale:
            raise Error(f"expected only uint4 codes and scales with a table, but got {self}")
        object.__setattr__(self, "table", tuple(map(float, table)))

    def _settle_zero(self) -> None:
        if "int" not in self.code:
            raise Error(f"expected integer codes with zero points, but got {self.code}")
        if self.zero is None:
            object.__setattr__(self, "zero", self.integer_zero_type)
        is_constant = type(self.zero) is int
        object.__setattr__(self, "has_zero_points", not is_constant)
        if not is_constant:
            _check_field("zero point", self.zero, (self.integer_zero_type, *REAL_TYPES))
            return
        least, greatest = TYPES[self.code].limits
        if self.zero not in range(least, greatest + 1):
            raise Error(f"expected a zero point that is a code of {self.code}, but got {self.zero}")

    @property
    def bits(self) -> int:
        return TYPES[self.code].bits

    @property
    def is_unsigned(self) -> bool:
        return self.code.startswith("u")

    @property
    def planes(self) -> dict[str, int]:
        """The arrays that hold the codes, lowest bits first, and the bits of a code in each."""
        return {"data": 4, "high_bits": self.bits - 4} if 4 < self.bits < 8 else {"data": self.bits}

    @property
    def codes_per_item(self) -> int:
        """How many codes share an element of the data."""
        return max(8 // self.planes["data"], 1)

    @property
    def data_type(self) -> str:
        return "uint8" if self.codes_per_item > 1 else self.code

    @property
    def integer_zero_type(self) -> str:
        """Zero points are never packed."""
        return re.sub("int[2456]", "int8", self.code)

    @property
    def per_block(self) -> "dict[str, str | Format]":
        """The name and the type of each array that has an element per block."""
        fields = {"scales": self.scale, "zero_points": self.zero, "offsets": self.offset}
        return {name: type for name, type in fields.items() if isinstance(type, str | Format)}

    @property
    def is_two_level(self) -> bool:
        """Whether any of those arrays is quantized itself."""
        return any(isinstance(type, Format) for type in self.per_block.values())

    def block_for(self, rank: int) -> Block:
        """The block of a tensor of `rank` dimensions."""
        extended = (self.block[0] and 1,) * rank + self.block
        return extended[len(extended) - rank :]


def _check_field(what: str, type: object, choices: tuple[str, ...]) -> None:
    if not isinstance(type, Format):
        expect_one_of(f"the {what} type", type, choices)
    elif type.block[:-1] != (1,):
        raise Error(f"expected blocks of one row in the format of a {what}, but got {type.block}")


# A byte for each 32 weights times an f16 step for each 256, and the same for each 16.
_STEPS_OF_32 = Format("uint8", (1, 8), "float16")
_STEPS_OF_16 = Format("int8", (1, 16), "float16")
_STANDARD = {
    "nvfp4": Format("float4_e2m1fn", (1, 16), "float8_e4m3fn", has_global_scale=True),
    "mxfp4": Format("float4_e2m1fn", (1, 32), "float8_e8m0fnu"),
    "mxfp6": Format("float6_e2m3fn", (1, 32), "float8_e8m0fnu"),
    "mxfp6_e3m2": Format("float6_e3m2fn", (1, 32), "float8_e8m0fnu"),
    "mxfp8": Format("float8_e4m3fn", (1, 32), "float8_e8m0fnu"),
    "mxfp8_e5m2": Format("float8_e5m2", (1, 32), "float8_e8m0fnu"),
    "q4_k": Format("uint4", (1, 32), _STEPS_OF_32, offset=_STEPS_OF_32),
    "q5_k": Format("uint5", (1, 32), _STEPS_OF_32, offset=_STEPS_OF_32),
    "q6_k": Format("uint6", (1, 16), _STEPS_OF_16, zero=32),
    "executorch_int4": Format("uint4", (1, 32), _STEPS_OF_32, zero=_STEPS_OF_32),
    "executorch_int5": Format("uint5", (1, 32), _STEPS_OF_32, zero=_STEPS_OF_32),
    "executorch_int6": Format("uint6", (1, 16), _STEPS_OF_16, zero=32),
}
_FLOAT_CODES = {"fp8": "float8_e4m3fn", "fp8_e5m2": "float8_e5m2"}
_BLOCKS: dict[str, Block] = {"tensor": (None, None), "row": (1, None), "column": (None, 1)}
_SCALES = {None: "float32", "f16": "float16", "bf16": "bfloat16", "e8m0": "float8_e8m0fnu"}
_NAME = re.compile(
    r"(?P<code>fp8|fp8_e5m2|u?int(?:2|4|5|6|8|16))(?:_(?P<shift>asym|sym|frac|offset))?"
    r"_(?P<block>tensor|row|column|[0-9]{1,10}x[0-9]{1,10})(?:_(?P<scale>f16|bf16|e8m0))?"
)


@functools.lru_cache(256)
def _parse(name: str) -> Format:
    if name in _STANDARD:
        return _STANDARD[name]
    parts = _NAME.fullmatch(name)
    if parts is None:
        raise Error(
            f"expected one of the formats {', '.join(_STANDARD)}, or a name such as fp8_tensor, "
            f"fp8_row, fp8_1x128, int8_column, int8_asym_row or uint4_1x32_f16, but got {name!r}"
        )
    symmetric = Format(
        _FLOAT_CODES.get(parts["code"], parts["code"]),
        _BLOCKS.get(parts["block"]) or tuple(map(int, parts["block"].split("x"))),
        _SCALES[parts["scale"]],
    )
    match parts["shift"], symmetric.is_unsigned:
        case ("asym", _) | (None, True):
            return replace(symmetric, has_zero_points=True)
        case "sym", True:
            return replace(symmetric, zero=1 << symmetric.bits - 1)
        case "frac", _:
            return replace(symmetric, zero=symmetric.scale)
        case "offset", _:
            return replace(symmetric, offset=symmetric.scale)
    return symmetric


def get_format(format: str | Format) -> Format:
    """The format of a name. A `Format` stays as it is."""
    if isinstance(format, Format):
        return format
    if not isinstance(format, str):
        raise Error(f"expected a format's name or a Format, but got {type(format).__name__}")
    return _parse(format.lower())
