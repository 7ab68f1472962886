"""Checks recipes."""

import re
from collections.abc import Mapping

from qgemm import ir
from qgemm.errors import Error
from qgemm.formats.format import Format, expect_one_of

Recipe = str | Mapping[str, str] | None

_RECIPE_FIELDS = ("name", "global", "inverse_global", "scale", "zero", "code")


def read_recipe(recipe: Recipe, fast_math: bool = False) -> ir.Recipe:
    """The recipe as it is now. The compiler judges names and formulas."""
    if recipe is None:
        return ir.Recipe(fast_math=bool(fast_math))
    if not isinstance(recipe, str | Mapping):
        raise Error(f"expected a recipe's name or formulas, but got {type(recipe).__name__}")
    formulas = {"name": recipe} if isinstance(recipe, str) else dict(recipe)
    name = formulas.pop("name", "plain")
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z][-\w]*", name, re.ASCII):
        raise Error(f"expected a recipe's name, but got {name!r}")
    for key, formula in formulas.items():
        expect_one_of("a recipe's field", key, _RECIPE_FIELDS)
        if not isinstance(formula, str) or re.search(r'["\\]', formula):
            raise Error(f"expected a formula for {key!r}, but got {formula!r}")
    entries = tuple((key, " ".join(formula.split())) for key, formula in formulas.items())
    return ir.Recipe(name.lower().replace("-", "_"), entries, bool(fast_math))


def freeze_recipe(recipe: Recipe) -> object:
    """Tells recipes apart in the key of a remembered call, at less cost than `read_recipe`."""
    return recipe if recipe is None or isinstance(recipe, str) else read_recipe(recipe)


def expect_recipe(format: Format) -> None:
    """Some formats only decode."""
    if isinstance(format.zero, int) and not (
        format.is_unsigned and format.zero == 1 << format.bits - 1
    ):
        raise Error(
            "expected a constant zero point in the middle of unsigned codes to quantize, "
            f"but got {format.zero} for {format.code}"
        )
    if format.offset is not None and (format.zero is not None or "int" not in format.code):
        raise Error(f"expected offsets alone, of integer codes, to quantize, but got {format}")
    shift = format.offset or format.zero
    if isinstance(shift, Format) and shift.is_unsigned and not format.is_unsigned:
        raise Error(f"expected signed codes to shift signed ones, but got {shift.code}")
