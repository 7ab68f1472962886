"""Writes the MLIR of a whole mixture-of-experts layer."""

import math
from dataclasses import dataclass
from typing import cast

from qgemm.epilogue import trace
from qgemm.ir.writer import Tensor, Writer
from qgemm.ops.moe.experts import Activations, Groups, Projection, write_gated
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
        writer, per_token = Writer(), (None, self.picks)
        x = writer.argument(Tensor("%x", (None, self.gate_up.shape[2]), self.real, "%tokens"))
        indices = writer.argument(Tensor("%experts", per_token, self.index, x.size))
        weights = writer.argument(Tensor("%weights", per_token, self.routing, x.size))
        writer.add_rows(x.size, f"{x.name} : {x.type}")
        weights = writer.convert("%wide_weights", weights)
        if self.sorts:
            x, groups, rows = self._sort(writer, x, indices)
        else:
            groups, rows = Groups(indices, "indices", indices), None
            arrays = self.inputs.encode(writer, x, "%input_scale")
            x = self.inputs.decode(writer, x.like("%a", "float32"), arrays, "%input_scale")

        writer.comment("Gate and up, the activation and its encoding are one kernel.")
        h = write_gated(writer, x, groups, self.gate_up, self.run, self.activation)
        if self.weighs_hidden:
            own = writer.scatter("%row_weights", weights, rows, h.size) if rows else weights
            loops = f"{groups.loops}, n"
            inputs = [(h, loops), (own, groups.loops)]
            h = writer.generic(h.like("%weighted"), loops, inputs, trace(lambda a, b: a * b, 2))
        arrays = self.hidden.encode(writer, h, "%hidden_scale")

        writer.comment("The down projection reads those arrays as they are.")
        x = self.hidden.decode(writer, h.like("%b"), arrays, "%hidden_scale")
        (z,) = self.down.multiply(writer, "%down", x, groups, ["%z"])
        z = writer.convert("%expert_outputs", z, self.real)

        writer.comment("Each token adds its picks in their order, so results repeat bit for bit.")
        y = self._combine(writer, writer.take("%picked", z, rows) if rows else z, weights)
        results = [y, self._observe(writer, h, rows)] if self.observes_amax else [y]
        return writer.write(name, {each.name: each.type for each in results})

    def _sort(self, writer: Writer, x: Tensor, indices: Tensor) -> tuple[Tensor, Groups, Tensor]:
        experts, align = self.gate_up.shape[0], self.align
        count = size = writer.extent("%pick_count", "muli", x.size, self.picks)
        picks = writer.collapse(Tensor("%picks", (None,), self.index, count), indices, "[[0, 1]]")
        counts, flat = write_sort(writer, picks, experts, align)
        rows = writer.expand(indices.like("%token_rows", "int32"), flat, "[[0, 1]]")
        if align > 1:
            size = writer.extent("%most_rows", "addi", count, experts * (align - 1))
            size = writer.extent("%row_tiles", "divui", size, align)
            size = writer.extent("%row_count", "muli", size, align)

        writer.comment("Encode each token once per pick, and store it in that pick's row.")
        copies = writer.generic(
            x._replace(name="%copies", size=count),
            "p, k",
            [(x, f"p floordiv {self.picks}, k")],
            f"linalg.yield %in0 : {x.scalar_type}",
        )
        arrays = self.inputs.encode(writer, copies, "%input_scale")
        arrays = [writer.scatter(f"{each.name}_sorted", each, flat, size) for each in arrays]
        x = self.inputs.decode(
            writer, Tensor("%a", x.shape, "float32", size), arrays, "%input_scale"
        )
        grouping = "counts" if align == 1 else f"counts, align = {align}"
        return x, Groups(counts, grouping, flat._replace(size=size)), rows

    def _combine(self, writer: Writer, picked: Tensor, weights: Tensor) -> Tensor:
        count, wide = self.picks, writer.convert("%wide_picked", picked)
        inputs = [(wide, f"m, {s}, n") for s in range(count)]
        inputs += [(weights, f"m, {s}") for s in range(count) if not self.weighs_hidden]

        def add_up(*values: float) -> float:
            terms = [math.prod(values[s + count :: count], start=values[s]) for s in range(count)]
            return sum(terms[1:], start=terms[0])

        total = Tensor("%total", (None, picked.shape[-1]), "float32", picked.size)
        writer.generic(total, "m, n", inputs, trace(add_up, len(inputs)))
        return writer.convert("%y", total, self.real)

    def _observe(self, writer: Writer, h: Tensor, rows: Tensor | None) -> Tensor:
        writer.comment("The largest magnitude among the hidden rows that belong to a pick.")
        writer.lines.append(f"%magnitudes = math.absf {h.name} : {h.type}")
        blocks = -(-cast(int, h.shape[-1]) // _AMAX_COLUMNS)
        block = "1, " * (len(h.shape) - 1) + str(_AMAX_COLUMNS)
        peaks = writer.reduce(
            h.like("%peaks", columns=blocks), "maximum", h.like("%magnitudes"), block
        )
        peaks = writer.take("%real_peaks", peaks, rows) if rows else peaks
        peak = writer.reduce(
            Tensor("%peak", (1, 1, 1), "float32"), "maximum", peaks, "all, all, all"
        )
        at_least_zero = trace(lambda value: value.clamp(0), 1)
        return writer.generic(
            Tensor("%amax", (), "float32"), "", [(peak, "0, 0, 0")], at_least_zero
        )
