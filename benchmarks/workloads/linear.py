"""Products of activations and weights, without an epilogue."""

import functools
import math
from dataclasses import dataclass, replace

import torch

import qgemm
import timing
from harness.compiling import Program
from harness.contenders import Checked, Kernel
from qgemm.formats.format import get_format
from qgemm.ops.linear import Linear
from qgemm.ops.product import ALL_RANGES
from workloads.checks import expect_close, run_poisoned
from workloads.inputs import Tensor, make_bytes, make_fp8_codes, make_parts
from workloads.reference import decode

# Products of two quantized operands: INT8 to i32, and FP8 in 1x128 and 128x128 blocks to bf16.
INT8_PRODUCT, FP8_PRODUCT = "int8xint8", "fp8xfp8"
BF16_PRODUCT = "bf16xbf16"
PRODUCTS = INT8_PRODUCT, FP8_PRODUCT, BF16_PRODUCT
# What sums may be off by, as a share of the results' root mean square. A product that is missing
# from a sum of 33280 is five times the first.
SUM_TOLERANCE = 0.001
FP8_SUM_TOLERANCE = 0.005


@dataclass(frozen=True)
class Work:
    """`[m, k] x [n, k]`. `format` names the weights' format, or one of `PRODUCTS`."""

    format: str
    m: int
    n: int
    k: int
    repacked: bool = False
    dynamic: bool = False
    real: str = "bfloat16"
    # The format that they are quantized to first, of INT8 or E4M3 with scales of f32.
    activations: str | None = None
    round_weights: bool = False
    # An older chip than the GPU's own.
    chip: str | None = None
    # MXFP4 as `qgemm.rebase` leaves it.
    rebased: bool = False

    @property
    def weight_format(self) -> str:
        names = {INT8_PRODUCT: "int8_tensor", FP8_PRODUCT: "fp8_128x128"}
        return names.get(self.format, self.format)

    @property
    def spec(self) -> qgemm.TensorSpec:
        order = "pairs_v1" if self.repacked else "plain"
        return qgemm.TensorSpec(get_format(self.weight_format), (self.n, self.k), order=order)

    @property
    def weight_bytes(self) -> int:
        """Of the codes and all that decodes them."""
        if self.format == BF16_PRODUCT:
            return 2 * self.n * self.k
        parts = self.spec.parts.values()
        return sum(math.prod(part.shape) * getattr(torch, part.dtype).itemsize for part in parts)


def write_program(work: Work) -> str:
    """A function of the weight's arrays, and then of the activations'."""
    rows = None if work.dynamic else work.m
    if work.format not in PRODUCTS:
        activations = get_format(work.activations) if work.activations else None
        linear = Linear(work.spec, work.real, None, activations, work.round_weights, False, rows)
        return replace(linear, is_rebased=work.rebased).write()
    m, n, k, ranges = rows or "?", work.n, work.k, f"qgemm.dispatch = {ALL_RANGES}"
    if work.format != FP8_PRODUCT:
        codes, sums = ("i8", "i32") if work.format == INT8_PRODUCT else ("bf16", "bf16")
        a, w, y = f"tensor<{m}x{k}x{codes}>", f"tensor<{n}x{k}x{codes}>", f"tensor<{m}x{n}x{sums}>"
        return f"""func.func @product(%w: {w}, %a: {a}) -> {y} attributes {{{ranges}}} {{
  %y = qgemm.matmul %a, %w : {a}, {w} -> {y}
  return %y : {y}
}}"""
    a, a_scales = f"tensor<{m}x{k}xf8E4M3FN>", f"tensor<{m}x{k // 128}xf32>"
    w, w_scales = f"tensor<{n}x{k}xf8E4M3FN>", f"tensor<{n // 128}x{k // 128}xf32>"
    y = f"tensor<{m}x{n}xbf16>"
    arguments = f"%wq: {w}, %ws: {w_scales}, %aq: {a}, %as: {a_scales}"
    return f"""#rows = #qgemm.format<f8E4M3FN, block = [1, 128], scale = f32>
#tiles = #qgemm.format<f8E4M3FN, block = [128, 128], scale = f32>
func.func @product({arguments}) -> {y} attributes {{{ranges}}} {{
  %a = qgemm.dequantize %aq, %as format(#rows) : {a}, {a_scales} -> tensor<{m}x{k}xf32>
  %w = qgemm.dequantize %wq, %ws format(#tiles) : {w}, {w_scales} -> tensor<{n}x{k}xf32>
  %y = qgemm.matmul %a, %w : tensor<{m}x{k}xf32>, tensor<{n}x{k}xf32> -> {y}
  return %y : {y}
}}"""


