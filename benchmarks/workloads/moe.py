"""The gate and up projections of many experts, SwiGLU and quantization, as one kernel."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import torch

import qgemm
from harness.compiling import Program
from harness.contenders import Checked, Kernel
from harness.report import CheckError
from qgemm.epilogue import trace
from qgemm.formats.format import REAL_TYPES, get_format
from qgemm.ir import Builder, Groups, Recipe
from qgemm.ir.types import I32, ROWS
from qgemm.ops.moe.experts import Activations, Projection, write_gated
from workloads.checks import block_maxima, relative_error, run_poisoned
from workloads.inputs import Tensor, make_parts
from workloads.reference import decode

LIMIT = 10
OUTPUT_SCALE = LIMIT**2 / (6 * 448)
# By the bits of the result's codes: the largest error as a share of its block's largest magnitude,
# and the root mean square of the errors as a share of the results'. Rounding alone comes to
# 0.18 and 0.10 for NVFP4, and to 0.036 and 0.027 for FP8.
TOLERANCES = {4: (0.2, 0.12), 8: (0.05, 0.035)}


@dataclass(frozen=True)
class Work:
    """Gate and up of `rows` rows for each expert, SwiGLU and quantization. `n` counts both."""

    experts: int
    rows: int
    n: int
    k: int
    weights: str = "fp8_128x128"
    inputs: str = "fp8_1x128"
    output: str = "fp8_1x128"
    repacked: bool = False
    rebased: bool = False
    dynamic: bool = False
    interleave: int | None = None

    @property
    def projection(self) -> Projection:
        order = "pairs_v1" if self.repacked else "plain"
        spec = qgemm.TensorSpec(
            get_format(self.weights), (self.experts, self.n, self.k), order=order
        )
        return Projection(spec, self.rebased)

    def __str__(self) -> str:
        flags = [name for name in ("rebased", "dynamic") if getattr(self, name)]
        return " ".join([f"{self.inputs} x {self.weights} to {self.output}", *flags])


def write_program(work: Work) -> str:
    """A function of the rows' arrays, the counts, the weights' arrays and the output's scale."""
    builder, total = Builder(), ROWS if work.dynamic else work.experts * work.rows
    inputs = Activations(work.inputs if work.inputs in REAL_TYPES else get_format(work.inputs))
    stored = inputs.stored((total, work.k))
    x = stored.decode(builder, stored.add_arguments(builder, "x"))
    groups = Groups(builder.argument(I32, (work.experts,), "counts"), "counts")
    swiglu = trace(qgemm.SwiGLU(LIMIT), 2, fast_math=True)
    h = write_gated(builder, x, groups, work.projection, work.interleave, swiglu)
    output = Activations(get_format(work.output), Recipe(fast_math=True))
    parts = output.encode(builder, h, output.add_arguments(builder, "y"))
    parts.pop("global_scale", None)
    return builder.finish("gate_up", list(parts.values()), skip_unused_rows=True)


def make_experts(format: str, experts: int, n: int, k: int) -> list[Tensor]:
    """The parts of a weight of shape [experts, n, k]."""
    each = [make_parts(qgemm.TensorSpec(get_format(format), (n, k))) for _ in range(experts)]
    return [
        torch.stack([part.view(torch.uint8) for part in parts]).view(parts[0].dtype)
        if parts[0].dim()
        else parts[0]
        for parts in zip(*each, strict=True)
    ]


def decode_expert(format: str, parts: list[Tensor], expert: int, k: int, **order: bool) -> Tensor:
    return decode(format, [part[expert] if part.dim() else part for part in parts], k, **order)


def make_rows(work: Work, weight: list[Tensor]) -> list[Tensor]:
    """Their size makes sums of about 3, so that few of them reach the limit."""
    total = work.experts * work.rows
    if work.inputs in REAL_TYPES:
        arrays = [torch.randn(total, work.k).to(getattr(torch, work.inputs))]
    else:
        arrays = make_parts(qgemm.TensorSpec(get_format(work.inputs), (total, work.k)))
    first = decode(work.inputs, [each[:1] if each.dim() else each for each in arrays], work.k)
    arrays[-1] *= 3 / (first @ decode_expert(work.weights, weight, 0, work.k).t()).std()
    return arrays


def list_arguments(work: Work, rows: list[Tensor], weight: list[Tensor]) -> list[Tensor]:
    extra = []
    if work.rebased:
        spec = replace(work, rebased=False).projection.weight
        assert isinstance(spec, qgemm.TensorSpec)
        parts = dict(zip(spec.parts, weight, strict=True))
        rebased = qgemm.rebase(qgemm.QuantizedTensor.from_parts(spec, parts))
        assert isinstance(rebased, qgemm.RebasedTensor)
        weight, extra = list(rebased.relative.parts.values()), [rebased.row_scales]
    if get_format(work.output).has_global_scale:
        extra.append(torch.tensor(OUTPUT_SCALE))
    shaped = map(torch.reshape, weight, work.projection.argument_shapes())
    return [*rows, torch.full((work.experts,), work.rows, dtype=torch.int32), *shaped, *extra]


def swiglu(sums: Tensor, run: int | None = None) -> Tensor:
    pairs = sums.unflatten(1, (-1, 2, run or sums.shape[1] // 2))
    gate, up = (half.flatten(1) for half in pairs.unbind(2))
    return torch.nn.functional.silu(gate.clamp(max=LIMIT)) * up.clamp(-LIMIT, LIMIT)


def multiply(
    work: Work, rows: list[Tensor], weight: list[Tensor]
) -> Iterator[tuple[slice, Tensor]]:
    """Each expert's rows, and their sums."""
    for expert in range(work.experts):
        own = slice(expert * work.rows, (expert + 1) * work.rows)
        x = decode(work.inputs, [each[own] if each.dim() else each for each in rows], work.k)
        yield (
            own,
            x @ decode_expert(work.weights, weight, expert, work.k, repacked=work.repacked).t(),
        )


def check(work: Work, rows: list[Tensor], weight: list[Tensor], results: Sequence[Tensor]) -> None:
    format = get_format(work.output)
    largest, typical = TOLERANCES[format.bits]
    for expert, (own, sums) in enumerate(multiply(work, rows, weight)):
        exact = swiglu(sums, work.interleave)
        arrays = [*(each[own] for each in results), torch.tensor(OUTPUT_SCALE)]
        found = decode(work.output, arrays, work.n // 2)
        bound = largest * block_maxima(exact, format.block[1] or work.n // 2) + 0.002 * exact.std()
        outliers, error = (
            int((~((found - exact).abs() <= bound)).sum()),
            relative_error(found, exact),
        )
        if outliers or not error <= typical:
            raise CheckError(f"expert {expert} has {outliers} outliers, and is off by {error:.1%}")


_remember_experts = functools.lru_cache(1)(make_experts)


def make_inputs(work: Work) -> tuple[list[Tensor], list[Tensor]]:
    """The rows and the weights. One set serves, since it is several times the size of the cache."""
    weight = _remember_experts(work.weights, work.experts, work.n, work.k)
    return make_rows(work, weight), weight


def make_kernel(name: str, work: Work) -> Kernel:
    def prepare(function: qgemm.Function) -> Checked:
        rows, weight = make_inputs(work)
        arguments = list_arguments(work, rows, weight)
        out = run_poisoned(function, arguments)
        check(work, rows, weight, out)
        function.check_indices()
        return Checked([[functools.partial(function, *arguments, out=out)]])

    return Kernel(name, Program(write_program(work)), work.experts * work.rows, prepare)
