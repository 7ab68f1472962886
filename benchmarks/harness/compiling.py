"""Compiles each program once, and many at a time, so that none is compiled during a timing."""

import math
import os
import re
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import Any, NamedTuple

import qgemm
from harness import builds

_HEADING = re.compile(r"^(func\.func .*?)(?: attributes \{(.*)\})? \{$", re.MULTILINE)


class Program(NamedTuple):
    """One function, whose heading is one line. `chip` may be older than the GPU's own.

    `build` is the tree of another qgemm that is to compile it.
    """

    text: str
    chip: str | None = None
    build: Path | None = None

    def with_schedule(self, schedule: str) -> "Program":
        """`schedule` is the attribute, or its fields. The function then has one range of rows."""
        if not schedule:
            return self
        if not schedule.startswith("#"):
            schedule = f"#qgemm.schedule<{schedule}>"

        def extend(heading: re.Match[str]) -> str:
            attributes = filter(None, [heading[2], f"qgemm.schedule = {schedule}"])
            return f"{heading[1]} attributes {{{', '.join(attributes)}}} {{"

        text, count = _HEADING.subn(extend, self.text)
        if count != 1:
            raise ValueError(f"expected the heading of one function, but got {count}")
        return self._replace(text=text)


class Compiled(NamedTuple):
    function: qgemm.Function
    schedules: list[dict[str, Any]]

    def list_range_ends(self) -> list[int]:
        """The most rows of each range but the last."""
        ranges = [matmul["range"] for matmul in self.schedules if matmul["range"]]
        return sorted({each["most"] for each in ranges if each["most"] is not None})

    def find_schedule(self, rows: int) -> str:
        """The first matmul's, with this many rows."""

        def holds(bounds: dict[str, Any] | None) -> bool:
            return not bounds or bounds["least"] <= rows <= (bounds["most"] or math.inf)

        return str(next(each["schedule"] for each in self.schedules if holds(each["range"])))


_pool = ThreadPoolExecutor(os.cpu_count())
_started: dict[Program, Future[Compiled]] = {}


def _compile(program: Program) -> Compiled:
    package = builds.load(program.build) if program.build else qgemm
    function = package.compile(program.text, program.chip)
    return Compiled(function, function.schedules)


def _start(program: Program) -> Future[Compiled]:
    if program not in _started:
        _started[program] = _pool.submit(_compile, program)
    return _started[program]


def compile_all(programs: Iterable[Program], after_each: Callable[[], object]) -> None:
    """Returns when all are done. An error waits until `load` asks for its program."""
    for _ in as_completed({_start(program) for program in programs}):
        after_each()


def load(program: Program) -> Compiled:
    return _start(program).result()
