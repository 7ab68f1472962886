"""Runs the ragged products under compute-sanitizer."""

import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from fused_checks import exact
from harness.command import Section, run_sections
from harness.report import CheckError, Report, say

TIMEOUT_SECONDS = 45
OPTIONS = "--tool=memcheck", "--error-exitcode=1", "--report-api-errors=no", "--print-limit=5"
_START = f"import sys; sys.path.insert(0, sys.argv[1]); import {__name__} as m; sys.exit(m.main())"


def _make_sanitized_section() -> Section:
    # PyTorch's allocator would hide small overruns inside its large blocks.
    return exact.make_section(exact.RAGGED_CASES, use_torch=False)


def _run(report: Report) -> None:
    name = "compute-sanitizer"
    sanitizer = shutil.which(name) or shutil.which(name, path="/usr/local/cuda/bin")
    if sanitizer is None:
        raise CheckError(f"{name} is not installed")
    process = subprocess.run(
        [sanitizer, *OPTIONS, sys.executable, "-c", _START, str(Path(__file__).parents[1])],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=TIMEOUT_SECONDS,
    )
    if process.returncode or "ERROR SUMMARY: 0 errors" not in process.stdout:
        say(process.stdout)
        raise CheckError(f"{name} ended with status {process.returncode}")
    say(f"{name} memcheck: no errors in {len(exact.RAGGED_CASES)} ragged programs")


def make_section() -> Section:
    """Its programs reach the sanitized process through the disk cache."""
    return replace(_make_sanitized_section(), run=_run)


def main() -> int:
    """What runs under the sanitizer."""
    report = Report()
    run_sections({"exact": _make_sanitized_section()}, report)
    return int(report.summarize())
