"""The race of epilogues, on the CPU with the evaluator and a made-up clock."""

from benchmarking import benchmark_runs as runs

import epilogues


def test_results_of_every_kind_pass_their_check(monkeypatch):
    runs.leave_out_the_gpu(monkeypatch)
    # Each case takes a second or two to compile.
    cases = {name: case for name, case in epilogues.CASES.items() if name.startswith(("Q,", "FP8"))}
    monkeypatch.setattr(epilogues, "CASES", cases)
    report = runs.run(epilogues.BENCHMARK, "--shape 128,768,128 --rest 0")
    assert report.find("failure") == []
    assert len(report.find("time", role="qgemm", microseconds=1.0)) == 2
