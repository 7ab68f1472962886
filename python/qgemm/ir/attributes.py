"""The attributes of the dialect, and locations."""

from dataclasses import dataclass

from qgemm.ir.types import Block, Type, Value

FAST_MATH = " fastmath<arcp, afn>"
_REST = "?"

# A name, or digits of "row" or "col", each with its extent and stride. None is the rest.
Order = str | tuple[tuple[str, int | None, int], ...]


def quote(text: str) -> str:
    """A string literal, whatever the text holds."""
    escaped = "".join(
        chr(byte) if 32 <= byte < 127 and byte not in b'"\\' else f"\\{byte:02X}"
        for byte in text.encode(errors="replace")
    )
    return f'"{escaped}"'


def spell_location(place: str) -> str:
    """Diagnostics show it where they would show a file's name."""
    return f" loc({quote(place)}:0:0)" if place else ""


def spell_block(block: Block) -> str:
    return f"[{', '.join(str(size or 'all') for size in block)}]"


def spell_order(order: Order) -> str:
    if isinstance(order, str):
        return order
    return f"[{', '.join(f'{dim}({extent or _REST}, {stride})' for dim, extent, stride in order)}]"


def schedule(**fields: object) -> str:
    """What `Builder.matmul` takes."""
    return f"#qgemm.schedule<{', '.join(f'{name} = {value}' for name, value in fields.items())}>"


@dataclass(frozen=True)
class Quantization:
    """A format of one level."""

    code: Type
    block: Block
    scale: Type
    zero: Type | None = None
    has_global_scale: bool = False
    offset: Type | None = None

    def __str__(self) -> str:
        fields = [self.code.mlir, *["unsigned"] * self.code.is_unsigned]
        fields += [f"block = {spell_block(self.block)}", f"scale = {self.scale.mlir}"]
        fields += [f"zero = {self.zero.mlir}"] if self.zero else []
        fields += ["global = f32"] if self.has_global_scale else []
        fields += [f"offset = {self.offset.mlir}"] if self.offset else []
        return f"format(#qgemm.format<{', '.join(fields)}>)"


@dataclass(frozen=True)
class Recipe:
    """`name` and the names of the formulas are identifiers. The compiler judges them."""

    name: str | None = None
    formulas: tuple[tuple[str, str], ...] = ()
    fast_math: bool = False

    def __str__(self) -> str:
        entries = "".join(f", {field} = {quote(formula)}" for field, formula in self.formulas)
        clause = f" recipe(#qgemm.recipe<{self.name}{entries}>)" if self.name else ""
        return clause + FAST_MATH * self.fast_math


@dataclass(frozen=True)
class Groups:
    """How rows belong to groups: by "offsets", "counts", "masked" or "indices"."""

    integers: Value
    kind: str
    align: int = 1

    def __str__(self) -> str:
        align = f", align = {self.align}" if self.align > 1 else ""
        operand = f"{self.integers.name} : {self.integers.mlir}"
        return f"groups({operand}, #qgemm.grouping<{self.kind}{align}>)"
