"""Checks of products with quantized weights against NumPy. Each compiles one kernel."""

import ctypes
import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

import qgemm
from qgemm.formats.format import get_format
from qgemm.ops.linear import Linear
from qgemm.runtime.library import Operands, TensorType, library
from qgemm.runtime.program import Entry, Program
from support.quantization_reference import F32
from support.weight_reference import FORMATS, Weight, every_code, make_weight

REALS = ["bfloat16", "float16", "float32"]
ORDERS = ["plain", "pairs_v1"]
# One number of rows for each kernel that a dynamic number dispatches to. None fills its tile.
ROWS = [3, 13, 37, 131]
# A K that ends inside the largest step, and one that ends inside a group.
DEPTHS = [1280, 1152, 688]


@dataclass(frozen=True)
class Case:
    name: str
    real: str
    m: int
    order: str
    k: int = 256
    int8_activations: bool = False

    def __str__(self) -> str:
        suffix = "-a8" * self.int8_activations
        return f"{self.name}-{self.real}-{self.order}-m{self.m}-k{self.k}{suffix}"

    def compile(self, w: qgemm.QuantizedTensor, backend: str) -> qgemm.Function:
        activations = get_format("int8_1x32") if self.int8_activations else None
        # Left alone, the compiler would not always take this atom for so small a product.
        is_swapped = self.m > 32 and not os.environ.get("QGEMM_TEST_CHIP")
        schedule = "#qgemm.schedule<atom = wgmma_swapped>" if is_swapped else ""
        linear = Linear(
            w.spec, self.real, None, activations, rows=self.m, schedule=schedule, result="float32"
        )
        return qgemm.compile(linear.write(), backend=backend)


def _expect_equal(found: Any, expected: Any) -> None:
    wrong = np.argwhere((found != expected) & ~(np.isnan(found) & np.isnan(expected)))
    assert not len(wrong), (
        f"{len(wrong)} of {found.size} differ; at {wrong[0]}, "
        f"expected {expected[*wrong[0]]!r}, but got {found[*wrong[0]]!r}"
    )


def check_product(case: Case, backend: str) -> qgemm.Function:
    """Sums of small integers times random weights are exact in any order."""
    weight = make_weight(FORMATS[case.name], 75, case.k)
    random = np.random.default_rng(2)
    x = random.integers(-3, 4, (case.m, case.k)) * (random.random((case.m, case.k)) < 0.5)
    if case.int8_activations:
        # Each block's scale is then 1 or 2.
        x[:, ::32] = 127 * random.choice([-1, 1], x[:, ::32].shape)
        x *= np.repeat(random.integers(1, 3, x[:, ::32].shape), 32, 1)[:, : case.k]
    w = weight.store(case.order)
    function = case.compile(w, backend)
    found = function(*w.parts.values(), x.astype(case.real))
    _expect_equal(found, x @ weight.decode().astype(float).T)
    return function


def _list_scales(type: str, is_exhaustive: bool) -> Any:
    """Every bit pattern, or each exponent with the extreme mantissas. Infinities become NaN."""
    dtype = np.dtype(type)
    if dtype.itemsize == 1 or (dtype.itemsize == 2 and is_exhaustive):
        bits = np.arange(256**dtype.itemsize)
    else:
        width = {"float16": 10, "bfloat16": 7, "float32": 23}[type]
        exponents = np.arange(1 << 8 * dtype.itemsize - 1 - width)[:, None] << width
        bits = (exponents + np.array([0, 1, (1 << width) - 1])).ravel()
        bits[1::2] += 1 << 8 * dtype.itemsize - 1
    scales = bits.astype(f"u{dtype.itemsize}").view(dtype)
    scales[np.isinf(scales.astype(F32))] = np.nan
    return scales


@np.errstate(all="ignore")
def check_decoding(case: Case, backend: str, is_exhaustive: bool = False) -> None:
    """Each row of weights has one scale and one zero point, and each activation picks one code.

    Codes of 4 bits meet every scale. Wider ones do so too if `is_exhaustive`.
    """
    format, k = FORMATS[case.name], case.k
    assert isinstance(format.scale, str)
    every, scales = every_code(format.code), _list_scales(format.scale, is_exhaustive)
    every = every[~np.isnan(every.astype(F32))]
    n = max(len(scales), 256)
    picked = len(every) if is_exhaustive else 16
    places = np.random.default_rng(3).permutation(k)
    codes = every[(np.argsort(places) + 17 * np.arange(n)[:, None]) % len(every)]

    def per_row(values: Any) -> Any:
        return np.repeat(np.resize(values, n)[:, None], k // (format.block[1] or k), 1)

    weight = Weight(format, codes, per_row(scales), g=1.0 if format.has_global_scale else None)
    if format.has_zero_points:
        weight.zeros = per_row((7 * np.arange(257)).astype(str(format.zero)))
    # Zero times a weight that overflows would be NaN, and hide its whole row.
    weight.scales[np.isinf(weight.decode()).all(1)] = 1
    is_large = np.isinf(weight.decode())
    smallest = np.abs(weight.decode()).argmin(1)
    weight.codes = np.where(is_large, codes[np.arange(n), smallest][:, None], codes)
    w, decoded = weight.store(case.order), weight.decode()
    function = case.compile(w, backend)
    for first in range(0, picked, case.m):
        columns = places[(first + np.arange(case.m)) % k]
        found = function(*w.parts.values(), np.eye(k, dtype=case.real)[columns])
        _expect_equal(found, decoded[:, columns].T)


def list_decoded_formats() -> Iterator[str]:
    """Those whose every weight is one product, which no order of operations can change."""
    for name, format in FORMATS.items():
        is_integer = format.zero is None or "float" not in str(format.zero)
        if is_integer and not format.is_two_level and not format.offset and format.block[0] == 1:
            yield name


def count_workspace(linear: Linear, chip: str, m: int, sm_count: int = 132) -> int:
    """The bytes that a call with `m` rows asks for."""
    entry = Entry(Program(linear.write().encode(), "linear", chip), "sim", None)
    types = [
        TensorType(each["type"], tuple(n if isinstance(n, int) else m for n in each["shape"]))
        for each in entry.arguments
    ]
    size = ctypes.c_int64()
    operands = Operands(types)
    library().qgemmFunctionGetWorkspaceBytes(
        entry.handle, operands.tensors, len(types), sm_count, size
    )
    return size.value
