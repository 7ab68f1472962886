"""The report that owners of a card send back."""

import runpy
import sys
from pathlib import Path

import pytest

SCRIPT = str(Path(__file__).parents[3] / "benchmarks/card_report.py")


@pytest.mark.parametrize(
    ("code", "limit", "verdict"),
    [
        ("print('fine')", 60, "passed"),
        ("raise SystemExit(3)", 60, "failed with status 3"),
        ("print('so the portable kernels run instead')", 60, "failed a self-test"),
        ("import signal; signal.pause()", 0.1, "ran out of time"),
    ],
)
def test_the_verdict_of_a_step(code, limit, verdict):
    assert (
        runpy.run_path(SCRIPT)["run_step"]([sys.executable, "-c", code], limit).verdict == verdict
    )


def test_a_gpu_that_computes_nothing_fails(tool, mock_gpu, monkeypatch):
    monkeypatch.setenv("MOCK_CAPABILITY", "121")
    monkeypatch.setenv("MOCK_FAIL", "cuMemAlloc_v2")
    run = tool(sys.executable, SCRIPT, "--steps", "schedules", check=False)
    assert run.returncode == 1
    assert "Mock GPU, compute capability 12.1, 132 SMs, as sm_121a" in run.stdout
    assert "| schedules | failed with status 1 |" in run.stdout
    assert "cannot allocate" in run.stdout


def test_without_a_gpu(tool, no_driver):
    assert "expected a GPU, but found none" in tool(sys.executable, SCRIPT, check=False).stderr
