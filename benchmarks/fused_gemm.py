"""Checks and times the fused FP8 GEMM + SwiGLU + quantization kernel. Needs an H100 and PyTorch.

Exits with status 1 if a check fails or a target is missed.
"""

import argparse
import functools
import sys

from fused_checks import compilation, exact, memcheck
from harness import racing
from harness.command import Benchmark, Options, Section, make_shape_parser
from harness.contenders import Goal, Line
from rivals import deepgemm, pytorch
from workloads import fused

# M, H, K. The weight has 2H rows.
SHAPES = [
    (4096, 2048, 7168),
    (4096, 3072, 7168),
    (4096, 2048, 4096),
    (16384, 1024, 2048),
    (1024, 2048, 7168),
]
GOALS = [
    Goal(0.98, "cuBLASLt", is_required=True, binds_every_kernel=True),
    Goal(0.90, "cuBLASLt", binds_every_kernel=True),
]


def make_race(options: Options) -> Section:
    """The rivals do the GEMM alone."""

    def make_line(m: int, h: int, k: int) -> Line:
        kernels = [fused.make_kernel(output, m, h, k) for output in options.outputs]
        make_inputs = functools.partial(fused.make_inputs, m, h, k)
        rivals = [pytorch.cublaslt_fp8(make_inputs), deepgemm.dense(make_inputs)]
        return Line({"M, H, K": f"{m}, {h}, {k}"}, kernels, rivals, GOALS)

    return racing.make_section([[make_line(*shape)] for shape in options.shapes], options)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add, shape = parser.add_argument, make_shape_parser("M,H,K")
    add("--shapes", nargs="+", type=shape, default=SHAPES, metavar="M,H,K", help="to race")
    add("--outputs", nargs="+", choices=fused.OUTPUTS, default=list(fused.OUTPUTS), help="likewise")
    racing.add_arguments(parser)


BENCHMARK = Benchmark(
    "fused_gemm",
    {
        "compile": lambda _: compilation.make_section(),
        "race": make_race,
        "exact": lambda _: exact.make_section(exact.RAGGED_CASES | exact.FULL_SIZE_CASES),
        "memcheck": lambda _: memcheck.make_section(),
    },
    add_arguments,
)

if __name__ == "__main__":
    sys.exit(BENCHMARK.main(__doc__))
