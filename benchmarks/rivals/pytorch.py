"""The products that come with PyTorch."""

import functools
from collections.abc import Callable

import torch

import timing
from harness.contenders import Checked, Rival
from rivals.checking import MakeFp8Inputs, check_first
from workloads.checks import expect_close
from workloads.inputs import Tensor
from workloads.linear import SUM_TOLERANCE, Work, compute_reference, make_sets

CUBLAS = "cuBLAS in bf16"


def cublas_bf16(work: Work) -> Rival:
    def prepare() -> Checked:
        pairs = [
            [torch.randn(rows, work.k, dtype=torch.bfloat16) for rows in (work.m, work.n)]
            for _ in range(timing.count_input_sets(2 * (work.m + work.n) * work.k))
        ]
        x, w = pairs[0]
        out = x @ w.t()
        expect_close(out, x.float() @ w.float().t(), SUM_TOLERANCE)
        return Checked([[functools.partial(torch.mm, x, w.t(), out=out) for x, w in pairs]])

    return Rival(CUBLAS, prepare)


def cublaslt_fp8(make_inputs: MakeFp8Inputs) -> Rival:
    def prepare() -> Checked:
        sets, expected = make_inputs()
        multiply = functools.partial(torch._scaled_mm, out_dtype=torch.bfloat16)
        # It reads the activations' scales column by column. The copy is not timed.
        calls = [
            functools.partial(multiply, a, w.t(), a_scales.t().contiguous().t(), w_scales.t())
            for a, a_scales, w, w_scales in sets
        ]
        return check_first(calls, expected)

    return Rival("cuBLASLt", prepare)


def _make_rival(name: str, work: Work, bind: Callable[..., timing.Call]) -> Rival:
    """`bind` takes a program's arguments, and prepares a call outside the timing."""

    def prepare() -> Checked:
        sets = make_sets(work)
        return check_first([bind(*each) for each in sets], compute_reference(work, sets[0]))

    return Rival(name, prepare)


def int_mm(work: Work) -> Rival:
    return _make_rival("_int_mm", work, lambda w, a: functools.partial(torch._int_mm, a, w.t()))


def int4(work: Work) -> Rival:
    group = min(max(work.spec.format.block[1] or 256, 32), 256)

    def bind(data: Tensor, scales: Tensor, x: Tensor) -> timing.Call:
        # Its nibbles are biased by 8, with the first in the high bits.
        packed = torch._convert_weight_to_int4pack(((data << 4) | (data >> 4)) ^ 0x88, 8)
        with_offsets = torch.stack([scales.t(), torch.zeros_like(scales.t())], 2).contiguous()
        return functools.partial(torch._weight_int4pack_mm, x, packed, group, with_offsets)

    return _make_rival("PyTorch's INT4", Work(f"int4_1x{group}_bf16", work.m, work.n, work.k), bind)
