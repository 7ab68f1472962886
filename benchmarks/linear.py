"""Checks and times products with quantized weights. Needs an H100, PyTorch and Triton.

Exits with status 1 if a check fails or a target is missed.
"""

import argparse
import functools
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import timing
from harness import racing
from harness.command import Benchmark, Options, Section, make_shape_parser
from harness.contenders import Checked, Goal, Line, Rival
from rivals import deepgemm, humming, marlin, pytorch
from workloads.inputs import Tensor
from workloads.linear import (
    BF16_PRODUCT,
    FP8_PRODUCT,
    INT8_PRODUCT,
    PRODUCTS,
    Work,
    compute_reference,
    make_kernel,
    make_sets,
)

# N and K of every linear layer of three models that ExecuTorch runs on CUDA.
MODEL_SHAPES = [
    *((n, 5376) for n in (2048, 4096, 8192, 16384, 21504, 43008, 262144)),
    *((5376, k) for k in (8192, 16384, 21504)),
    *((n, 6656) for n in (256, 1024, 4096, 8448, 8704, 19968, 39936, 202048)),
    *((6656, k) for k in (4096, 19968, 33280)),
]
# That table has hundreds of contenders, and none draws much power.
SHORT_REST_SECONDS = 0.004
BARE_READ = "bare read"
# Smaller weights wait for latency, and more rows for arithmetic.
DECODE_LEAST_BYTES, DECODE_MOST_ROWS = 30_000_000, 16


@functools.cache
def read_bytes(size: int) -> Rival:
    def prepare() -> Checked:
        # Importing Triton takes a while, and only this rival needs it.
        from rivals import bare_read

        return bare_read.prepare(size)

    return Rival(BARE_READ, prepare)


def _read(work: Work) -> list[Rival | None]:
    return [read_bytes(work.weight_bytes)]


def _read_and_peers(work: Work) -> list[Rival | None]:
    return [*_read(work), marlin.linear(work), humming.linear(work)]


def _cublas_and_peers(work: Work) -> list[Rival | None]:
    return [pytorch.cublas_bf16(work), marlin.linear(work), humming.linear(work)]


def list_fp8_gemms(work: Work) -> list[Rival | None]:
    def make_inputs() -> tuple[list[list[Tensor]], Tensor]:
        sets = make_sets(work)
        return [[*each[2:], *each[:2]] for each in sets], compute_reference(work, sets[0])

    return [pytorch.cublaslt_fp8(make_inputs), deepgemm.dense(make_inputs)]


def _aim_at_read(work: Work) -> Goal | None:
    is_decode = work.weight_bytes >= DECODE_LEAST_BYTES and work.m <= DECODE_MOST_ROWS
    return Goal(1.1, BARE_READ) if is_decode else None


def _aim_at_deepgemm(work: Work) -> Goal:
    return Goal(1, deepgemm.NAME)


@dataclass(frozen=True)
class Table:
    """Each format on each [N, K] with each M. `limit` bounds the time over the first rival's."""

    rivals: Callable[[Work], list[Rival | None]]
    limit: float | None
    formats: Sequence[str]
    shapes: Sequence[tuple[int, int]]
    rows: Sequence[int]
    aim: Callable[[Work], Goal | None] = lambda work: None
    activations: str | None = None
    round_weights: bool = False
    # Instead of the weights' orders.
    compares_static_m: bool = False
    rest_seconds: float = timing.REST_SECONDS


