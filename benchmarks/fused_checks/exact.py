"""Compares ragged products and the headline shape with NumPy, bit for bit."""

import functools
from dataclasses import replace

import numpy as np
import torch

from harness import compiling
from harness.command import Section
from harness.compiling import Program
from harness.report import CheckError, Report, markdown_row, markdown_table, say
from support.gemm_programs import BF16, FP8_1X128, FP8_ROW, INT8, NVFP4, NVFP4_128X4, Gemm
from support.gemm_reference import SATURATING_GAIN, Array, describe_difference, exact_case
from workloads.fused import swiglu

Cases = dict[str, tuple[Gemm, list[int]]]

# Each program runs at each M. An approximate division would break ties in its own way, so these
# quantize without fast-math flags.
RAGGED_CASES: Cases = {
    "SwiGLU to NVFP4": (swiglu(400, 720, NVFP4), [0, 1, 131, 4500]),
    "SwiGLU to FP8": (swiglu(384, 400, FP8_1X128), [1, 257]),
    "runs of 8, 128x4 scales": (replace(swiglu(168, 272, NVFP4_128X4), gate_up="runs_of_8"), [70]),
    "odd H and K": (swiglu(75, 257, NVFP4), [35]),
    "row scales, bias, residual": (
        Gemm(333, 400, FP8_ROW, FP8_ROW, epilogue="bias_residual", outputs=(BF16,)),
        [131],
    ),
    "bf16, ReLU squared, INT8": (
        Gemm(264, 200, BF16, BF16, epilogue="relu2", outputs=(INT8,)),
        [131],
    ),
}
FULL_SIZE_CASES: Cases = {"the headline shape": (swiglu(2048, 7168, NVFP4), [300])}


def to_torch(array: Array) -> torch.Tensor:
    bits = torch.from_numpy(array.view(f"i{array.itemsize}")).to(torch.get_default_device())
    return bits.view(getattr(torch, array.dtype.name))


def to_numpy(tensor: torch.Tensor) -> Array:
    bits = tensor.view(getattr(torch, f"int{8 * tensor.element_size()}"))
    return np.asarray(bits.cpu().numpy())


def run_with_torch(gemm: Gemm, arguments: list[Array], expected: list[Array]) -> list[Array]:
    # Every bit starts out wrong, so an element that is never written shows.
    out = [to_torch((~array.view(f"i{array.itemsize}")).view(array.dtype)) for array in expected]
    compiling.load(Program(gemm.text())).function(*map(to_torch, arguments), out=out)
    return [to_numpy(tensor) for tensor in out]


def _check(gemm: Gemm, m: int, use_torch: bool) -> bool:
    case = exact_case(gemm, m, SATURATING_GAIN if gemm.epilogue == "swiglu" else 1)
    if use_torch:
        found = run_with_torch(gemm, case.arguments, case.results)
    else:
        found = compiling.load(Program(gemm.text())).function(*case.arguments)
    if difference := describe_difference(found, case.results):
        raise CheckError(difference)
    return True


def make_section(cases: Cases, use_torch: bool = True) -> Section:
    def run(report: Report) -> None:
        say(markdown_table(["Program", "M", "N", "K", "Against NumPy"]))
        for name, (gemm, row_counts) in cases.items():
            passes = [
                report.attempt(f"{name}, M = {m}", functools.partial(_check, gemm, m, use_torch))
                for m in row_counts
            ]
            report.add("exact", name=name, rows=row_counts, agrees=all(passes))
            sizes = [", ".join(map(str, row_counts)), str(sum(gemm.weight_rows())), str(gemm.k)]
            say(markdown_row([name, *sizes, "bit-exact" if all(passes) else "differs"]))

    return Section(run, [Program(gemm.text()) for gemm, _ in cases.values()])
