"""Races whole expert layers against vLLM's, in CUDA graphs. Needs an H100 or H200.

Exits with status 1 if a check fails; the aims are only shown.
"""

import argparse
import functools
import math
import random
import statistics
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace

from harness import racing
from harness.command import Benchmark, Options, Section
from harness.contenders import Line
from harness.report import Report, markdown_table, say
from rivals import expert_layers as rivals
from workloads.expert_layers import FP8, INT4, Case, draw_case, make_kernel

# Qwen3-30B-A3B, a quarter of Qwen3-235B-A22B, and gpt-oss-20b.
MODELS = [
    Case(FP8, 128, 8, 768, 2048),
    Case(FP8, 128, 8, 384, 4096),
    Case("mxfp4", 32, 4, 2880, 2880),
    Case(INT4, 128, 8, 768, 2048),
]
TOKENS = 1, 8, 64, 512, 4096
# Seeds from 1000 up are set aside for the cost model.
SEED, LAYERS = 0, 30
MEAN_AIM, WORST_AIM = 0.6, 0.92
OURS, ROUNDED = "qgemm", "With round_weights"


def list_models(options: Options) -> list[Case]:
    return [replace(case, tokens=tokens) for case in MODELS for tokens in options.tokens]


def list_drawn(options: Options) -> list[Case]:
    generator = random.Random(f"experts {options.seed}")
    return [draw_case(generator, number) for number in range(options.layers)]


def make_line(case: Case) -> Line:
    """The peers round a decoded INT4 weight, so the faster of our two ways counts."""
    labels = {
        "Weights": case.format,
        "Experts, picks, H, K": f"{case.experts}, {case.picks}, {case.hidden}, {case.width}",
        "Tokens": f"{case.tokens}{', skewed' * case.is_skewed}",
    }
    kernels = [make_kernel(OURS, case)]
    kernels += [make_kernel(ROUNDED, case, round_weights=True)] if case.format == INT4 else []
    return Line(labels, kernels, [rivals.vllm(case), rivals.other(case)])


def summarize(report: Report) -> None:
    """Each contender's time over vLLM's, on the layers on which both have one."""
    times: dict[str, dict[str, float]] = {}
    for each in report.find("time", section=report.section, schedule=racing.DEFAULT_SCHEDULE):
        if each["microseconds"]:
            own = times.setdefault(OURS if each["role"] == "qgemm" else each["name"], {})
            line = "; ".join(each["line"].values())
            own[line] = min(own.get(line, math.inf), each["microseconds"])
    theirs, rows = times.pop(rivals.NAME, {}), []
    for name, own in times.items():
        if not (ratios := [own[line] / theirs[line] for line in own if line in theirs]):
            continue
        mean, worst = statistics.geometric_mean(ratios), max(ratios)
        report.add("experts", name=name, layers=len(ratios), mean=mean, worst=worst)
        if name == OURS:
            report.judge(name, f"mean {MEAN_AIM}", mean, MEAN_AIM, False)
            report.judge(name, f"worst {WORST_AIM}", worst, WORST_AIM, False)
        wins = sum(ratio < 1 for ratio in ratios)
        rows.append([name, str(len(ratios)), str(wins), f"{mean:.2f}", f"{worst:.2f}"])
    header = ["Time over vLLM's", "Layers", "Faster on", "Geometric mean", "Worst"]
    say(f"\n{markdown_table(header, rows)}")


def make_section(list_cases: Callable[[Options], Sequence[Case]], options: Options) -> Section:
    table = racing.make_section([[make_line(case)] for case in list_cases(options)], options)

    def run(report: Report) -> None:
        table.run(report)
        summarize(report)

    return replace(table, run=run)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--tokens", nargs="+", type=int, default=TOKENS, help="for the models")
    add("--seed", type=int, default=SEED)
    add("--layers", type=int, default=LAYERS, metavar="N", help="that are drawn")
    racing.add_arguments(parser)


BENCHMARK = Benchmark(
    "experts",
    {
        "models": functools.partial(make_section, list_models),
        "drawn": functools.partial(make_section, list_drawn),
    },
    add_arguments,
)

if __name__ == "__main__":
    sys.exit(BENCHMARK.main(__doc__))
