"""Builds a whole mixture-of-experts layer."""

import functools
import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace

from qgemm import ir
from qgemm.formats.encoding import Parts
from qgemm.ir import F32, TYPES, Builder, Groups, Read, Scalar, Value
from qgemm.ir.types import I32, ROWS
from qgemm.ops.moe.experts import Activations, Projection, write_gated
from qgemm.ops.moe.router import Router
from qgemm.ops.moe.routing import EMPTY, fill_slots, write_long_sort, write_map, write_sort

# The launch of a matmul reduces only this many columns, so that its tiles stay free to be narrow.
_AMAX_COLUMNS = 32


@dataclass(frozen=True)
class Shared:
    """An expert that takes every token. `weights` is the type of a factor for each, if any."""

    gate_up: Projection
    down: Projection
    weights: str | None = None


@dataclass(frozen=True)
class Layer:
    """A function of `x`; the picks and their weights, or a router's logits and bias; the expert
    map; the input's scale; the arguments of `gate_up`; the hidden rows' scale; the arguments of
    `down`; and those of the shared expert.

    `mapped` is the length of the expert map, and `parts` is 1 for experts without a gate.
    `range_ends` bound the tokens, which lets the products sort the picks of a layer that does not.
    One that sorts and `gathers` leaves the tokens where they lie. It must have no empty slots.
    """

    real: str
    index: str
    routing: str
    picks: int
    gate_up: Projection
    down: Projection
    run: int | None
    activation: str
    inputs: Activations
    hidden: Activations
    sorts: bool = True
    has_many_picks: bool = False
    gathers: bool = False
    weighs_hidden: bool = False
    observes_amax: bool = False
    has_empty_slots: bool = False
    mapped: int | None = None
    router: Router | None = None
    router_bias: str | None = None
    parts: int = 2
    shared: Shared | None = None
    batch_invariant: bool = False
    range_ends: tuple[int, ...] = ()
    slab_bytes: int | None = None

    @property
    def align(self) -> int:
        return 128 if self.hidden.layout == "128x4" else 1

    def write(self, name: str = "moe") -> str:
        builder, real = Builder(), TYPES[self.real]
        tokens = builder.argument(real, (ROWS, self.gate_up.shape[2]), "x")
        indices, weights = self._route(builder)
        # Whatever an empty slot computes is masked.
        slots = indices if self.has_empty_slots else None
        input_scale = self.inputs.add_arguments(builder, "input")
        if self.inputs.is_whole and not input_scale:
            input_scale = self.inputs.measure(builder, tokens)
        if self.sorts:
            x, groups, rows = self._sort(builder, tokens, indices, input_scale)
        else:
            groups, rows = Groups(fill_slots(builder, slots) if slots else indices, "indices"), None
            x = self.inputs.round_trip(builder, tokens, input_scale)

        builder.comment("Gate and up, the activation and its encoding are one kernel.")
        h = write_gated(builder, x, groups, self.gate_up, self.run, self.activation, self.parts)
        if self.weighs_hidden:
            own = builder.scatter(weights, rows, h.shape[0]) if rows else weights
            loops = ir.loops(h.rank)
            h = builder.generic(h.shape, [(h, loops), (own, loops[:-1])], operator.mul)
        scale = hidden_scale = self.hidden.add_arguments(builder, "hidden")
        if self.hidden.is_whole and not scale:
            scale = self.hidden.measure(builder, self._find_peak(builder, h, rows, slots))
        parts = self.hidden.encode(builder, h, scale)

        builder.comment("The down projection reads those arrays as they are.")
        x = self.hidden.decode(builder, h.shape, parts)
        (z,) = self.down.multiply(builder, "down", x, groups)
        z = builder.to_type(z, real)
        shared, shared_hidden = self._run_shared(builder, tokens, input_scale, hidden_scale)

        builder.comment("Each token adds its picks in their order, so results repeat bit for bit.")
        total = self._combine(builder, builder.take(z, rows) if rows else z, weights, slots, shared)
        results = [builder.to_type(total, real)]
        if self.observes_amax:
            peaks = [self._find_peak(builder, h, rows, slots)]
            peaks += [self._find_peak(builder, each, None, None) for each in shared_hidden]
            results.append(builder.generic((), [(p, [0] * p.rank) for p in peaks], _find_largest))
        # Only the rows of picks are ever read.
        ends = ", ".join(map(str, self.range_ends))
        return builder.finish(
            name,
            results,
            skip_unused_rows=True,
            batch_invariant=self.batch_invariant,
            dispatch=ends and f"array<i64: {ends}>",
            slab_bytes="" if self.slab_bytes is None else str(self.slab_bytes),
        )

    def _route(self, builder: Builder) -> tuple[Value, Value]:
        """Each token's picks among the experts that are here, and their weights in f32."""
        if self.router is None:
            indices = builder.argument(TYPES[self.index], (ROWS, self.picks), "experts")
            weights = builder.argument(TYPES[self.routing], (ROWS, self.picks), "weights")
            builder.size(ROWS)
            weights = builder.to_type(weights, F32)
        else:
            count, type = self.mapped or self.gate_up.shape[0], self.router_bias
            logits = builder.argument(TYPES[self.routing], (ROWS, count), "logits")
            bias = builder.argument(TYPES[type], (count,), "router_bias") if type else None
            indices, weights = self.router.write(builder, logits, bias)
        if self.mapped:
            indices = write_map(builder, indices, builder.argument(I32, (self.mapped,), "map"))
        return indices, weights

    def _sort(
        self, builder: Builder, x: Value, indices: Value, scale: Parts
    ) -> tuple[Value, Groups, Value]:
        experts, align = self.gate_up.shape[0], self.align
        count = size = builder.extent(builder.size(ROWS) * self.picks)
        picks = builder.collapse(indices, (count,), [[0, 1]])
        sort = write_long_sort if self.has_many_picks else write_sort
        counts, flat = sort(builder, picks, experts, align, self.has_empty_slots)
        rows = builder.expand(flat, indices.shape, [[0, 1]])
        if align > 1:
            # Empty slots are one more group.
            slack = (experts + self.has_empty_slots) * (align - 1)
            size = builder.extent((builder.size(count) + slack) / align * align)
        groups = Groups(counts, "counts", align)
        if self.gathers:
            return self._gather(builder, x, flat, scale), groups, rows

        builder.comment("Encode each token once per pick, and store it in that pick's row.")
        pick, k = ir.loops(2)
        copies = builder.generic((count, x.shape[1]), [(x, (pick // self.picks, k))], lambda x: x)
        parts = {
            name: part if name in scale else builder.scatter(part, flat, size)
            for name, part in self.inputs.encode(builder, copies, scale).items()
        }
        return self.inputs.decode(builder, (size, x.shape[1]), parts), groups, rows

    def _gather(self, builder: Builder, x: Value, rows: Value, scale: Parts) -> Value:
        builder.comment("Encode each token once, and name it in the rows of its picks.")
        owners = builder.generic(
            rows.shape, [], lambda pick: (pick / self.picks).cast(I32), takes_loops=True
        )
        owners = builder.scatter(owners, rows, rows.shape[0])
        parts = {
            name: part if name in scale else builder.take(part, owners)
            for name, part in self.inputs.encode(builder, x, scale).items()
        }
        return self.inputs.decode(builder, (rows.shape[0], x.shape[1]), parts)

    def _run_shared(
        self, builder: Builder, tokens: Value, input_scale: Parts, hidden_scale: Parts
    ) -> tuple[list[Read], list[Value]]:
        """The factors of the shared expert's term, and its hidden rows."""
        if (shared := self.shared) is None:
            return [], []
        builder.comment("The shared expert takes the tokens as they come.")
        x = self.inputs.round_trip(builder, tokens, input_scale)
        h = write_gated(builder, x, None, shared.gate_up, self.run, self.activation, self.parts)
        x = replace(self.hidden, layout="row").round_trip(builder, h, hidden_scale)
        (z,) = shared.down.multiply(builder, "down", x, None)
        factors = [builder.to_type(z, TYPES[self.real])]
        if shared.weights:
            factors.append(builder.argument(TYPES[shared.weights], (ROWS,), "shared_weights"))
        return [(builder.to_type(each, F32), ir.loops(each.rank)) for each in factors], [h]

    def _combine(
        self,
        builder: Builder,
        picked: Value,
        weights: Value,
        slots: Value | None,
        shared: list[Read],
    ) -> Value:
        (m, n), count, wide = ir.loops(2), self.picks, builder.to_type(picked, F32)
        reads: list[Read] = [(wide, (m, s, n)) for s in range(count)]
        reads += [(weights, (m, s)) for s in range(count) if not self.weighs_hidden]
        masks: list[Read] = [(slots, (m, s)) for s in range(count)] if slots else []

        def add_up(*values: Scalar) -> Scalar:
            own, picks = values[: len(reads)], values[len(reads) + len(shared) :]
            terms = [_multiply(own[s::count]) for s in range(count)]
            terms = [*map(_mask, terms, picks)] if picks else terms
            terms += [_multiply(values[len(reads) :][: len(shared)])] if shared else []
            return sum(terms[1:], start=terms[0])

        return builder.generic((ROWS, picked.shape[-1]), reads + shared + masks, add_up)

    def _find_peak(
        self, builder: Builder, h: Value, rows: Value | None, slots: Value | None
    ) -> Value:
        builder.comment("The largest magnitude among the hidden rows that belong to a pick.")
        block = (*[1] * (h.rank - 1), _AMAX_COLUMNS)
        peaks = builder.reduce("maximum", builder.absolute(h), block)
        peaks = builder.take(peaks, rows) if rows else peaks
        if slots:
            loops = ir.loops(3)
            peaks = builder.generic(peaks.shape, [(peaks, loops), (slots, loops[:2])], _mask)
        return builder.reduce("maximum", peaks, (None,) * peaks.rank)


def _find_largest(*peaks: Scalar) -> Scalar:
    """Without rows, it is 0."""
    return functools.reduce(Scalar.maximum, peaks).maximum(0)


def _multiply(factors: Sequence[Scalar]) -> Scalar:
    return functools.reduce(operator.mul, factors)


def _mask(value: Scalar, pick: Scalar) -> Scalar:
    """A weight of 0 would not do, since the value may be NaN."""
    return pick.compare("eq", EMPTY).select(value.like(0), value)
