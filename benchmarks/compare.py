"""Races the kernels of the performance tables against another build's. Needs an H100 or H200.

Both builds take turns in one process, without peers. Programs that both compile to the same PTX
and plan are left out. Exits with status 1 if a check fails or a kernel has lost more than 2 %.
"""

import argparse
import functools
import math
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from types import ModuleType

import torch

import fused_gemm
import linear
import moe
import moe_layer
import qgemm
import quantize
import sweep
import timing
from harness import builds, racing
from harness.command import Benchmark, Options, Section
from harness.contenders import Goal, Line, Race
from harness.report import CheckError, Report, markdown_row, markdown_table, say
from rivals import other_build
from workloads import layers
from workloads.checks import relative_error
from workloads.moe import LIMIT, make_experts

GOAL = Goal(1.02, other_build.NAME, is_required=True)
# Both sides throttle alike, so they need less rest than a race against a peer.
REST_SECONDS = 0.008
SWEEP_ROWS = 1, 16, 17, 32, 33, 64, 128, 129, 256, 257, 512, 513, 1024, 4096, 16384
SWEEP_SHAPE = 4096, 7168


def list_races(benchmark: Benchmark, section: str, *arguments: str) -> Sequence[Race]:
    return benchmark.sections[section](benchmark.make_parser().parse_args(arguments)).races


def list_sweep(product: str) -> Sequence[Race]:
    kernels = [layers.make_kernel(product, m, *SWEEP_SHAPE) for m in SWEEP_ROWS]
    return [[Line({"M": str(kernel.rows)}, [kernel]) for kernel in kernels]]


def make_table(list_own: Callable[[], Sequence[Race]], options: Options) -> Section:
    """Each kernel of the races gets a line of its own."""
    races, tree = list_own(), options.against
    kernels = [kernel for race in races for line in race for kernel in line.kernels]

    def pair(race: Race) -> Race:
        return [
            Line(
                {**line.labels, "Kernel": kernel.name},
                [replace(kernel, name="This build")],
                [other_build.make_rival(kernel, tree)],
                [GOAL],
            )
            for line in race
            for kernel in line.kernels
            if not other_build.is_same(kernel, tree)
        ]

    def run(report: Report) -> None:
        changed = [race for race in map(pair, races) if race]
        say(f"{sum(map(len, changed))} of {len(kernels)} kernels come from changed programs\n")
        if changed:
            racing.make_section(changed, options, REST_SECONDS, deadline).run(report)

    deadline = time.monotonic() + options.seconds
    others = [other_build.get_program(kernel, tree) for kernel in kernels]
    return Section(run, [*(kernel.program for kernel in kernels), *others])


Bind = Callable[[ModuleType], timing.Calls]


def race_calls(
    report: Report, options: Options, name: str, bind: Bind, agree: Callable[..., bool]
) -> None:
    """For what the package compiles by itself. `bind` gives the calls of one package."""

    def race() -> None:
        calls = [bind(package) for package in (builds.load(options.against), qgemm)]
        if not agree(*(each[0]() for each in calls)):
            raise CheckError("the two builds give different results")
        rest = REST_SECONDS if options.rest is None else options.rest
        replays = [timing.Replay(each) for each in calls]
        theirs, ours = timing.take_turns(replays, rest, report.show_life).values()
        verdict = report.judge(name, str(GOAL), ours / theirs, GOAL.limit, is_required=True)
        say(markdown_row([name, f"{theirs:.1f}", f"{ours:.1f}", f"{ours / theirs:.3f}", verdict]))

    report.attempt(name, race)


def start_table() -> None:
    say(markdown_table(["Call", other_build.NAME, "This build", "Ratio", "Target"]))


def race_quantizers(options: Options, report: Report) -> None:
    shape = options.quantized
    count = timing.count_input_sets(2 * math.prod(shape))
    inputs = [torch.randn(shape, dtype=torch.bfloat16) for _ in range(count)]

    def bind(case: quantize.Case, package: ModuleType) -> timing.Calls:
        return [functools.partial(quantize.bind(case, package), x) for x in inputs]

    def agree(a: qgemm.QuantizedTensor, b: qgemm.QuantizedTensor) -> bool:
        return bool(torch.equal(a.data.view(torch.uint8), b.data.view(torch.uint8)))

    start_table()
    for case in quantize.CASES:
        race_calls(report, options, case.title(), functools.partial(bind, case), agree)


def race_layer(options: Options, report: Report) -> None:
    experts, picks, hidden, width = options.layer
    weights = []
    for n, k in (2 * hidden, width), (width, hidden):
        weights.append(make_experts(moe_layer.FORMAT, experts, n, k))
        weights[-1][1] *= k**-0.5

    def bind(tokens: list[object], package: ModuleType) -> timing.Calls:
        own = [package.QuantizedTensor(moe_layer.FORMAT, *parts) for parts in weights]
        rest = [*own, package.SwiGLU(LIMIT)]
        return [functools.partial(package.moe, *tokens, *rest, **moe_layer.CHOICES)]

    def agree(a: object, b: object) -> bool:
        return relative_error(a, b) <= moe_layer.TOLERANCE

    start_table()
    for count in options.tokens:
        tokens = moe_layer.make_tokens(count, experts, picks, width)
        race_calls(report, options, f"{count} tokens", functools.partial(bind, tokens), agree)


TABLES: dict[str, Callable[[], Sequence[Race]]] = {
    "fused": functools.partial(list_races, fused_gemm.BENCHMARK, "race"),
    **{
        name: functools.partial(list_races, linear.BENCHMARK, name)
        for name in linear.TABLES
        if name != "models"
    },
    "experts": functools.partial(list_races, moe.BENCHMARK, "kernels"),
    **{f"sweep_{name}": functools.partial(list_sweep, name) for name in sweep.PRODUCTS},
    "sm_80_bf16": functools.partial(list_races, linear.BENCHMARK, "bf16", "--chip=sm_80"),
    "sm_80_int4": functools.partial(
        list_races, linear.BENCHMARK, "int4", "--chip=sm_80", "--rows=1", "--shapes=21504,5376"
    ),
}
# It has the most kernels, so it comes last.
MODELS = functools.partial(list_races, linear.BENCHMARK, "models", "--rows", "1", "4")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("against", type=other_build.parse_tree, metavar="TREE", help="a release or built checkout")
    add("--seconds", type=float, default=math.inf, help="start no race of kernels after so many")
    add("--quantized", nargs=2, type=int, default=quantize.SHAPE, metavar=("ROWS", "COLUMNS"))
    add("--layer", nargs=4, type=int, default=moe.LAYER, metavar=("E", "S", "H", "K"))
    add("--tokens", nargs="+", type=int, default=moe.TOKENS)
    racing.add_arguments(parser)


BENCHMARK = Benchmark(
    "compare",
    {
        **{name: functools.partial(make_table, races) for name, races in TABLES.items()},
        "quantizers": lambda options: Section(functools.partial(race_quantizers, options)),
        "layer": lambda options: Section(functools.partial(race_layer, options)),
        "models": functools.partial(make_table, MODELS),
    },
    add_arguments,
)

if __name__ == "__main__":
    sys.exit(BENCHMARK.main(__doc__))
