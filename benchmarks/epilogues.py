"""Times epilogues that move and reduce elements against their bf16 product alone. Needs a GPU.

Exits with status 1 if a check fails; the aim is only shown.
"""

import argparse
import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

import qgemm
import timing
from harness import compiling, racing
from harness.command import Benchmark, Options, Section, make_shape_parser
from harness.contenders import Checked, Goal, Kernel, Line, Rival
from workloads.checks import expect_close, run_poisoned
from workloads.inputs import Tensor

SHAPE = 4096, 6144, 4096
ALONE = "Product alone"
FP8, BLOCK = "fp8_1x128", 128


class Case(NamedTuple):
    """`function` is also the reference. Its extras have rows of these `widths`; 0 stands for N."""

    function: Callable[..., Any]
    widths: Sequence[int] = ()
    output: str = "bfloat16"


def rope(t: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    heads = t.unflatten(-1, (-1, cos.shape[-1]))
    low, high = heads.chunk(2, -1)
    return heads * cos[:, None] + torch.cat([-high, low], -1) * sin[:, None]


def attention_inputs(t: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, ...]:
    size, sixth = cos.shape[-1], t.shape[-1] // 6
    *rotated, v = t.split([4 * sixth, sixth, sixth], -1)
    normal = [torch.rms_norm(each.unflatten(-1, (-1, size)), [size], eps=1e-6) for each in rotated]
    return *(rope(each.flatten(1), cos, sin) for each in normal), v


def hadamard(t: Tensor) -> Tensor:
    pair = torch.tensor([[1.0, 1], [1, -1]], dtype=torch.float64, device="cpu")
    matrix = functools.reduce(torch.kron, [pair] * 6) / 8
    return t.unflatten(-1, (-1, 64)) @ (matrix.to(t) if torch.is_tensor(t) else matrix)


def add_residual(t: Tensor, residual: Tensor) -> tuple[Tensor, ...]:
    return t + residual, (t + residual).square().sum(-1)


CASES = {
    **{f"RoPE on heads of {size}": Case(rope, [size] * 2) for size in (96, 128, 256)},
    "Q, K and V, with a norm and RoPE": Case(attention_inputs, [128] * 2),
    "A Hadamard rotation of 64": Case(hadamard),
    "FP8 by rows and by columns": Case(lambda t: (t, t.T), output=FP8),
    "A residual and its sum of squares": Case(add_residual, [0]),
    "Log-sum-exp": Case(lambda t: t.logsumexp(-1)),
}


def list_shapes(case: Case, m: int, n: int, k: int) -> list[tuple[int, int]]:
    return [(n, k), (m, k), *((m, width or n) for width in case.widths)]


def check(case: Case, arguments: Sequence[Tensor], results: Any) -> None:
    w, x, *extras = (each.double() for each in arguments)
    expected = case.function(x @ w.T, *extras)
    found = iter(results if isinstance(results, tuple) else [results])
    for wanted in expected if isinstance(expected, tuple) else [expected]:
        result = next(found)
        if case.output == FP8:
            wanted = wanted / next(found).repeat_interleave(BLOCK, 1)
        expect_close(result.reshape(wanted.shape), wanted, 1e-3)


def make_kernel(case: Case, m: int, n: int, k: int) -> Kernel:
    shapes = list_shapes(case, m, n, k)

    def prepare(function: qgemm.Function) -> Checked:
        sets = [
            [torch.randn(shape, dtype=torch.bfloat16) for shape in shapes]
            for _ in range(timing.count_input_sets(2 * (m + n) * k))
        ]
        check(case, sets[0], run_poisoned(function, sets[0]))
        return Checked([[functools.partial(function, *each) for each in sets]])

    w, x, *extras = (torch.empty(shape, dtype=torch.bfloat16, device="meta") for shape in shapes)
    text = qgemm.Fused(case.function, case.output).mlir(x, w, *extras)
    return Kernel("Fused", compiling.Program(text), m, prepare)


def make_race(options: Options) -> Section:
    plain = make_kernel(Case(lambda t: t), *options.shape)
    alone = Rival(ALONE, lambda: plain.prepare(compiling.load(plain.program).function))
    lines = [
        Line({"Epilogue": name}, [make_kernel(case, *options.shape)], [alone], [Goal(1.08, ALONE)])
        for name, case in CASES.items()
    ]
    return racing.make_section([lines], options)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--shape", type=make_shape_parser("M,N,K"), default=SHAPE, metavar="M,N,K")
    racing.add_arguments(parser)


BENCHMARK = Benchmark("epilogues", {"race": make_race}, add_arguments)

if __name__ == "__main__":
    sys.exit(BENCHMARK.main(__doc__))
