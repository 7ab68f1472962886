"""Times each product from 1 to 16384 rows, to expose cliffs between schedules. Needs an H100.

Exits with status 1 if a check fails. A cliff is only shown.
"""

import argparse
import functools
import itertools
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from harness import compiling, racing
from harness.command import Benchmark, Options, Section, make_shape_parser
from harness.contenders import Line
from harness.report import Report, say
from workloads import layers

PRODUCTS = layers.FUSED, "bf16", "int4", "nvfp4"
ROWS = [
    *(2**power for power in range(15)),
    *(3 * 2**power for power in range(3, 11)),
    # One row more than a tile holds.
    *(2**power + 1 for power in range(5, 10)),
]
# How much longer fewer rows may take than more, and how much faster than the rows time may grow.
MOST_INVERSION = 1.1
MOST_JUMP = 1.25


class Cliff(NamedTuple):
    """`rows` take `factor` times as long as `other` rows."""

    rows: int
    other: int
    factor: float


def list_rows(wanted: Iterable[int], range_ends: Iterable[int]) -> list[int]:
    """With the last rows of each range and the first of the next."""
    return sorted({*wanted, *(end + more for end in range_ends for more in (0, 1))})


def find_cliffs(times: Mapping[int, float]) -> Iterator[Cliff]:
    """Where more rows would be faster, and where the time grows far more than the rows do."""
    rows = sorted(times)
    for index, (m, following) in enumerate(itertools.pairwise(rows)):
        fastest = min(rows[index + 1 :], key=times.__getitem__)
        if times[m] > MOST_INVERSION * times[fastest]:
            yield Cliff(m, fastest, times[m] / times[fastest])
        if times[following] / following > MOST_JUMP * times[m] / m:
            yield Cliff(following, m, times[following] / times[m])


def show_cliffs(report: Report) -> None:
    found = report.find("time", section=report.section, schedule=racing.DEFAULT_SCHEDULE)
    timed = {each["rows"]: each for each in found if each["microseconds"]}
    cliffs = list(find_cliffs({m: each["microseconds"] for m, each in timed.items()}))
    say(f"\nCliffs among {len(timed)} numbers of rows: {len(cliffs)}")
    for cliff in cliffs:
        is_same = timed[cliff.rows]["chosen"] == timed[cliff.other]["chosen"]
        report.add("cliff", **cliff._asdict(), same_schedule=is_same)
        say(
            f"- {cliff.rows} rows take {cliff.factor:.2f} times as long as {cliff.other}, "
            f"with {'the same' if is_same else 'another'} schedule"
        )


def make_section(product: str, options: Options) -> Section:
    def make_table(rows: Iterable[int]) -> Section:
        n, k = options.shape
        lines = [
            Line({"M, N, K": f"{m}, {n}, {k}"}, [layers.make_kernel(product, m, n, k)])
            for m in rows
        ]
        return racing.make_section([lines], options)

    def run(report: Report) -> None:
        ends = compiling.load(table.programs[0]).list_range_ends()
        make_table(list_rows(options.rows, ends)).run(report)
        show_cliffs(report)

    # Only the compiled program knows its ranges, and it is the same for all rows.
    table = make_table([1])
    return replace(table, run=run)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--shape", type=make_shape_parser("N,K"), default=(4096, 7168), metavar="N,K")
    add("--rows", nargs="+", type=int, default=ROWS, metavar="M", help="besides the ranges' ends")
    racing.add_arguments(parser)


BENCHMARK = Benchmark(
    "sweep", {name: functools.partial(make_section, name) for name in PRODUCTS}, add_arguments
)

if __name__ == "__main__":
    sys.exit(BENCHMARK.main(__doc__))
