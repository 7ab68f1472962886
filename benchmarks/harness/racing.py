"""Checks and times the contenders of races, and prints each line as soon as it is known."""

import argparse
import functools
import importlib
import importlib.util
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import qgemm
import timing
from harness import compiling
from harness.command import Options, Section
from harness.contenders import Checked, Kernel, Line, Race, Rival
from harness.report import CheckError, Record, Report, markdown_row, markdown_table, say

PEERS = "DeepGEMM", "Marlin", "Humming", "Machete"
DEFAULT_SCHEDULE = ""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--schedule",
        nargs="+",
        action="extend",
        default=[],
        metavar="FIELDS",
        help="also race each kernel with these, such as 'rows = 64, stages = 3'; may be repeated",
    )
    add("--without", nargs="+", choices=PEERS, default=[], help="peers to leave out")
    add("--rest", type=float, metavar="SECONDS", help="before each turn")


@dataclass
class _Entry:
    """A contender's part in one race. Without a time, `remark` says why."""

    replays: list[timing.Replay] = field(default_factory=list)
    remark: str = "failed"
    microseconds: float | None = None
    details: Record = field(default_factory=dict)

    def __str__(self) -> str:
        if self.microseconds is None:
            return self.remark
        return f"{self.microseconds:.1f}" + f" ({self.remark})" * bool(self.remark)


def _capture(checked: Checked) -> _Entry:
    return _Entry([timing.Replay(calls) for calls in checked.ways], checked.remark)


def _enter_rival(report: Report, line: Line, rival: Rival) -> _Entry:
    def enter() -> _Entry:
        return _capture(rival.prepare())

    name, is_peer = f"{line}; {rival.name}", rival.module is not None
    return report.attempt(name, enter, rival.name * is_peer, is_peer) or _Entry()


def _enter_kernel(report: Report, line: Line, kernel: Kernel, schedule: str) -> _Entry:
    name = "; ".join(filter(None, [str(line), kernel.name, schedule]))

    def enter() -> _Entry:
        try:
            compiled = compiling.load(kernel.program.with_schedule(schedule))
        except qgemm.Error as error:
            if schedule == DEFAULT_SCHEDULE:
                raise
            report.fail(name, str(error).partition("\n")[0], is_optional=True)
            return _Entry(remark="refused")
        details = {
            "rows": kernel.rows,
            "chosen": compiled.find_schedule(kernel.rows),
            "diagnostics": compiled.function.remarks,
        }
        return replace(_capture(kernel.prepare(compiled.function)), details=details)

    return report.attempt(name, enter, schedule) or _Entry()


def _can_import(report: Report, rival: Rival) -> bool:
    def load() -> bool:
        try:
            importlib.import_module(str(rival.module))
        except ImportError as error:
            raise CheckError(f"it cannot be imported: {error}") from None
        return True

    return not rival.module or bool(report.attempt(rival.name, load, rival.name, is_optional=True))


