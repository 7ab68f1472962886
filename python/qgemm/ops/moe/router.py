"""Builds the ops that turn a router's logits into picks and weights."""

import math
import numbers
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np

from qgemm import ir
from qgemm.errors import Error
from qgemm.formats.format import expect_one_of
from qgemm.ir import F32, Builder, Scalar, Value
from qgemm.ir.builder import Formula
from qgemm.ir.types import I32, I64

_LARGEST = float(np.finfo(np.float32).max)
# The sum of a token's scores may have underflowed.
_LEAST_SUM = 1e-20
# Each pick and each kept group takes reductions of its own.
_MOST_ROUNDS = 32


@dataclass(frozen=True)
class Router:
    """Gives each token its `picks` experts of the highest `scoring`, "softmax" or "sigmoid".

    Experts form `groups` equal runs, of which only the best `kept_groups` compete. The weights are
    the picks' scores, divided by their sum if it is to `renormalize`, and times `scale`.
    """

    picks: int
    scoring: str = "softmax"
    renormalize: bool = False
    groups: int = 1
    kept_groups: int = 1
    scale: float = 1

    def __post_init__(self) -> None:
        expect_one_of("scoring", self.scoring, ("softmax", "sigmoid"))
        limits = {"picks": _MOST_ROUNDS, "groups": math.inf}
        for name in ("picks", "groups", "kept_groups"):
            value, most = getattr(self, name), limits.get(name) or min(self.groups, _MOST_ROUNDS)
            if not isinstance(value, numbers.Integral) or not 1 <= int(value) <= most:
                raise Error(f"expected {name} to be an integer from 1 to {most}, but got {value!r}")
            object.__setattr__(self, name, int(value))
        if not isinstance(self.scale, numbers.Real) or not math.isfinite(self.scale):
            raise Error(f"expected scale to be a finite number, but got {self.scale!r}")

    def check(self, experts: int, has_bias: bool) -> None:
        least = 2 if has_bias and self.kept_groups < self.groups else 1
        if experts % self.groups or experts < least * self.groups:
            raise Error(
                f"expected {self.groups} equal groups of {least} or more experts, but got {experts}"
            )
        if self.picks > (most := experts // self.groups * self.kept_groups):
            raise Error(f"expected at most {most} picks for a token, but got {self.picks}")

    def write(self, builder: Builder, logits: Value, bias: Value | None) -> tuple[Value, Value]:
        """The picks from the best down, and their weights. `bias` counts only for the choice."""
        rows = _Rows(builder, logits)
        logits = builder.to_type(logits, F32)
        scores = self._score(rows, logits)
        # Logits are in the order of their scores, which may have rounded to ties.
        keys = logits
        if bias is not None:
            m, j = ir.loops(2)
            reads = [(scores, (m, j)), (builder.to_type(bias, F32), (j,))]
            keys = builder.generic(scores.shape, reads, lambda score, own: score + own)
        keys = rows.apply(_make_finite, keys)
        if self.kept_groups < self.groups:
            keys = self._keep_groups(rows, keys, 1 if bias is None else 2)

        picks = []
        for _ in range(self.picks):
            _, pick, keys = rows.remove_best(keys)
            picks.append(pick)
        chosen = rows.join(lambda s, *every: _choose(s, every).cast(I32), picks)
        return chosen, self._weigh(builder, rows.take(scores, chosen))

    def _weigh(self, builder: Builder, scores: Value) -> Value:
        def weigh(own: Scalar, *every: Scalar) -> Scalar:
            if every:
                own /= sum(every[1:], start=every[0]).maximum(_LEAST_SUM)
            return own * self.scale

        m, s = ir.loops(2)
        others: list[ir.Read] = [(scores, (m, each)) for each in range(self.picks)]
        return builder.generic(scores.shape, [(scores, (m, s)), *others * self.renormalize], weigh)

    def _score(self, rows: "_Rows", logits: Value) -> Value:
        if self.scoring == "sigmoid":
            return rows.apply(lambda x: x.like(1) / ((-x).math("exp") + 1), logits)
        peak = rows.builder.reduce("maximum", logits, (1, None))
        powers = rows.apply(lambda x, peak: (x - peak).math("exp"), logits, peak)
        total = rows.builder.reduce("add", powers, (1, None))
        return rows.apply(lambda power, total: power / total, powers, total)

    def _keep_groups(self, rows: "_Rows", keys: Value, members: int) -> Value:
        """A group's merit is the sum of its best `members` keys."""
        size, rest, best = rows.width // self.groups, keys, []
        for _ in range(members):
            peak, _, rest = rows.remove_best(rest, among=size)
            best.append(peak)
        merits = rows.apply(lambda *peaks: _make_finite(sum(peaks[1:], start=peaks[0])), *best)
        for _ in range(self.kept_groups):
            _, _, merits = rows.remove_best(merits, run=size)
        return rows.apply(
            lambda key, merit: merit.compare("eq", -math.inf).select(key, key.like(-math.inf)),
            keys,
            merits,
        )


def _make_finite(key: Scalar) -> Scalar:
    """Minus infinity marks what is out of the race. NaN wins, so that it reaches the result."""
    return key.compare("ne", key).select(key.like(_LARGEST), key.clip(-_LARGEST, _LARGEST))


def _choose(column: Scalar, values: Sequence[Scalar]) -> Scalar:
    chosen = values[0]
    for number, value in enumerate(values[1:], 1):
        chosen = column.compare("eq", number).select(value, chosen)
    return chosen


class _Rows:
    """Ops on matrices with a column for each expert, or for each equal run of experts."""

    def __init__(self, builder: Builder, like: Value):
        self.builder, self._shape = builder, like.shape
        self.width = cast(int, like.shape[1])

    def apply(self, formula: Formula, *values: Value, takes_loops: bool = False) -> Value:
        m, j = ir.loops(2)
        reads: list[ir.Read] = []
        for value in values:
            run = self.width // cast(int, value.shape[1])
            reads.append((value, (m, j if run == 1 else 0 if run == self.width else j // run)))
        return self.builder.generic(self._shape, reads, formula, takes_loops=takes_loops)

    def apply_at(self, formula: Callable[..., Scalar], *values: Value, run: int = 1) -> Value:
        """`formula` first takes the number of the column's run, as a float."""

        def with_place(_: Scalar, j: Scalar, *elements: Scalar) -> Scalar:
            place = j / run if run > 1 else j
            return formula(place.cast(I32).cast(F32), *elements)

        return self.apply(with_place, *values, takes_loops=True)

    def remove_best(
        self, keys: Value, among: int | None = None, run: int = 1
    ) -> tuple[Value, Value, Value]:
        """The best of each `among` keys, the first run that has it, and the keys without that."""
        peak = self.builder.reduce("maximum", keys, (1, among))
        places = self.apply_at(
            lambda j, key, peak: key.compare("eq", peak).select(j, j.like(math.inf)),
            keys,
            peak,
            run=run,
        )
        first = self.builder.reduce("minimum", places, (1, among))
        rest = self.apply_at(
            lambda j, key, first: j.compare("eq", first).select(key.like(-math.inf), key),
            keys,
            first,
            run=run,
        )
        return peak, first, rest

    def take(self, matrix: Value, columns: Value) -> Value:
        """Those `columns` of each row."""
        builder = self.builder
        places = builder.generic(
            columns.shape,
            [(columns, ir.loops(2))],
            lambda m, _, column: (m * self.width).cast(I64) + column.cast(I64),
            takes_loops=True,
        )
        size = builder.extent(builder.size(self._shape[0]) * self.width)
        return builder.take(builder.collapse(matrix, (size,), [[0, 1]]), places)

    def join(self, formula: Callable[..., Scalar], columns: Sequence[Value]) -> Value:
        """A matrix as wide as there are `columns`. `formula` first takes the column's number."""
        reads = [(column, (ir.loops(1)[0], 0)) for column in columns]
        return self.builder.generic(
            (self._shape[0], len(columns)), reads, lambda _, *rest: formula(*rest), takes_loops=True
        )