_INT4 = ["int4_1x32_bf16", "int4_1x128_bf16"]
_OTHERS = [*(f"int{bits}_1x128_bf16" for bits in (5, 6, 8)), "nvfp4", "mxfp4"]
_SHIFTED = ["uint4_1x128_f16", "q4_k", *(f"executorch_int{bits}" for bits in (4, 5, 6))]
_WIDE, _PREFILL = [(21504, 5376)], [(6144, 7168)]
_LARGE = [*_WIDE, (5376, 21504), (28672, 4096)]
_FP8_PREFILL = [(7168, 16384), (7168, 2048), (24576, 1536)]
TABLES = {
    "int4": Table(_read_and_peers, 1.2, _INT4, _LARGE, [1, 4, 16], _aim_at_read),
    "formats": Table(_read_and_peers, 1.25, _OTHERS, _WIDE, [1, 4], _aim_at_read),
    "small": Table(_read_and_peers, 1.45, _INT4, [(4096, 4096)], [1, 16]),
    "prefill": Table(_cublas_and_peers, 1.1, ["nvfp4"], _PREFILL, [4096]),
    "rounded": Table(_cublas_and_peers, 1.1, _INT4, _PREFILL, [4096], round_weights=True),
    "unrounded": Table(lambda work: [pytorch.cublas_bf16(work)], None, _INT4, _PREFILL, [4096]),
    "int8": Table(
        lambda work: [pytorch.int_mm(work)], 1 / 1.4, [INT8_PRODUCT], [(4096, 7168)], [4096]
    ),
    "fp8": Table(list_fp8_gemms, 0.75, [FP8_PRODUCT], [(4096, 7168)], [16, 128], _aim_at_deepgemm),
    "fp8_prefill": Table(
        list_fp8_gemms, None, [FP8_PRODUCT], _FP8_PREFILL, [4096], _aim_at_deepgemm
    ),
    "bf16": Table(_cublas_and_peers, None, [BF16_PRODUCT], [(4096, 7168)], [4096]),
    "shifted": Table(_read, None, _SHIFTED, _WIDE, [1]),
    "w4a8": Table(
        _read, None, [_INT4[0], "executorch_int4"], _WIDE, [1, 4], activations="int8_1x32"
    ),
    "w4a8_prefill": Table(
        lambda work: [pytorch.cublas_bf16(work)],
        None,
        [_INT4[1], "uint4_sym_1x128_bf16", "mxfp4", "fp8_128x128"],
        _PREFILL,
        [4096],
        lambda work: Goal(1 / 1.4, pytorch.CUBLAS),
        activations="fp8_1x128",
    ),
    "w4a8_rows": Table(
        lambda work: [pytorch.cublas_bf16(work)],
        None,
        [_INT4[1], "mxfp4"],
        _PREFILL,
        [4096],
        lambda work: Goal(1 / 1.4, pytorch.CUBLAS),
        activations="fp8_row",
    ),
    "models": Table(
        lambda work: [*_read(work), pytorch.int4(work)],
        None,
        _INT4[:1],
        MODEL_SHAPES,
        [1, 2, 3, 4],
        compares_static_m=True,
        rest_seconds=SHORT_REST_SECONDS,
    ),
}


def make_line(table: Table, work: Work, orders: Sequence[str]) -> Line:
    if table.compares_static_m:
        kinds = "static", "dynamic"
        works = {f"{m} M": replace(work, repacked=True, dynamic=m == "dynamic") for m in kinds}
    else:
        work = replace(work, rebased=work.format == "mxfp4" and bool(table.activations))
        orders = ["plain"] if work.format in PRODUCTS else orders
        works = {order: replace(work, repacked=order == "repacked") for order in orders}
    rivals = [rival for rival in table.rivals(work) if rival]
    target = Goal(table.limit, rivals[0].name, is_required=True) if table.limit else None
    return Line(
        {"Weights": work.format, "M, N, K": f"{work.m}, {work.n}, {work.k}"},
        [make_kernel(name, each) for name, each in works.items()],
        rivals,
        [goal for goal in (target, table.aim(work)) if goal],
    )


def make_section(table: Table, options: Options) -> Section:
    """The lines of one race share their weights."""
    make_work = functools.partial(
        Work,
        dynamic=not options.static,
        real=options.dtype,
        chip=options.chip,
        activations=table.activations,
        round_weights=options.round_weights or table.round_weights,
    )
    rows = options.rows or table.rows
    races = [
        [make_line(table, make_work(format, m, n, k), options.orders) for m in rows]
        for format in options.formats or table.formats
        for n, k in options.shapes or table.shapes
    ]
    return racing.make_section(races, options, table.rest_seconds)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--formats", nargs="+", metavar="NAME", help="instead of each table's own")
    add("--shapes", nargs="+", type=make_shape_parser("N,K"), metavar="N,K", help="likewise")
    add("--rows", nargs="+", type=int, metavar="M", help="likewise")
    add("--orders", nargs="+", choices=["plain", "repacked"], default=["plain", "repacked"])
    add("--dtype", choices=["bfloat16", "float16", "float32"], default="bfloat16")
    add("--chip", help="an older one, whose PTX this GPU then runs")
    add("--static", action="store_true", help="compile for each M; qgemm.linear does not")
    add("--round-weights", action="store_true", help="to the type of the activations")
    racing.add_arguments(parser)


BENCHMARK = Benchmark(
    "linear",
    {name: functools.partial(make_section, table) for name, table in TABLES.items()},
    add_arguments,
)

if __name__ == "__main__":
    sys.exit(BENCHMARK.main(__doc__))
