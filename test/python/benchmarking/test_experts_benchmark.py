"""The race of expert layers, on the CPU with the evaluator and a made-up clock."""

from types import SimpleNamespace

import pytest

from benchmarking import benchmark_runs as runs

import experts
from harness.report import Report
from rivals import expert_layers as rivals
from workloads.expert_layers import FORMATS, Case


def test_every_format_passes_its_check(monkeypatch):
    runs.leave_out_the_gpu(monkeypatch)
    monkeypatch.setattr(experts, "MODELS", [Case(name, 4, 2, 128, 256) for name in FORMATS])
    report = runs.run(experts.BENCHMARK, "--sections models --tokens 5 --rest 0")
    assert report.find("failure") == []
    # INT4 also runs with rounded weights.
    assert len(report.find("time", role="qgemm", microseconds=1.0)) == len(FORMATS) + 1


def test_a_draw_depends_only_on_the_seed():
    first, again, other = (
        experts.list_drawn(SimpleNamespace(seed=seed, layers=30)) for seed in (0, 0, 1)
    )
    assert first == again != other
    assert {case.format for case in first} == set(FORMATS)


def test_our_best_is_compared_with_vllm():
    report = Report()
    for line, times in enumerate([(3, 1, 4), (2, 5, 2), (1, 1, None)]):
        names = experts.OURS, experts.ROUNDED, rivals.NAME
        for name, role, us in zip(names, ("qgemm", "qgemm", "rival"), times, strict=True):
            labels = {"Tokens": str(line)}
            report.add("time", line=labels, role=role, name=name, schedule="", microseconds=us)
    experts.summarize(report)
    (ours,) = report.find("experts")
    assert (ours["layers"], ours["mean"], ours["worst"]) == (2, pytest.approx(0.5), 1)
