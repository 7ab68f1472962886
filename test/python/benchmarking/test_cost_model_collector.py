"""Which schedules the cost model's collector times, and what it does with those that fail."""

import itertools
import json
import subprocess
import sys

import pytest

from benchmarking import benchmark_runs as runs

from cost_model import cases, collect, supply, timings

torch = runs.torch


def test_schedules_that_fail_cost_only_themselves(tmp_path):
    results = tmp_path / "timings.jsonl"
    command = [sys.executable, "-m", "benchmarking.collector_run", "--results", results]
    done = subprocess.run([*command, "--jobs=1", "--patience=4"], capture_output=True, text=True)
    assert done.returncode == 1, done.stderr
    records = list(map(json.loads, results.read_text().splitlines()))
    (shape,) = [each for each in records if each["kind"] == timings.KIND]
    outcomes = [each.get("microseconds") or each["problem"] for each in shape["schedules"]]
    assert outcomes[0] == outcomes[6] == 1
    assert outcomes[1] == "1 of 384 results differ from the first schedule's"
    assert outcomes[2:5] == ["given up: mma_sync with split"] * 3
    assert "does not fit" in outcomes[5]
    assert [each["kind"] for each in records].count("loss") == 2
    assert [len(each["schedules"]) for each in timings.read_shapes(results)] == [2]


@pytest.mark.parametrize("product", dict.fromkeys(cases.PRODUCTS))
def test_each_product_has_varied_schedules(product):
    case = next(each for each in cases.draw_cases() if each.product == product)
    schedules = cases.list_schedules(case, cases.Choosing(24))
    fields = list(map(timings.read_fields, schedules))
    assert 8 <= len(set(schedules)) == len(schedules) <= 28
    assert len({each["atom"] for each in fields}) > 1
    assert len({(each["rows"], each["columns"]) for each in fields}) > 2


def test_a_fifth_of_the_shapes_is_held_out():
    drawn = list(itertools.islice(cases.draw_cases(), 5 * len(cases.PRODUCTS)))
    held_out = [each.product for each in drawn if each.seed == timings.HELD_OUT_SEED]
    assert sorted(held_out) == sorted(cases.PRODUCTS)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.uint8, torch.int32])
def test_a_missing_row_is_a_difference(dtype):
    expected = torch.randint(1, 100, (500, 64)).to(dtype)
    found = expected.clone()
    assert collect.find_difference(found, expected) is None
    found[7] = 0
    assert "differ" in collect.find_difference(found, expected)


def test_spills_are_read_from_the_log():
    log = """ptxas info    : (C7510) Potential Performance Loss: instructions are serialized
    8 bytes stack frame, 12 bytes spill stores, 20 bytes spill loads
ptxas info    : Used 168 registers, used 2 barriers"""
    assert supply.read_log(log) == {"registers": 168, "spills": 12, "notes": ["C7510"]}
