"""Races default schedules against the best peer, on shapes drawn at random. Needs an H100 or H200.

M is dynamic. Exits with status 1 if a check fails; the aims are only shown.
"""

import argparse
import functools
import itertools
import math
import random
import statistics
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import linear as tables
from harness import racing
from harness.command import Benchmark, Options, Section
from harness.contenders import Kernel, Line, Rival
from harness.report import Report, markdown_table, say
from rivals import deepgemm, humming, machete, other_build, pytorch
from workloads import calls, fused, linear
from workloads.drawn_shapes import Shape, draw_shape

FP8, FUSED = "fp8", "fused"
WEIGHTS = "int4_1x32_bf16", "int4_1x128_bf16", "nvfp4", "mxfp4"
FEW_ROWS, MANY_ROWS = 16, 100
# Seeds from 1000 up are set aside for the cost model.
SEED, SHAPES = 0, 40
OURS, ROUNDED = "qgemm", "With round_weights"
CUBLAS = pytorch.CUBLAS
PEERS = deepgemm.NAME, "cuBLASLt", humming.NAME, machete.NAME
OTHERS = other_build.NAME, f"{other_build.NAME}, rounded"


class Draw(NamedTuple):
    products: Sequence[str]
    least_rows: int = 1
    most_rows: int = 8192


DRAWS = {
    "fp8": Draw([FP8]),
    "fused": Draw([FUSED]),
    "few_rows": Draw(WEIGHTS, most_rows=FEW_ROWS),
    "more_rows": Draw(WEIGHTS, least_rows=FEW_ROWS + 1),
}


class Row(NamedTuple):
    """Of the summary. The aims bound the geometric mean and the worst ratio."""

    title: str
    draw: str
    rivals: Sequence[str]
    mean: float | None
    worst: float | None


SUMMARY = [
    Row("FP8 blocks to bf16", "fp8", PEERS, 0.85, 1.05),
    Row("FP8, SwiGLU and NVFP4, against the GEMM alone", "fused", PEERS, 0.88, 1.08),
    Row(f"4-bit weights, up to {FEW_ROWS} rows", "few_rows", PEERS, 0.55, None),
    Row("Those of 30 MB or more, against a bare read", "few_rows", [tables.BARE_READ], None, 1.2),
    Row("4-bit weights, more rows", "more_rows", PEERS, 0.83, 1.05),
    Row(f"Those above {MANY_ROWS} rows, against {CUBLAS}", "more_rows", [CUBLAS], None, 1.12),
    *(Row(f"{name}, against the other build", name, OTHERS, None, None) for name in DRAWS),
]


def draw_cases(names: Sequence[str], count: int, seed: int) -> Iterator[tuple[str, str, Shape]]:
    """The draws take turns, so that a run that is cut short has as many shapes of each."""
    generators = {name: random.Random(f"{name} {seed}") for name in names}
    for number, name in itertools.product(range(count), names):
        products, least, most = DRAWS[name]
        yield name, products[number % len(products)], draw_shape(generators[name], least, most)


def list_works(product: str, shape: Shape) -> list[linear.Work]:
    """The peers round a decoded INT4 weight, so the faster of our two ways counts."""
    work = linear.Work(product, *shape, repacked=True, dynamic=True)
    return [work, *[replace(work, round_weights=True)] * product.startswith("int")]


