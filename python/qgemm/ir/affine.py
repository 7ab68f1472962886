"""Affine expressions of the loops of an elementwise op."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass


def _operator(word: str) -> Callable[["Index", "Index | int"], "Index"]:
    return lambda a, b: Index(f"({a} {word} {b})")


@dataclass(frozen=True)
class Index:
    text: str

    __add__ = _operator("+")
    __sub__ = _operator("-")
    __mul__ = _operator("*")
    __floordiv__ = _operator("floordiv")
    __mod__ = _operator("mod")

    def __radd__(self, other: int) -> "Index":
        return self + other

    def __rsub__(self, other: int) -> "Index":
        return self * -1 + other

    def __str__(self) -> str:
        return self.text


def loops(rank: int) -> tuple[Index, ...]:
    """The loops over the dimensions of a result."""
    return tuple(Index(f"d{dim}") for dim in range(rank))


def spell_map(rank: int, indices: Sequence[Index | int]) -> str:
    dims, results = (", ".join(map(str, each)) for each in (loops(rank), indices))
    return f"affine_map<({dims}) -> ({results})>"
