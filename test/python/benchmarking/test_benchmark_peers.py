"""What the benchmarks hand to other libraries. Small models of those stand in for them."""

import sys
from types import SimpleNamespace

import pytest

from benchmarking import benchmark_runs as runs

from harness.report import CheckError
from rivals import deepgemm, humming, marlin, pytorch
from workloads import fused, moe
from workloads.linear import FP8_PRODUCT, Work

torch = runs.torch


@pytest.fixture(autouse=True)
def no_gpu(monkeypatch):
    runs.leave_out_the_gpu(monkeypatch)


def make_deepgemm(gain):
    def dense(a, b, out, compiled_dims):
        assert a[1].stride(1) % 4 == 0
        out.copy_(gain * runs.multiply_fp8(a[0], b[0].t(), a[1], b[1].t(), torch.float32))

    def grouped(a, b, out, experts, compiled_dims):
        assert experts.dtype == torch.int32
        for expert, weight in enumerate(zip(*b, strict=True)):
            dense(a, weight, everything := torch.empty_like(out), compiled_dims)
            out[experts == expert] = everything[experts == expert]

    return SimpleNamespace(
        fp8_gemm_nt=dense,
        m_grouped_fp8_gemm_nt_contiguous=grouped,
    )


@pytest.mark.parametrize(
    "rival",
    [
        deepgemm.dense(lambda: fused.make_inputs(7, 128, 256)),
        deepgemm.grouped(moe.Work(2, 128, 256, 256)),
    ],
)
def test_deepgemm_is_checked(monkeypatch, rival):
    monkeypatch.setitem(sys.modules, "deep_gemm", make_deepgemm(1))
    assert rival.prepare().ways
    monkeypatch.setitem(sys.modules, "deep_gemm", make_deepgemm(1.05))
    with pytest.raises(CheckError, match="results are wrong"):
        rival.prepare()


def test_cublaslt_is_checked():
    sets, sums = fused.make_inputs(8, 128, 256)
    assert len(pytorch.cublaslt_fp8(lambda: (sets, sums)).prepare().ways[0]) == len(sets)
    with pytest.raises(CheckError, match="results are wrong"):
        pytorch.cublaslt_fp8(lambda: (sets[::-1], sums)).prepare()


def test_marlin_gets_the_weights_that_it_is_checked_against(monkeypatch):
    class Layer:
        def __init__(self, k, n, group):
            self.group, self.workspace = group, None

        def pack(self, linear, scales):
            self.B = (linear.weight / scales.repeat_interleave(self.group, 1)).round()
            self.s = scales

    def multiply(x, codes, out, scales, locks):
        out.copy_(x.float() @ (codes * scales.repeat_interleave(128, 1)).float().t())

    module = SimpleNamespace(Layer=Layer, mul=multiply)
    monkeypatch.setitem(sys.modules, "marlin", module)
    rival = marlin.linear(Work("int4_1x128_bf16", 3, 256, 256))
    assert rival.prepare().ways
    module.mul = lambda *arguments: None
    with pytest.raises(CheckError, match="768 of 768 results are wrong"):
        rival.prepare()


@pytest.mark.parametrize("bits", [4, 5, 6, 8])
def test_hummings_rows_are_strings_of_bits(bits):
    codes = torch.randint(0, 2**bits, (2, 64))
    for row, words in zip(codes, humming.pack_words(codes, bits), strict=True):
        number = sum(int(code) << bits * index for index, code in enumerate(row))
        assert int.from_bytes(words.numpy().tobytes(), "little") == number


@pytest.mark.parametrize(
    ("format", "names"),
    [
        ("int4_1x128_bf16", ["Marlin", "Humming"]),
        ("int4_1x32_bf16", ["Humming"]),
        ("nvfp4", ["Humming"]),
        ("mxfp4", ["Humming"]),
        ("q4_k", []),
        (FP8_PRODUCT, []),
    ],
)
def test_peers_race_only_what_they_take(format, names):
    rivals = [peer.linear(Work(format, 1, 256, 256)) for peer in (marlin, humming)]
    assert [rival.name for rival in rivals if rival] == names


def test_deepgemm_takes_only_whole_tiles_of_fp8():
    assert deepgemm.grouped(moe.Work(2, 8, 256, 256)) is None
    assert deepgemm.grouped(moe.Work(2, 128, 256, 256, weights="mxfp4")) is None
