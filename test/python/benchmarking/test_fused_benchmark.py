"""The benchmark's checks and its race, in the simulator with a made-up clock."""

import pytest

from benchmarking import benchmark_runs as runs

import fused_gemm
from fused_checks import exact
from harness import compiling
from harness.command import run_sections
from harness.report import CheckError, Report
from workloads import fused

RACE = "--sections race --shapes 128,128,128 --rest 0 --without DeepGEMM"


def test_given_schedules_are_compiled_checked_and_shown_or_refused(monkeypatch, capsys):
    runs.leave_out_the_gpu(monkeypatch, "sim")
    schedules = "--schedule 'rows = 64, stages = 2' --schedule 'stages = 1000' 'unknown = 1'"
    report = runs.run(fused_gemm.BENCHMARK, f"{RACE} --outputs FP8 {schedules}")
    assert runs.list_problems(report) == []
    (default,) = report.find("time", role="qgemm", schedule="")
    (given,) = report.find("time", schedule="rows = 64, stages = 2")
    assert "stages = 2" in given["chosen"]
    assert "stages = 2" not in default["chosen"]
    assert len(report.find("skip")) == 2
    lines = capsys.readouterr().out.splitlines()
    assert "| with rows = 64, stages = 2 |  | 1.0 | 1.000 |  |  |" in lines
    assert "| with stages = 1000 |  | refused |  |  |  |" in lines


def test_the_race_has_a_target_and_an_aim(monkeypatch):
    runs.leave_out_the_gpu(monkeypatch)
    report = runs.run(fused_gemm.BENCHMARK, RACE)
    assert runs.list_problems(report) == []
    names = [each["name"] for each in report.find("time", microseconds=1.0)]
    assert names == ["cuBLASLt", "Fused to NVFP4", "Fused to FP8"]
    goals = [(each["goal"], each["required"]) for each in report.find("goal", verdict="missed")]
    assert goals == [("0.98 x cuBLASLt", True), ("0.90 x cuBLASLt", False)]


@pytest.mark.parametrize("output", fused.OUTPUTS)
@pytest.mark.parametrize("fault", ["a wrong row", "no write"])
def test_the_checks_see_faults(monkeypatch, output, fault):
    runs.leave_out_the_gpu(monkeypatch)
    kernel = fused.make_kernel(output, 16, 128, 128)
    function = compiling.load(kernel.program).function
    kernel.prepare(function)

    def faulty(*arguments, out=None):
        if fault == "no write":
            return out or function(*arguments)
        codes, scales = function(*arguments, out=out)
        codes[3] = codes[4]
        return codes, scales

    with pytest.raises(CheckError, match=f"{output} outputs"):
        kernel.prepare(faulty)


def test_the_exact_check_sees_one_wrong_bit(monkeypatch):
    runs.leave_out_the_gpu(monkeypatch)
    name, make_case = "odd H and K", exact.exact_case
    sections = {"exact": exact.make_section({name: exact.RAGGED_CASES[name]})}
    run_sections(sections, report := Report())
    assert report.find("exact", agrees=True)

    def make_other_case(*arguments):
        case = make_case(*arguments)
        case.results[0][0, 0] ^= 1
        return case

    monkeypatch.setattr(exact, "exact_case", make_other_case)
    run_sections(sections, report := Report())
    assert [each["name"] for each in report.find("failure")] == [f"{name}, M = 35"]
