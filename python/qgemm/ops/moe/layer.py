"""Builds a whole mixture-of-experts layer."""

import functools
import operator
from dataclasses import dataclass

from qgemm import ir
from qgemm.ir import F32, TYPES, Builder, Groups, Read, Scalar, Value
from qgemm.ir.types import ROWS
from qgemm.ops.moe.experts import Activations, Projection, write_gated
from qgemm.ops.moe.routing import write_sort

# The launch of a matmul reduces only this many columns, so that its tiles stay free to be narrow.
_AMAX_COLUMNS = 32


@dataclass(frozen=True)
class Layer:
    """A function of `x`, the experts' indices and the routing weights, of the input's global scale,
    the arguments of `gate_up`, the hidden rows' global scale, and the arguments of `down`."""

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
    weighs_hidden: bool = False
    observes_amax: bool = False

    @property
    def align(self) -> int:
        return 128 if self.hidden.layout == "128x4" else 1

    def write(self, name: str = "moe") -> str:
        builder, real = Builder(), TYPES[self.real]
        x = builder.argument(real, (ROWS, self.gate_up.shape[2]), "x")
        indices = builder.argument(TYPES[self.index], (ROWS, self.picks), "experts")
        weights = builder.argument(TYPES[self.routing], (ROWS, self.picks), "weights")
        builder.size(ROWS)
        weights = builder.to_type(weights, F32)
        if self.sorts:
            x, groups, rows = self._sort(builder, x, indices)
        else:
            groups, rows = Groups(indices, "indices"), None
            x = self.inputs.decode(builder, x.shape, self.inputs.encode(builder, "input", x))

        builder.comment("Gate and up, the activation and its encoding are one kernel.")
        h = write_gated(builder, x, groups, self.gate_up, self.run, self.activation)
        if self.weighs_hidden:
            own = builder.scatter(weights, rows, h.shape[0]) if rows else weights
            loops = ir.loops(h.rank)
            h = builder.generic(h.shape, [(h, loops), (own, loops[:-1])], operator.mul)
        parts = self.hidden.encode(builder, "hidden", h)

        builder.comment("The down projection reads those arrays as they are.")
        x = self.hidden.decode(builder, h.shape, parts)
        (z,) = self.down.multiply(builder, "down", x, groups)
        z = builder.to_type(z, real)

        builder.comment("Each token adds its picks in their order, so results repeat bit for bit.")
        total = self._combine(builder, builder.take(z, rows) if rows else z, weights)
        results = [builder.to_type(total, real)]
        if self.observes_amax:
            results.append(self._observe(builder, h, rows))
        # Only the rows of picks are ever read.
        return builder.finish(name, results, skip_unused_rows=True)

    def _sort(self, builder: Builder, x: Value, indices: Value) -> tuple[Value, Groups, Value]:
        experts, align = self.gate_up.shape[0], self.align
        count = size = builder.extent(builder.size(ROWS) * self.picks)
        picks = builder.collapse(indices, (count,), [[0, 1]])
        counts, flat = write_sort(builder, picks, experts, align)
        rows = builder.expand(flat, indices.shape, [[0, 1]])
        if align > 1:
            size = builder.extent((builder.size(count) + experts * (align - 1)) / align * align)

        builder.comment("Encode each token once per pick, and store it in that pick's row.")
        pick, k = ir.loops(2)
        copies = builder.generic((count, x.shape[1]), [(x, (pick // self.picks, k))], lambda x: x)
        parts = {
            name: part if name == "global_scale" else builder.scatter(part, flat, size)
            for name, part in self.inputs.encode(builder, "input", copies).items()
        }
        x = self.inputs.decode(builder, (size, x.shape[1]), parts)
        return x, Groups(counts, "counts", align), rows

    def _combine(self, builder: Builder, picked: Value, weights: Value) -> Value:
        (m, n), count, wide = ir.loops(2), self.picks, builder.to_type(picked, F32)
        reads: list[Read] = [(wide, (m, s, n)) for s in range(count)]
        reads += [(weights, (m, s)) for s in range(count) if not self.weighs_hidden]

        def add_up(*values: Scalar) -> Scalar:
            terms = [functools.reduce(operator.mul, values[s::count]) for s in range(count)]
            return sum(terms[1:], start=terms[0])

        return builder.generic((ROWS, picked.shape[-1]), reads, add_up)

    def _observe(self, builder: Builder, h: Value, rows: Value | None) -> Value:
        builder.comment("The largest magnitude among the hidden rows that belong to a pick.")
        block = (*[1] * (h.rank - 1), _AMAX_COLUMNS)
        peaks = builder.reduce("maximum", builder.absolute(h), block)
        peak = builder.reduce("maximum", builder.take(peaks, rows) if rows else peaks, (None,) * 3)
        return builder.generic((), [(peak, (0, 0, 0))], lambda value: value.maximum(0))
