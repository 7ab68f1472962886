"""Runs the numerical tests and the benchmarks on this GPU, and prints a report to send back.

Each step is a process with a time limit, so one that hangs or crashes does not end the others.
Exits with status 1 if a step fails.
"""

import argparse
import contextlib
import os
import platform
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import qgemm
from qgemm.runtime.library import CURRENT_DEVICE, device_info

ROOT = Path(__file__).resolve().parents[1]
# A failed self-test warns, and the portable kernels would then pass in place of the chip's own.
FALLBACK = "the portable kernels run instead"


@dataclass(frozen=True)
class Outcome:
    verdict: str
    seconds: float
    output: str


def list_steps(chip: str) -> dict[str, list[str]]:
    """The arguments of Python for each step."""
    drawn = ["test/python/differential.py", "seeds", "0", "200", "--jobs", "4"]
    return {
        "tests": ["-m", "pytest", "-q", "--tb=line", "-rfE", "-m", "gpu", "test/python"],
        "schedules": ["test/python/differential.py", "families", "--backend", "gpu"],
        "drawn": [*drawn, "--chip", chip, "--backend", "gpu"],
        "conversions": ["benchmarks/check_conversions.py"],
        "benchmarks": ["benchmarks/run_all.py", "--skip", "tuned", "sweep"],
    }


def run_step(command: Sequence[str], limit: float) -> Outcome:
    start = time.perf_counter()
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        process = subprocess.Popen(
            command,
            cwd=ROOT,
            env={**os.environ, "PYTHONUNBUFFERED": "1"},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        try:
            status = process.wait(limit)
            verdict = f"failed with status {status}" if status else "passed"
        except subprocess.TimeoutExpired:
            verdict = "ran out of time"
        finally:
            # Its workers would keep the GPU busy.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        log.seek(0)
        output = log.read()
    if verdict == "passed" and FALLBACK in output:
        verdict = "failed a self-test"
    return Outcome(verdict, time.perf_counter() - start, output)


def write_report(machine: str, outcomes: dict[str, Outcome]) -> str:
    lines = [
        "# qgemm on one card",
        "",
        machine,
        "",
        "| Step | Result | Seconds |",
        "| --- | --- | --- |",
    ]
    lines += [
        f"| {name} | {each.verdict} | {each.seconds:.0f} |" for name, each in outcomes.items()
    ]
    for name, each in outcomes.items():
        lines += ["", f"## {name}", "", *(f"    {line}" for line in each.output.splitlines())]
    return "\n".join(lines)


def main() -> int:
    names = list(list_steps(""))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", nargs="+", choices=names, default=names)
    parser.add_argument("--minutes", type=float, default=60, help="the limit of each step")
    options = parser.parse_args()
    if not options.minutes > 0:
        parser.error(f"expected a positive number of minutes, but got {options.minutes}")
    if (chip := qgemm.gpu_chip()) is None:
        parser.error("expected a GPU, but found none")
    gpu = device_info(CURRENT_DEVICE)
    machine = (
        f"{gpu.name.decode()}, compute capability {gpu.capability / 10}, {gpu.sm_count} SMs, "
        f"as {chip}. Python {platform.python_version()} on {platform.machine()}."
    )
    outcomes = {}
    for name in options.steps:
        print(f"Running {name}", file=sys.stderr, flush=True)
        outcomes[name] = run_step([sys.executable, *list_steps(chip)[name]], 60 * options.minutes)
    print(write_report(machine, outcomes))
    return int(any(each.verdict != "passed" for each in outcomes.values()))


if __name__ == "__main__":
    sys.exit(main())
