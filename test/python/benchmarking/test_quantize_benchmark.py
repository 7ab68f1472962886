"""The benchmark's checks, on the CPU with a made-up clock."""

from benchmarking import benchmark_runs as runs

import qgemm
import quantize


def test_only_correct_quantizers_are_timed(monkeypatch):
    def faulty(x, format, **options):
        return correct(2 * x if format == "mxfp8" else x, format, backend="eval", **options)

    correct = qgemm.quantize
    runs.leave_out_the_gpu(monkeypatch)
    monkeypatch.setattr(qgemm, "quantize", faulty)
    report = runs.run(quantize.BENCHMARK, "--rows 4 --columns 128 --required")
    assert runs.list_problems(report) == ["mxfp8: the result differs from the reference"]
    names = [each["name"] for each in report.find("rate")]
    assert names == ["copy", "nvfp4", "mxfp4", "fp8_1x128", "int8_1x32"]
    assert len(report.find("goal", verdict="missed")) == 4
