"""Checks and times dozens of schedules on each of many drawn shapes, for the cost model's fit.

Run it in benchmarks/ as `python -m cost_model.collect --results FILE`. Other processes compile
while one times. Exits with status 1 if a schedule gives wrong results, faults or hangs.
"""

import argparse
import functools
import itertools
import json
import multiprocessing
import os
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any, cast

import torch

import qgemm
import timing
from cost_model import supply
from cost_model.cases import Case, Choosing, draw_cases, list_table_cases
from cost_model.timings import KIND, Record, read_fields
from harness import command
from harness.command import Options, Section
from harness.report import CheckError, Report, say
from rivals import other_build
from workloads.inputs import Tensor
from workloads.linear import FP8_SUM_TOLERANCE

ROUNDS = 3
# Another order of the sums moves a few results across the boundary between two codes.
MOST_OTHER_CODES, MOST_OTHER_CODES_IN_ROW = 0.02, 0.3
# Each new process takes seconds, so a trait is given up once it has cost this many.
MOST_LOSSES = 2


class Slot:
    """Stands in for one function after another, so that all of them get the same calls."""

    function: qgemm.Function

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return self.function(*arguments, **options)

    def check_indices(self) -> None:
        self.function.check_indices()


def as_list(results: Any) -> list[Tensor]:
    return list(results) if isinstance(results, tuple) else [results]


def find_difference(found: Tensor, expected: Tensor) -> str | None:
    """Sums of two schedules may differ by their order, and then by one rounding."""
    if expected.dtype.itemsize == 1:
        rows = (found.view(torch.uint8) != expected.view(torch.uint8)).float().mean(-1)
        share, worst = float(rows.mean()), float(rows.max())
        agrees = share <= MOST_OTHER_CODES and worst <= MOST_OTHER_CODES_IN_ROW
        return None if agrees else f"{share:.1%} of the bytes differ, and {worst:.1%} in one row"
    if expected.dtype.is_floating_point:
        wide = expected.float()
        bound = torch.finfo(expected.dtype).eps * wide.abs()
        bound += 2 * FP8_SUM_TOLERANCE * wide.square().mean().sqrt()
        wrong = ~((found.float() - wide).abs() <= bound)
    else:
        wrong = found != expected
    count = int(wrong.sum())
    return f"{count} of {wrong.numel()} results differ" if count else None


def list_traits(schedule: str) -> list[str]:
    """What a fault or a hang may be due to."""
    fields = read_fields(schedule)
    sizes = {name: int(value) for name, value in fields.items() if name != "atom"}
    used = [name for name in ("split", "stream", "cluster", "turns") if sizes.get(name, 0) > 1]
    used += ["stores"] * ("stores" in sizes)
    odd = [f"odd {name}" for name in ("rows", "columns", "warps") if sizes[name].bit_count() > 1]
    return [f"{fields['atom']} with {trait}" for trait in used + odd]


def list_given_up(report: Report) -> set[str]:
    """The traits that have taken down several processes, and have not mostly worked."""
    lost = [each["key"].rpartition("; ")[2] for each in report.find("loss")]
    losses = Counter(trait for key in lost if key.startswith("#") for trait in list_traits(key))
    suspects = {trait for trait, count in losses.items() if count >= MOST_LOSSES}
    timed = Counter(
        trait
        for shape in (report.find(KIND) if suspects else [])
        for each in shape["schedules"]
        for trait in list_traits(each["schedule"]) * ("microseconds" in each)
    )
    return {trait for trait in suspects if timed[trait] < 20 * losses[trait]}


class Bench:
    """The first schedule is checked against PyTorch, and the others against the first."""

    def __init__(self, case: Case) -> None:
        self._kernel, self._slot = case.make_kernel(dynamic=True), Slot()
        self._calls: timing.Calls = []
        self._results: list[Tensor] = []
        self._expected: list[Tensor] = []

    def enter(self, schedule: str) -> timing.Replay:
        self._slot.function = qgemm.compile(self._kernel.program.with_schedule(schedule).text)
        if not self._calls:
            (self._calls,) = self._kernel.prepare(cast(qgemm.Function, self._slot)).ways
            self._results = as_list(self._calls[0]())
            self._expected = [each.clone() for each in self._results]
        self._check()
        replay = timing.Replay(self._calls)
        # What a launch leaves behind in its workspace shows only now.
        self._check()
        return replay

    def _check(self) -> None:
        for each in self._results:
            each.view(torch.uint8).fill_(255)
        self._calls[0]()
        for found, expected in zip(self._results, self._expected, strict=True):
            if difference := find_difference(found, expected):
                raise CheckError(f"{difference} from the first schedule's")


