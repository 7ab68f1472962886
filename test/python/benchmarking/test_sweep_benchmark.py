"""The sweep of M, on the CPU with a made-up clock."""

import pytest

from benchmarking import benchmark_runs as runs

import sweep
from harness.report import Report


def test_every_product_is_checked_on_both_sides_of_each_boundary(monkeypatch):
    runs.leave_out_the_gpu(monkeypatch)
    report = runs.run(sweep.BENCHMARK, "--shape 256,1024 --rows 1 --rest 0")
    assert report.find("failure") == []
    for product in sweep.PRODUCTS:
        times = report.find("time", section=f"sweep.{product}", microseconds=1.0)
        chosen = {each["rows"]: each["chosen"] for each in times}
        ends = [m for m in chosen if m + 1 in chosen]
        assert ends and set(chosen) == {1, *ends, *(m + 1 for m in ends)}
        assert all(chosen[m] != chosen[m + 1] for m in ends)


def test_the_sweep_spans_1_to_16384_rows():
    assert (min(sweep.ROWS), max(sweep.ROWS)) == (1, 16384)


@pytest.mark.parametrize(
    ("times", "cliffs"),
    [
        ({1: 10, 8: 10.5, 9: 10, 128: 20, 129: 24, 256: 48, 512: 100}, []),
        ({8: 10, 16: 10, 17: 20, 32: 21}, [(17, 16, 2)]),
        ({64: 24, 128: 30, 129: 29, 256: 20}, [(64, 256, 1.2), (128, 256, 1.5), (129, 256, 1.45)]),
        ({}, []),
    ],
)
def test_cliffs_are_found(times, cliffs):
    assert list(sweep.find_cliffs(times)) == cliffs


def test_cliffs_are_shown_for_the_default_schedules(capsys):
    report = Report()
    for rows, us, schedule in [(16, 10, ""), (17, 20, ""), (17, 10, "rows = 8"), (18, None, "")]:
        report.add("time", rows=rows, microseconds=us, schedule=schedule, chosen=str(rows))
    sweep.show_cliffs(report)
    assert "- 17 rows take 2.00 times as long as 16, with another" in capsys.readouterr().out
    assert len(report.find("cliff", rows=17, other=16)) == 1