def list_contenders(product: str, shape: Shape) -> tuple[list[Kernel], list[Rival | None]]:
    m, n, k = shape
    rivals: list[Rival | None]
    if product == FUSED:
        make_inputs = functools.partial(fused.make_inputs, m, n // 2, k)
        kernel = fused.make_kernel("NVFP4", m, n // 2, k, dispatches=True)
        rivals = [pytorch.cublaslt_fp8(make_inputs), deepgemm.dense(make_inputs)]
    elif product == FP8:
        work = linear.Work(linear.FP8_PRODUCT, m, n, k, dynamic=True)
        kernel, rivals = linear.make_kernel(OURS, work), tables.list_fp8_gemms(work)
    else:
        work, *_ = works = list_works(product, shape)
        kernels = list(map(calls.make_call, (OURS, ROUNDED), works))
        rivals = [humming.linear(work), machete.linear(work)]
        if m > MANY_ROWS:
            rivals.append(pytorch.cublas_bf16(work))
        if m <= FEW_ROWS and work.weight_bytes >= tables.DECODE_LEAST_BYTES:
            rivals.append(tables.read_bytes(work.weight_bytes))
        return kernels, rivals
    # cuBLASLt, the first, takes only multiples of four rows.
    return [replace(kernel, name=OURS)], rivals[bool(m % 4) :]


def list_ratios(report: Report, row: Row) -> dict[str, float]:
    """For each shape on which both sides have a time: our best over theirs."""
    best: dict[tuple[str, str], float] = {}
    for each in report.find("time", section=report.section, schedule=racing.DEFAULT_SCHEDULE):
        draw, *rest = each["line"].values()
        counts = each["role"] == "qgemm" or each["name"] in row.rivals
        if draw == row.draw and counts and each["microseconds"]:
            key = " ".join(rest), each["role"]
            best[key] = min(best.get(key, math.inf), each["microseconds"])
    return {
        name: best[name, "qgemm"] / theirs
        for (name, role), theirs in best.items()
        if role == "rival" and (name, "qgemm") in best
    }


def summarize(report: Report) -> None:
    lines = []
    for row in SUMMARY:
        if not (ratios := list_ratios(report, row)):
            continue
        mean, worst = (
            statistics.geometric_mean(ratios.values()),
            max(ratios, key=ratios.__getitem__),
        )
        report.add("drawn", name=row.title, shapes=len(ratios), mean=mean, worst=ratios[worst])
        for kind, value, limit in ("mean", mean, row.mean), ("worst", ratios[worst], row.worst):
            if limit:
                report.judge(row.title, f"{row.title}: {kind} {limit}", value, limit, False)
        lines.append([row.title, str(len(ratios)), f"{mean:.2f}", f"{ratios[worst]:.2f}", worst])
    header = ["Time over the best peer's", "Shapes", "Geometric mean", "Worst", "Worst shape"]
    say(f"\n{markdown_table(header, lines)}")


def make_section(options: Options) -> Section:
    lines, others = [], []
    for name, product, shape in draw_cases(options.draws, options.shapes, options.seed):
        kernels, rivals = list_contenders(product, shape)
        twins = kernels
        if product in WEIGHTS:
            twins = [linear.make_kernel("", each, True) for each in list_works(product, shape)]
        for twin, title in zip(twins, OTHERS if options.against else [], strict=False):
            rivals.append(other_build.make_rival(twin, options.against, title))
            others.append(other_build.get_program(twin, options.against))
        labels = {"Draw": name, "Product": product, "M, N, K": ", ".join(map(str, shape))}
        lines.append(Line(labels, kernels, [rival for rival in rivals if rival]))
    deadline = time.monotonic() + options.seconds
    table = racing.make_section([[line] for line in lines], options, deadline=deadline)

    def run(report: Report) -> None:
        table.run(report)
        summarize(report)

    return replace(table, run=run, programs=[*table.programs, *others])


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--seed", type=int, default=SEED)
    add("--shapes", type=int, default=SHAPES, metavar="N", help="for each draw")
    add("--draws", nargs="+", choices=DRAWS, default=list(DRAWS))
    add("--seconds", type=float, default=math.inf, help="start no race after so many")
    add("--against", type=other_build.parse_tree, metavar="TREE", help="another build to race")
    racing.add_arguments(parser)


BENCHMARK = Benchmark("drawn", {"shapes": make_section}, add_arguments)

if __name__ == "__main__":
    sys.exit(BENCHMARK.main(__doc__))
