"""An FP8 GEMM with 2H weight rows, SwiGLU and quantization, as one kernel."""

import functools
from dataclasses import replace
from typing import NamedTuple

import torch

import qgemm
import timing
from harness.compiling import Program
from harness.contenders import Checked, Kernel
from harness.report import CheckError
from support.gemm_programs import FP8_1X128, NVFP4, Format, Gemm
from workloads.checks import block_maxima, run_poisoned
from workloads.inputs import Tensor, quantize_normal
from workloads.reference import E2M1_MAGNITUDES, decode

OUTPUTS = {"NVFP4": NVFP4, "FP8": FP8_1X128}
MAX_DIFFERING_SHARE = 0.005
# A sum that tips one scale over changes its whole block, however few outputs there are.
FEW_DIFFERING_OUTPUTS = 32


def swiglu(h: int, k: int, output: Format) -> Gemm:
    return Gemm(
        h, k, gate_up="halves", epilogue="swiglu", outputs=(output,), approximate_epilogue=True
    )


class Inputs(NamedTuple):
    """Each set has the activations' codes and scales, then the weights'. `sums` are the first's."""

    sets: list[list[Tensor]]
    sums: Tensor


@functools.lru_cache(1)
def make_inputs(m: int, h: int, k: int) -> Inputs:
    sets = [
        quantize_normal(m, k, 1, 1) + quantize_normal(2 * h, k, 128, k**-0.5)
        for _ in range(timing.count_input_sets((m + 2 * h) * k))
    ]
    a, w = decode("fp8_1x128", sets[0][:2], k), decode("fp8_128x128", sets[0][2:], k)
    return Inputs(sets, a @ w.t())


def check_nvfp4(packed: Tensor, scales: Tensor, g: Tensor, exact: Tensor) -> float:
    """Returns the share of decoded outputs that differ from those of quantizing `exact`."""
    found = decode("nvfp4", [packed, scales, torch.tensor(1.0)], exact.shape[1])
    scale = (block_maxima(exact, 16) / (6 * g)).clamp(max=448).to(torch.float8_e4m3fn).float()
    magnitudes = torch.tensor(E2M1_MAGNITUDES)
    midpoints = (magnitudes[:-1] + magnitudes[1:]) / 2
    nearest = magnitudes[torch.bucketize(exact.abs() / (scale * g).clamp(min=1e-30), midpoints)]
    share = float((found != nearest * exact.sign() * scale).float().mean())
    if not share < max(MAX_DIFFERING_SHARE, FEW_DIFFERING_OUTPUTS / exact.numel()):
        raise CheckError(f"{share:.2%} of NVFP4 outputs differ from those of an f32 GEMM")
    return share


def check_fp8(codes: Tensor, scales: Tensor, exact: Tensor) -> None:
    """An output may be off by E4M3's rounding, plus 1 % of its block's range for the sums."""
    errors = (decode("fp8_1x128", [codes, scales], exact.shape[1]) - exact).abs()
    bound = exact.abs() / 16 + block_maxima(exact, 128) / 100
    if outliers := int((~(errors <= bound)).sum()):
        raise CheckError(f"{outliers} FP8 outputs are far from those of an f32 GEMM")


def make_kernel(
    output: str, m: int, h: int, k: int, dispatches: bool = False, dynamic: bool = True
) -> Kernel:
    """`output` is a key of `OUTPUTS`. Unless it `dispatches`, one kernel serves every M."""

    def prepare(function: qgemm.Function) -> Checked:
        sets, sums = make_inputs(m, h, k)
        gate, up = sums.chunk(2, 1)
        exact = torch.nn.functional.silu(gate) * up
        if output == "NVFP4":
            g = exact.abs().max() / (6 * 448)
            sets = [[*arguments, g] for arguments in sets]
            out = run_poisoned(function, sets[0])
            remark = f"{check_nvfp4(out[0], out[1], g, exact):.2%} unlike f32's"
        else:
            out, remark = run_poisoned(function, sets[0]), ""
            check_fp8(out[0], out[1], exact)
        return Checked([[functools.partial(function, *each, out=out) for each in sets]], remark)

    gemm = replace(swiglu(h, k, OUTPUTS[output]), approximate_quantize=True, dispatches=dispatches)
    gemm = gemm if dynamic else replace(gemm, static_m=m)
    return Kernel(f"Fused to {output}", Program(gemm.text()), m, prepare)
