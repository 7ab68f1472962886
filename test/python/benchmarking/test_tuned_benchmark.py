"""Default against tuned schedules, on the mock driver and on made-up times."""

import json
import re
import subprocess
import sys

import pytest

from benchmarking import benchmark_runs as runs

import qgemm
import tuned
from harness.report import Report
from workloads import layers
from workloads.model_shapes import Case, draw_cases


@pytest.fixture
def tuner(monkeypatch):
    """Takes 12 microseconds by default and 10 at best. Lists the rows that it is asked for."""
    asked = []

    def tune(text, output, limit, progress):
        asked.append(int(re.search(r"-> \(?tensor<(\d+)x", text)[1]))
        candidates = [
            {"schedule": f"#qgemm.schedule<rows = 8, split = {split}>", "microseconds": us}
            | {"problem": None if us else "its atom is too slow"}
            for split, us in [(1, 12), (2, 10), (3, None)]
        ]
        return [{"candidates": candidates, "schedule": candidates[1]["schedule"]}]

    monkeypatch.setattr(qgemm, "tune", tune)
    return asked


def test_the_shapes_repeat_and_differ():
    cases = draw_cases(tuned.CASES, tuned.SEED)
    assert cases == draw_cases(tuned.CASES, tuned.SEED) != draw_cases(tuned.CASES, 1)
    assert len(set(cases)) == 40
    assert {case.product for case in cases} == set(layers.PRODUCTS)


def test_every_product_has_one_launch_with_schedules_to_try():
    for case in draw_cases(len(layers.PRODUCTS), tuned.SEED):
        text = layers.make_kernel(*case, dynamic=False).program.text
        (launch,) = qgemm.tune(text, chip="sm_90a", list_only=True, progress=None)
        assert len(launch["candidates"]) > 1


def test_shards_and_resumed_runs_tune_each_shape_once(tuner, tmp_path, capsys):
    rows, file = [case.m for case in draw_cases(5, tuned.SEED)], tmp_path / "results.jsonl"
    first = runs.run(tuned.BENCHMARK, f"--cases 5 --shard 2/2 --resume {file}")
    assert tuner == rows[2:]
    assert len(first.find("goal", verdict="not measured")) == 2
    assert "| 2 | 12.0 | 10.0 | 1.200 | split = 2 |" in capsys.readouterr().out

    file.write_text("\n".join(map(json.dumps, first.records)) + '\n{"kind": "tun')
    runs.run(tuned.BENCHMARK, f"--cases 5 --seconds 0 --resume {file}")
    assert tuner == rows[2:]
    second = runs.run(tuned.BENCHMARK, f"--cases 5 --resume {file}")
    assert tuner == rows[2:] + rows[:2]
    assert len(second.find("goal", verdict="missed")) == 2
    assert second.find("failure") == []


@pytest.mark.parametrize(
    ("ratios", "verdicts"),
    [
        ([1, 1.1], ["met", "met"]),
        ([1.1, 1.1], ["missed", "met"]),
        ([1] * 9 + [1.2], ["met", "missed"]),
    ],
)
def test_the_aims_bound_the_mean_and_the_worst(ratios, verdicts):
    tuned.judge(report := Report(), ratios, len(ratios))
    assert [each["verdict"] for each in report.find("goal")] == verdicts


_TUNE = """
import json, sys
sys.path.insert(0, sys.argv[1])
import tuned
from harness.report import Report
print(json.dumps(tuned.tune(tuned.Case(*json.loads(sys.argv[2])), 2, Report())))
"""


def test_the_tuners_findings_are_recorded(mock_gpu, monkeypatch):
    monkeypatch.setenv("MOCK_PATTERN", "1")
    command = [sys.executable, "-c", _TUNE, runs.BENCHMARKS, json.dumps(Case("int4", 3, 128, 256))]
    record = json.loads(subprocess.check_output(command))
    default, other, *_ = record["candidates"]
    assert record["winner"] == default["schedule"] != other["schedule"]
    assert record["tuned_microseconds"] == default["microseconds"] == other["microseconds"] > 0
