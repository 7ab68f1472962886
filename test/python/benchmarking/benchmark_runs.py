"""Runs the benchmarks on the CPU, with a made-up clock. Importing this makes them importable."""

import shlex
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import qgemm

BENCHMARKS = Path(__file__).parents[3] / "benchmarks"
sys.path.append(str(BENCHMARKS))
torch = pytest.importorskip("torch")


class Replay:
    """Calls take 1 microsecond, unless they say otherwise."""

    def __init__(self, calls):
        self.microseconds = getattr(calls[0], "microseconds", 1.0)

    def measure(self):
        return self.microseconds


def multiply_fp8(a, w, a_scales, w_scales, out_dtype):
    """`torch._scaled_mm` with block scales, which the CPU lacks."""
    assert w.stride(0) == a_scales.stride(0) == w_scales.stride(0) == 1
    w_scales = w_scales.repeat_interleave(128, 0).repeat_interleave(128, 1)
    return ((a.float() * a_scales.repeat_interleave(128, 1)) @ (w.float() * w_scales)).to(out_dtype)


def leave_out_the_gpu(monkeypatch, backend="eval"):
    import timing
    from harness import compiling

    def compile(text, chip):
        return qgemm.compile(text, chip or "sm_90a", backend)

    monkeypatch.setattr(timing, "count_input_sets", lambda size: 2)
    monkeypatch.setattr(timing, "Replay", Replay)
    monkeypatch.setattr(timing, "ROUNDS", 1)
    monkeypatch.setattr(torch, "_scaled_mm", multiply_fp8)
    monkeypatch.setattr(compiling, "_started", {})
    monkeypatch.setattr(compiling, "qgemm", SimpleNamespace(compile=compile))
    torch.manual_seed(0)


def run(benchmark, arguments):
    """The report of a benchmark's sections."""
    from harness.command import run_sections
    from harness.report import Report

    report = Report()
    options = benchmark.make_parser().parse_args(shlex.split(arguments))
    run_sections(benchmark.make_sections(options), report)
    return report


def list_problems(report):
    """What failed, but for targets, which the made-up clock decides."""
    return [
        f"{each['name']}: {each['reason']}"
        for each in report.find("failure")
        if not each["reason"].startswith("the target of")
    ]