class _Table:
    """Its columns are those that any of its lines needs."""

    def __init__(
        self, report: Report, lines: Sequence[Line], rivals: list[str], schedules: Sequence[str]
    ) -> None:
        self._report, self._rivals, self._schedules = report, rivals, schedules
        self._labels = list(lines[0].labels)
        self._kernels = list(dict.fromkeys(each.name for line in lines for each in line.kernels))
        self._goals = sorted({goal.is_required for line in lines for goal in line.goals})[::-1]
        timed = [title for name in self._kernels for title in [name, *["Ratio"] * bool(rivals)]]
        goals = ["Target" if is_required else "Aim" for is_required in self._goals]
        say(markdown_table([*self._labels, *rivals, *timed, *goals]))

    def race(self, lines: Race, rest_seconds: float) -> None:
        rivals: dict[Rival, _Entry] = {}
        kernels: dict[tuple[Kernel, str], _Entry] = {}
        for line in lines:
            for rival in line.rivals:
                if rival.name in self._rivals and rival not in rivals:
                    rivals[rival] = _enter_rival(self._report, line, rival)
            for kernel in line.kernels:
                for schedule in self._schedules:
                    kernels[kernel, schedule] = _enter_kernel(self._report, line, kernel, schedule)

        entries = [*rivals.values(), *kernels.values()]
        replays = [replay for entry in entries for replay in entry.replays]
        times = timing.take_turns(replays, rest_seconds, self._report.show_life)
        for entry in entries:
            entry.microseconds = min((times[replay] for replay in entry.replays), default=None)
        for line in lines:
            self._show(
                line,
                {rival.name: rivals[rival] for rival in line.rivals if rival in rivals},
                {s: {k.name: kernels[k, s] for k in line.kernels} for s in self._schedules},
            )

    def _show(
        self, line: Line, rivals: dict[str, _Entry], kernels: dict[str, dict[str, _Entry]]
    ) -> None:
        """`kernels` has the entries of each schedule. Only the default ones face the goals."""
        unit = next((entry.microseconds for entry in rivals.values()), None)
        self._record(line, "rival", DEFAULT_SCHEDULE, rivals)
        for schedule, entries in kernels.items():
            self._record(line, "qgemm", schedule, entries)
            cells = self._describe(entries, unit)
            if schedule == DEFAULT_SCHEDULE:
                first = [*line.labels.values(), *(str(rivals.get(n, "")) for n in self._rivals)]
                say(markdown_row([*first, *cells, *self._judge(line, rivals, entries)]))
            else:
                blanks = [""] * (len(self._labels) + len(self._rivals) - 1)
                say(markdown_row([f"with {schedule}", *blanks, *cells, *[""] * len(self._goals)]))

    def _record(self, line: Line, role: str, schedule: str, entries: dict[str, _Entry]) -> None:
        for name, entry in entries.items():
            self._report.add(
                "time",
                line=dict(line.labels),
                role=role,
                name=name,
                schedule=schedule,
                microseconds=entry.microseconds,
                remark=entry.remark,
                **entry.details,
            )

    def _describe(self, entries: dict[str, _Entry], unit: float | None) -> list[str]:
        cells = []
        for name in self._kernels:
            entry = entries.get(name, _Entry(remark=""))
            ratio = f"{entry.microseconds / unit:.3f}" if entry.microseconds and unit else ""
            cells += [str(entry), *[ratio] * bool(self._rivals)]
        return cells

    def _judge(self, line: Line, rivals: dict[str, _Entry], own: dict[str, _Entry]) -> list[str]:
        times = [entry.microseconds for entry in own.values()]
        rival_times = {name: entry.microseconds for name, entry in rivals.items()}
        cells = dict.fromkeys(self._goals, "")
        for goal in line.goals:
            value = goal.measure(times, rival_times)
            verdict = self._report.judge(str(line), str(goal), value, goal.limit, goal.is_required)
            cells[goal.is_required] = f"{goal}, {verdict}"
        return list(cells.values())


def make_section(
    races: Sequence[Race],
    options: Options,
    rest_seconds: float = timing.REST_SECONDS,
    deadline: float = math.inf,
) -> Section:
    """One table of all the races' lines. None starts once `time.monotonic` is past `deadline`."""
    lines = [line for race in races for line in race]
    rivals = [each for line in lines for each in line.rivals if each.name not in options.without]
    schedules = list(dict.fromkeys([DEFAULT_SCHEDULE, *options.schedule]))
    rest = rest_seconds if options.rest is None else options.rest

    def run(report: Report) -> None:
        by_name = {rival.name: rival for rival in rivals}
        present = [name for name, rival in by_name.items() if _can_import(report, rival)]
        table = _Table(report, lines, present, schedules)
        for number, race in enumerate(races):
            if time.monotonic() > deadline:
                return say(f"\nThe time is up, after {number} of {len(races)} races")
            if not report.find("time", section=report.section, line=dict(race[0].labels)):
                report.attempt(str(race[0]), functools.partial(table.race, race, rest))

    programs = [each.program for line in lines for each in line.kernels]
    installed = [each for each in rivals if each.module and importlib.util.find_spec(each.module)]
    return Section(
        run,
        [program.with_schedule(schedule) for program in programs for schedule in schedules],
        [rival.prepare for rival in installed if rival.compiles],
        races=races,
    )