def time_case(case: Case, schedules: list[Record], report: Report) -> None:
    bench, given_up = Bench(case), list_given_up(report)
    entered: list[tuple[Record, timing.Replay]] = []
    for each in schedules:
        name = f"{case}; {each['schedule']}"
        if "problem" in each:
            report.fail(name, each["problem"].partition("\n")[0], is_optional=True)
        elif traits := given_up.intersection(list_traits(each["schedule"])):
            each["problem"] = f"given up: {', '.join(sorted(traits))}"
        elif replay := report.attempt(name, functools.partial(bench.enter, each["schedule"])):
            entered.append((each, replay))
        else:
            each["problem"] = report.find("failure", name=name)[-1]["reason"]
    replays = [replay for _, replay in entered]
    times = timing.take_turns(replays, timing.REST_SECONDS, report.show_life, ROUNDS).values()
    for (each, _), microseconds in zip(entered, times, strict=True):
        each["microseconds"] = round(microseconds, 2)
    program = case.make_kernel(dynamic=False).program.text
    report.add(KIND, **case._asdict(), **describe_gpu(), program=program, schedules=schedules)
    first, best = schedules[0].get("microseconds"), min(times, default=None)
    say(f"{case}: {len(times)} of {len(schedules)} timed, the default {first}, the best {best}")


def describe_gpu() -> Record:
    gpu = torch.cuda.get_device_properties(torch.cuda.current_device())
    return {"card": gpu.name, "sm_count": gpu.multi_processor_count}


def time_cases(folder: Path, deadline: float, report: Report) -> None:
    while time.monotonic() < deadline:
        is_done, ready = (folder / "done").exists(), supply.list_ready(folder)
        if is_done and not ready:
            break
        if not ready:
            report.show_life()
            time.sleep(supply.POLL_SECONDS)
            continue
        found = json.loads(ready[0].read_text())
        case = Case(*found["case"])
        report.attempt(str(case), functools.partial(time_case, case, found["schedules"], report))
        ready[0].unlink()
        torch.cuda.empty_cache()
    shapes = report.find(KIND)
    count = sum("microseconds" in each for shape in shapes for each in shape["schedules"])
    say(f"\n{count} timings of {len(shapes)} shapes")


def make_parser() -> argparse.ArgumentParser:
    parser = command.make_parser(__doc__)
    parser.set_defaults(patience=12)
    add = parser.add_argument
    add("--seconds", type=float, default=330, help="start no shape after so many")
    add("--schedules", type=int, default=32, metavar="N", help="for each shape")
    add("--skip", type=int, default=0, metavar="N", help="shapes that an earlier run has timed")
    add("--tables", action="store_true", help="start with the shapes of the performance tables")
    add("--usual", action="store_true", help="leave out stores, turns and the short horizon")
    add("--against", type=other_build.parse_tree, metavar="TREE", help="also time its defaults")
    add("--jobs", type=int, default=max(len(os.sched_getaffinity(0)) - 2, 1), help="that compile")
    return parser


def collect(options: Options, cases: Any, needs_gpu: bool = True) -> int:
    deadline = time.monotonic() + options.seconds
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        os.environ["QGEMM_CACHE_DIR"] = name
        supply.wrap_ptxas(folder)
        choosing = Choosing(options.schedules, options.against, not options.usual)
        arguments = cases, choosing, folder, options.jobs, deadline
        supplier = multiprocessing.get_context("fork").Process(target=supply.supply, args=arguments)
        supplier.start()
        section = Section(functools.partial(time_cases, folder, deadline), needs_gpu=needs_gpu)
        try:
            return command.run({"cost_model": section}, options)
        finally:
            (folder / "done").touch()
            supplier.join()


if __name__ == "__main__":
    given = make_parser().parse_args()
    drawn = itertools.islice(draw_cases(), given.skip, None)
    sys.exit(collect(given, itertools.chain(list_table_cases() if given.tables else [], drawn)))
