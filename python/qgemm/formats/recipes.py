"""Checks recipes, and spells them for `qgemm.quantize`."""

import re
from collections.abc import Mapping

from qgemm.errors import Error
from qgemm.formats.format import Format, expect_one_of

Recipe = str | Mapping[str, str] | None

_RECIPE_FIELDS = ("name", "global", "inverse_global", "scale", "zero", "code")


def write_recipe(recipe: Recipe, fast_math: bool = False) -> str:
    """The op's recipe and fast-math clauses. The compiler judges names and formulas."""
    flags = " fastmath<arcp, afn>" if fast_math else ""
    if recipe is None:
        return flags
    if not isinstance(recipe, str | Mapping):
        raise Error(f"expected a recipe's name or formulas, but got {type(recipe).__name__}")
    formulas = {"name": recipe} if isinstance(recipe, str) else dict(recipe)
    name = formulas.pop("name", "plain")
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z][-\w]*", name, re.ASCII):
        raise Error(f"expected a recipe's name, but got {name!r}")
    entries = [name.lower().replace("-", "_")]
    for key, formula in formulas.items():
        expect_one_of("a recipe's field", key, _RECIPE_FIELDS)
        if not isinstance(formula, str) or re.search(r'["\\]', formula):
            raise Error(f"expected a formula for {key!r}, but got {formula!r}")
        entries.append(f'{key} = "{" ".join(formula.split())}"')
    return f" recipe(#qgemm.recipe<{', '.join(entries)}>){flags}"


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
