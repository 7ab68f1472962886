"""The benchmark's references and checks, on the CPU with the evaluator and a made-up clock."""

from dataclasses import replace

import pytest

from benchmarking import benchmark_runs as runs

import moe
import moe_layer
import qgemm
from harness.report import CheckError
from workloads import moe as grouped


@pytest.fixture(autouse=True)
def small_kernels(monkeypatch):
    if qgemm.gpu_chip():
        pytest.skip("the benchmark itself runs here")
    runs.leave_out_the_gpu(monkeypatch)
    small = [
        (replace(work, experts=2, rows=9 + number, n=256, k=256), us)
        for number, (work, us) in enumerate(moe.KERNELS)
    ]
    monkeypatch.setattr(moe, "KERNELS", small)
    monkeypatch.setattr(moe_layer, "measure_eagerly", lambda call: (1, 1))


@pytest.mark.parametrize(
    ("flags", "count"),
    [("", 15), ("--dynamic --interleave 8 --kernels 0 5 8 --orders repacked", 3)],
)
def test_every_kernel_passes_its_check(flags, count):
    report = runs.run(moe.BENCHMARK, f"--tables kernels --rest 0 {flags}")
    assert report.find("failure") == []
    assert len(report.find("time", microseconds=1.0)) == count


def test_the_layer_agrees_with_pytorchs_unless_that_is_wrong(monkeypatch):
    arguments = "--tables layer --layer 4 2 128 256 --tokens 1 5 --rest 0"
    report = runs.run(moe.BENCHMARK, arguments)
    assert report.find("failure") == []
    assert len(report.find("layer")) == 8
    monkeypatch.setattr(moe_layer, "run_grouped", lambda x, *rest: x)
    report = runs.run(moe.BENCHMARK, arguments)
    names = [each["name"] for each in report.find("failure")]
    assert names == ["PyTorch, grouped on 1 tokens", "PyTorch, grouped on 5 tokens"]


def test_the_check_sees_rows_that_met_the_wrong_expert():
    for work, _ in moe.KERNELS[2:4]:
        rows, weight = grouped.make_inputs(work)
        arguments = grouped.list_arguments(work, rows, weight)
        arguments[len(rows)] += runs.torch.tensor([1, -1])
        found = qgemm.compile(grouped.write_program(work))(*arguments)
        with pytest.raises(CheckError, match="expert 1 has"):
            grouped.check(work, rows, weight, found)
