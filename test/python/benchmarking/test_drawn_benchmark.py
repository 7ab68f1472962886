"""The race on drawn shapes and the comparison of two builds, on the CPU with a made-up clock."""

import random
import shutil
import statistics
import sys
from types import SimpleNamespace

import pytest

from benchmarking import benchmark_runs as runs

import compare
import drawn
import qgemm
from harness import builds, compiling
from harness.report import CheckError, Report
from rivals import machete, other_build
from workloads import drawn_shapes, linear
from workloads.drawn_shapes import Shape

torch = runs.torch


@pytest.fixture(autouse=True)
def no_gpu(monkeypatch):
    runs.leave_out_the_gpu(monkeypatch)


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    """A copy of this build, as a release has it."""
    root = tmp_path_factory.mktemp("other")
    shutil.copytree(qgemm.__path__[0], root / "python/qgemm")
    (root / "lib").mkdir()
    (root / "lib/libqgemm.so").symlink_to(qgemm.library_path())
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("QGEMM_LIBRARY", raising=False)
        yield root


def test_shapes_follow_their_definition():
    generator = random.Random(0)
    shapes = [drawn_shapes.draw_shape(generator) for _ in range(2000)]
    assert all(1 <= m <= 8192 and 1024 <= n <= 28672 and 1024 <= k <= 16384 for m, n, k in shapes)
    assert all(n % 256 == k % 512 == 0 and n * k <= 2e8 for _, n, k in shapes)
    # The geometric mean of 1 and 8192 is 90.
    assert 70 < statistics.median(m for m, _, _ in shapes) < 115
    assert any(m % 2 for m, _, _ in shapes if m > 1000)


def test_a_draw_depends_only_on_its_name_and_the_seed():
    alone = list(drawn.draw_cases(["fused"], 3, 5))
    assert alone == [
        each for each in drawn.draw_cases(list(drawn.DRAWS), 3, 5) if each[0] == "fused"
    ]
    assert alone != list(drawn.draw_cases(["fused"], 3, 6))


def test_every_draw_is_checked_and_summarized(monkeypatch, tree):
    monkeypatch.setattr(drawn, "draw_shape", lambda _, least, most: Shape(least + 3, 256, 512))
    report = runs.run(drawn.BENCHMARK, f"--shapes 1 --rest 0 --against {tree}")
    assert report.find("failure") == []
    assert len(report.find("time", role="qgemm", microseconds=1.0)) == 6
    # Only cuBLASLt and the other build are here.
    assert [each["mean"] for each in report.find("drawn")] == [1] * 6


def test_no_race_starts_once_the_time_is_up(monkeypatch):
    monkeypatch.setattr(drawn, "draw_shape", lambda *_: Shape(4, 256, 512))
    assert runs.run(drawn.BENCHMARK, "--shapes 1 --draws fp8 --seconds 0").find("time") == []


def test_our_best_is_compared_with_the_best_peer():
    report = Report()
    times = {
        "qgemm": 9,
        "rounded": 6,
        "Humming": 5,
        "Machete": 4,
        drawn.CUBLAS: 2,
        "DeepGEMM": None,
    }
    for name, us in times.items():
        line = {"Draw": "more_rows", "Product": "int4", "M, N, K": "1, 2, 3"}
        role = "qgemm" if name in ("qgemm", "rounded") else "rival"
        report.add("time", line=line, role=role, name=name, schedule="", microseconds=us)
    drawn.summarize(report)
    assert [each["worst"] for each in report.find("drawn")] == [1.5, 3]


def test_another_build_is_another_package(tree, tmp_path):
    other = builds.load(tree)
    assert other.compile is not qgemm.compile and sys.modules["qgemm"] is qgemm
    assert other.library_path().is_relative_to(tree)
    with pytest.raises(qgemm.Error, match="expected a release or a checkout"):
        builds.load(tmp_path)


def test_only_changed_programs_are_compared(monkeypatch, tree):
    monkeypatch.setattr(compare, "SWEEP_ROWS", [1, 17])
    monkeypatch.setattr(compare, "SWEEP_SHAPE", (256, 256))
    arguments = f"{tree} --sections sweep_int4 --rest 0"
    assert runs.run(compare.BENCHMARK, arguments).find("goal") == []

    def get_program(kernel, tree):
        return kernel.program.with_schedule("stages = 2")._replace(build=tree)

    monkeypatch.setattr(other_build, "get_program", get_program)
    report = runs.run(compare.BENCHMARK, arguments)
    assert [each["verdict"] for each in report.find("goal")] == ["met", "met"]
    assert sum(program.build == tree for program in compiling._started) == 2


def test_quantizers_and_the_layer_are_compared(tree):
    sizes = "--quantized 128 256 --layer 4 2 128 256 --tokens 3"
    report = runs.run(compare.BENCHMARK, f"{tree} --sections quantizers layer --rest 0 {sizes}")
    assert report.find("failure") == []
    assert len(report.find("goal", verdict="met")) == len(compare.quantize.CASES) + 1


def test_machete_gets_the_weights_that_it_is_checked_against(monkeypatch):
    def multiply(x, words, kind, b_group_scales, b_group_size):
        codes = (words[:, None, :] >> 4 * torch.arange(8)[:, None]) & 15
        w = (codes.flatten(0, 1) - kind) * b_group_scales.repeat_interleave(b_group_size, 0).float()
        return (x.float() @ w).to(x.dtype)

    ops = SimpleNamespace(machete_prepack_B=lambda words, *_: words, machete_mm=multiply)
    types = SimpleNamespace(scalar_types=SimpleNamespace(uint4b8=8))
    monkeypatch.setitem(sys.modules, "vllm._custom_ops", ops)
    monkeypatch.setitem(sys.modules, "vllm.scalar_type", types)
    rival = machete.linear(linear.Work("int4_1x128_bf16", 3, 256, 256))
    assert rival.prepare().ways
    types.scalar_types.uint4b8 = 7
    with pytest.raises(CheckError, match="results are wrong"):
        rival.prepare()
    assert machete.linear(linear.Work("nvfp4", 3, 256, 256)) is None
