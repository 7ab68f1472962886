"""Compares default schedules with tuned ones, on seeded model-like shapes. Needs an H100.

Exits with status 1 if a shape cannot be tuned, or a schedule gives wrong results. To work in
several calls, pass each the same file as --results and as --resume.
"""

import argparse
import functools
import json
import math
import statistics
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import qgemm
from harness.command import Benchmark, Options, Section
from harness.report import CheckError, Record, Report, markdown_row, markdown_table, say
from workloads import layers
from workloads.model_shapes import Case, draw_cases

CASES, SEED = 40, 0
# Of the default's time over the tuned one's.
MOST_MEAN, MOST_WORST = 1.05, 1.15
KIND = "tuning"


def tune(case: Case, limit: int | None, report: Report) -> Record:
    """What the tuner found. Its first candidate is the default."""
    with tempfile.TemporaryDirectory() as folder:
        launches = qgemm.tune(
            layers.make_kernel(*case, dynamic=False).program.text,
            Path(folder, "tuning.jsonl"),
            limit=limit,
            progress=lambda text: report.show_life(),
        )
    if len(launches) != 1:
        raise CheckError(f"expected one launch to be tuned, but got {len(launches)}")
    candidates, winner = launches[0]["candidates"], launches[0]["schedule"]
    for each in candidates:
        if "differs from the default" in (each["problem"] or ""):
            report.fail(f"{case}; {each['schedule']}", each["problem"])
    times = {each["schedule"]: each["microseconds"] for each in candidates}
    return {
        "name": str(case),
        **case._asdict(),
        "limit": limit,
        "default_microseconds": candidates[0]["microseconds"],
        "tuned_microseconds": times[winner],
        "winner": winner,
        "candidates": candidates,
    }


def read_records(paths: Sequence[Path]) -> list[Record]:
    """Those of tuned shapes. A file may be missing yet, and end in a line that was cut off."""
    records = []
    for path in filter(Path.exists, paths):
        for number, line in enumerate(path.read_text(errors="replace").splitlines(), 1):
            try:
                record = json.loads(line)
            except json.JSONDecodeError:
                say(f"{path}:{number}: warning: skipping a damaged line")
                continue
            if isinstance(record, dict) and record.get("kind") == KIND:
                records.append(record)
    return records


def compute_ratio(record: Record) -> float:
    return float(record["default_microseconds"] / record["tuned_microseconds"])


def list_changes(default: str, winner: str) -> str:
    """The winner's fields that the default does not have."""
    old, new = (text[text.index("<") + 1 : -1].split(", ") for text in (default, winner))
    return ", ".join(field for field in new if field not in old)


def show(record: Record) -> None:
    candidates = record["candidates"]
    cells = [
        record["name"],
        str(sum(each["microseconds"] is not None for each in candidates)),
        *(f"{record[f'{kind}_microseconds']:.1f}" for kind in ("default", "tuned")),
        f"{compute_ratio(record):.3f}",
        list_changes(candidates[0]["schedule"], record["winner"]),
    ]
    say(markdown_row(cells))


def judge(report: Report, ratios: Sequence[float], count: int) -> None:
    """The aims count as measured only once all `count` shapes are."""
    say(f"\n{len(ratios)} of {count} shapes are tuned")
    figures = [
        ("in the geometric mean", statistics.geometric_mean(ratios or [math.nan]), MOST_MEAN),
        ("at worst", max(ratios, default=math.nan), MOST_WORST),
    ]
    for name, value, limit in figures:
        final = value if len(ratios) == count else None
        verdict = report.judge(name, f"{limit} x tuned, {name}", final, limit, is_required=False)
        say(
            f"- The default takes {value:.3f} times as long {name}; the aim of {limit} is {verdict}"
        )


def run(options: Options, report: Report) -> None:
    cases, (shard, shards) = draw_cases(options.cases, options.seed), options.shard
    own = cases[(shard - 1) * len(cases) // shards : shard * len(cases) // shards]
    known = {each["name"]: each for each in read_records(options.resume) + report.find(KIND)}
    deadline = time.monotonic() + options.seconds
    say(markdown_table(["Product, MxNxK", "Timed", "Default", "Tuned", "Ratio", "The winner has"]))
    for case in cases:
        name = str(case)
        is_due = name not in known and case in own and time.monotonic() < deadline
        work = functools.partial(tune, case, options.limit, report)
        if is_due and (record := report.attempt(name, work)):
            report.add(KIND, **record)
            known[name] = record
        if name in known:
            show(known[name])
    ratios = [compute_ratio(known[name]) for name in map(str, cases) if name in known]
    judge(report, ratios, len(cases))


def make_section(options: Options) -> Section:
    return Section(functools.partial(run, options), needs_gpu=options.seconds > 0)


def parse_shard(text: str) -> tuple[int, int]:
    shard, _, shards = text.partition("/")
    if not (shard.isdecimal() and shards.isdecimal() and 1 <= int(shard) <= int(shards)):
        raise argparse.ArgumentTypeError(f"expected a part such as 1/4, but got {text}")
    return int(shard), int(shards)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("tuning").add_argument
    add("--cases", type=int, default=CASES, metavar="N", help="how many shapes to draw")
    add("--seed", type=int, default=SEED)
    add("--limit", type=int, metavar="N", help="schedules for each shape, as in qgemm.tune")
    add("--shard", type=parse_shard, default=(1, 1), metavar="I/N", help="tune only this part")
    add("--resume", nargs="+", type=Path, default=[], metavar="FILE", help="earlier results")
    add(
        "--seconds",
        type=float,
        default=math.inf,
        help="start no shape after so many; 0 only shows earlier results, and needs no GPU",
    )


BENCHMARK = Benchmark("tuned", {"shapes": make_section}, add_arguments)

if __name__ == "__main__":
    sys.exit(BENCHMARK.main(__doc__))
