"""Checks and times mixture-of-experts kernels and a whole layer. Needs an H100 and PyTorch.

Exits with status 1 if a check fails or a target is missed.
"""

import argparse
import sys
from dataclasses import replace
from typing import Any

import moe_layer
from harness import racing
from harness.command import Benchmark, Options, Section
from harness.contenders import Goal, Line
from rivals import deepgemm
from workloads.moe import Work, make_kernel

_NVFP4: dict[str, Any] = {"weights": "nvfp4", "inputs": "bfloat16", "output": "nvfp4"}
_WIDE, _NARROW = (Work(e, rows, 6144, 7168, **_NVFP4) for e, rows in ((8, 1024), (48, 8)))
# Each kernel, and the microseconds that it may take.
KERNELS: list[tuple[Work, float | None]] = [
    (Work(8, 4096, 4096, 7168), 1460),
    (Work(32, 256, 4096, 4096), 275),
    (Work(48, 128, 6144, 7168), 770),
    (_WIDE, 1000),
    (_NARROW, 440),
    *((replace(work, inputs="nvfp4"), None) for work in (_WIDE, _NARROW)),
    *(
        (replace(_WIDE, weights="mxfp4", inputs="fp8_1x128", output="fp8_1x128", rebased=way), None)
        for way in (False, True)
    ),
]
# DeepSeek-V3's experts, picks, hidden and model widths.
LAYER = (256, 8, 2048, 7168)
TOKENS = 1, 64, 4096


def make_kernels(options: Options) -> Section:
    def make_line(work: Work, limit: float | None) -> Line:
        work = replace(work, dynamic=options.dynamic, interleave=options.interleave)
        orders = ["plain"] if work.weights.startswith("fp8") else options.orders
        shape = f"{work.experts} x {work.rows}, {work.n}, {work.k}"
        peer, goals = deepgemm.grouped(work), [Goal(limit, is_required=True)] if limit else []
        return Line(
            {"Experts x rows, N, K": shape, "Formats": str(work)},
            [make_kernel(order, replace(work, repacked=order == "repacked")) for order in orders],
            [peer] if peer else [],
            [*goals, Goal(1, peer.name)] if peer else goals,
        )

    races = [[make_line(*KERNELS[number])] for number in options.kernels]
    return racing.make_section(races, options)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add, numbers = parser.add_argument, range(len(KERNELS))
    add("--kernels", nargs="+", type=int, choices=numbers, default=numbers, help="lines, from 0")
    add("--orders", nargs="+", choices=["plain", "repacked"], default=["plain", "repacked"])
    add("--dynamic", action="store_true", help="compile for any number of rows, as qgemm.moe does")
    add("--interleave", type=int, metavar="RUN", help="of gate and up; the default is two halves")
    add("--layer", nargs=4, type=int, default=LAYER, metavar=("E", "S", "H", "K"))
    add("--tokens", nargs="+", type=int, default=TOKENS)
    racing.add_arguments(parser)


BENCHMARK = Benchmark(
    "moe", {"kernels": make_kernels, "layer": moe_layer.make_section}, add_arguments
)

if __name__ == "__main__":
    sys.exit(BENCHMARK.main(__doc__))