def make_weight(work: Work) -> list[Tensor]:
    if work.format == INT8_PRODUCT:
        return [make_bytes((work.n, work.k), torch.int8)]
    if work.format == BF16_PRODUCT:
        return [torch.randn(work.n, work.k, dtype=torch.bfloat16)]
    parts = make_parts(work.spec)
    if not work.rebased:
        return parts
    named = dict(zip(work.spec.parts, parts, strict=True))
    rebased = qgemm.rebase(qgemm.QuantizedTensor.from_parts(work.spec, named))
    assert isinstance(rebased, qgemm.RebasedTensor)
    return [*rebased.relative.parts.values(), rebased.row_scales]


def make_activations(work: Work) -> list[Tensor]:
    shape = work.m, work.k
    if work.format == INT8_PRODUCT:
        return [make_bytes(shape, torch.int8)]
    if work.format == FP8_PRODUCT:
        return [make_fp8_codes(shape), (1 + torch.rand(work.m, work.k // 128)) / 128]
    return [torch.randn(shape).to(getattr(torch, work.real))]


@functools.lru_cache(2)
def _make_weights(work: Work) -> list[list[Tensor]]:
    return [make_weight(work) for _ in range(timing.count_input_sets(work.weight_bytes))]


def make_sets(work: Work, most: int | None = None) -> list[list[Tensor]]:
    """The arguments of each call. Contenders share their weights, which take the most memory."""
    # Unless it pads, an order leaves the arrays' shapes as they are.
    pads = work.repacked and work.k % 128 != 0
    weights = _make_weights(Work(work.format, 1, work.n, work.k, pads, rebased=work.rebased))
    return [weight + make_activations(work) for weight in weights[:most]]


def compute_reference(work: Work, arguments: list[Tensor]) -> Tensor:
    if work.format in (INT8_PRODUCT, BF16_PRODUCT):
        return arguments[1].double() @ arguments[0].double().t()
    w = decode(work.weight_format, arguments, work.k, work.repacked)
    if work.format == FP8_PRODUCT:
        return (arguments[2].float() * arguments[3].repeat_interleave(128, 1)) @ w.t()
    x = arguments[-1].float()
    if work.rebased:
        w *= arguments[-2]
    if work.round_weights:
        w = w.to(arguments[-1].dtype).float()
    if work.activations:
        is_fp8 = work.activations.startswith("fp8")
        blocks = x.unflatten(1, (-1, get_format(work.activations).block[1] or work.k))
        # A GPU would multiply by the reciprocal of a Python number.
        scales = blocks.abs().amax(2, keepdim=True) / torch.tensor([448.0 if is_fp8 else 127.0])
        codes = blocks / scales
        codes = codes.to(torch.float8_e4m3fn).float() if is_fp8 else codes.round()
        x = (codes * scales).flatten(1)
    return x @ w.t()


def check(work: Work, arguments: list[Tensor], found: Tensor) -> None:
    is_fp8 = work.format == FP8_PRODUCT or str(work.activations).startswith("fp8")
    tolerance = FP8_SUM_TOLERANCE if is_fp8 else SUM_TOLERANCE
    expect_close(found, compute_reference(work, arguments), tolerance)


def make_kernel(name: str, work: Work, counts_activations: bool = False) -> Kernel:
    """With `counts_activations` these help to overflow the cache, so many rows take fewer calls."""

    def prepare(function: qgemm.Function) -> Checked:
        size = work.weight_bytes + work.m * work.k * getattr(torch, work.real).itemsize
        sets = make_sets(work, timing.count_input_sets(size) if counts_activations else None)
        out = run_poisoned(function, sets[0])
        check(work, sets[0], out)
        return Checked([[functools.partial(function, *arguments, out=out) for arguments in sets]])

    return Kernel(name, Program(write_program(work), work.chip), work.m, prepare)
