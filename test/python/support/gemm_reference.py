"""What a `Gemm` must compute, in NumPy and ml_dtypes alone, on inputs whose sums are exact."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
import numpy.typing as npt

from support.element_types import DTYPES
from support.gemm_programs import ALL, NIBBLES, Format, Gemm

Array = npt.NDArray[Any]

# Codes of at most 3 keep a run of 128 products within the bits of Hopper's FP8 accumulator, and
# these scales keep the whole sum within f32.
LARGEST_CODE = 3
SCALES = [0.5, 0.75, 1.0, 1.5, 2.0]
# With this gain every sum is a multiple of 128, where exp is 0, 1 or infinite. So SiLU is exact,
# even when it is approximate.
SATURATING_GAIN = 2048.0


def _silu(t: Array) -> Array:
    with np.errstate(over="ignore"):
        exp = np.exp(-t.astype(np.float64)).astype(np.float32)
    return np.asarray(t / (1 + exp))


def _geglu(t: Array, u: Array) -> Array:
    erf = np.vectorize(math.erf, otypes=[np.float32])(t * np.float32(0.70710678))
    return np.asarray(t / 2 * (erf + 1) * u)


def _invented(t: Array, u: Array) -> Array:
    row, column = np.indices(t.shape, np.float32)
    return np.where(t < u, np.copysign(np.sqrt(np.abs(t)), u), np.floor(u) + (row - column))


EPILOGUES: dict[str | None, Callable[..., Array]] = {
    None: lambda t: t,
    "bias_residual": lambda t, bias, residual: t + bias + residual.astype(np.float32),
    "relu2": lambda t: np.square(np.maximum(t, 0)),
    "reglu": lambda t, u: np.maximum(t, 0) * u,
    "swiglu": lambda t, u: _silu(t) * u,
    "swiglu_clamp_before": lambda t, u: _silu(np.minimum(t, 10)) * np.clip(u, -10, 10),
    "swiglu_clamp_after": lambda t, u: np.minimum(_silu(t), 10) * np.clip(u, -10, 10),
    "geglu": _geglu,
    "invented": _invented,
}


def _largest(element: str) -> np.float32:
    limits: Any = ml_dtypes.iinfo if element == "i8" else ml_dtypes.finfo
    return np.float32(limits(DTYPES[element]).max)


def _saturate(x: Array, element: str) -> Array:
    if element == "i8":
        return np.asarray(np.clip(np.rint(x), -128, 127), np.int8)
    return np.asarray(np.clip(x, -_largest(element), _largest(element))).astype(DTYPES[element])


def _divide(a: Array, b: Array | np.float32) -> Array:
    """A quotient that is a signed zero where `b` is zero."""
    return np.asarray(a / np.where(b == 0, np.float32("inf"), b))


def _spread(scales: Array, block: tuple[int, int], shape: tuple[int, ...]) -> Array:
    """The scale of each element."""
    rows, columns = (
        np.arange(extent) // (size or max(extent, 1))
        for extent, size in zip(shape, block, strict=True)
    )
    return np.atleast_2d(scales).astype(np.float32)[rows][:, columns]


def _block_maxima(x: Array, block: tuple[int, int]) -> Array:
    x = np.abs(x)
    for axis, size in enumerate(block):
        if size == ALL:
            x = x.max(axis, keepdims=True, initial=0)
        else:
            x = np.maximum.reduceat(x, np.arange(0, x.shape[axis], size), axis)
    return x


def _pack_nibbles(codes: Array) -> Array:
    nibbles = np.pad(codes.view(np.uint8) & 15, [(0, 0), (0, codes.shape[1] % 2)])
    return np.asarray(nibbles[:, ::2] | nibbles[:, 1::2] << 4).view(np.int8)


def tile_128x4(scales: Array) -> Array:
    rows, tiles = -(-scales.shape[0] // 128) * 128, -(-scales.shape[1] // 4)
    r, c = np.indices(scales.shape)
    stored = np.zeros(rows * tiles * 4, scales.dtype)
    stored[(r // 128 * tiles + c // 4) * 512 + r % 32 * 16 + r % 128 // 32 * 4 + c % 4] = scales
    return stored.reshape(rows, tiles * 4)


def encode(y: Array, form: Format) -> tuple[list[Array], list[Array]]:
    """Arguments that suit `y`, for the scales that `form` is given, and the results."""
    if not form.block:
        with np.errstate(over="ignore"):
            return [], [y.astype(DTYPES[form.element])]
    given, computed = [], []
    qmax, maxima = _largest(form.element), _block_maxima(y, form.block)
    g = np.float32(1)
    if form.tensor_scale:
        g = maxima.max(initial=0) / (qmax * _largest(form.scale)) or g
    if form.scales == "given":
        # A power of two gives ties, and this one makes the largest values saturate.
        scales = np.exp2(np.floor(np.log2(np.where(maxima == 0, qmax, maxima) / qmax)) - 1)
        scales = scales.astype(DTYPES[form.scale])
        given.append(scales.reshape(()) if form.block == (ALL, ALL) else scales)
    else:
        scales = _saturate(_divide(maxima, qmax * g), form.scale)
        orders = {None: scales, "transposed": scales.T, "tiled_128x4": tile_128x4(scales)}
        computed.append(orders[form.order])
    if form.tensor_scale:
        (given if form.tensor_scale == "given" else computed).append(np.array(g))
    codes = _saturate(_divide(y, _spread(scales, form.block, y.shape) * g), form.element)
    return given, [_pack_nibbles(codes) if form.element == "f4E2M1FN" else codes, *computed]


def decode(codes: Array, scales: Array, form: Format) -> Array:
    """The f32 values of row-major results of `encode`, without the tensor scale."""
    assert form.block
    if form.element == "f4E2M1FN":
        nibbles = np.stack([codes & 15, codes >> 4 & 15], axis=2)
        codes = nibbles.reshape(len(codes), -1).view(DTYPES[form.element])
    return np.asarray(codes.astype(np.float32) * _spread(scales, form.block, codes.shape))


def pack_sextets(codes: Array) -> Array:
    """The low six bits of each byte, one after the other and lowest first."""
    bits = np.unpackbits(codes.view(np.uint8)[..., None], -1, count=6, bitorder="little")
    return np.packbits(bits.reshape(*codes.shape[:-1], -1), -1, bitorder="little")


def draw_operand(
    random: np.random.Generator, shape: tuple[int, int], form: Format, gain: float
) -> tuple[list[Array], Array]:
    """The arguments of a random operand, and the values that they stand for."""
    codes = random.integers(-LARGEST_CODE, LARGEST_CODE + 1, shape).astype(np.float64)
    if not form.block:
        return [(codes * gain).astype(DTYPES[form.element])], codes * gain
    counts = [extent or 0 for extent in form.scale_shape(shape)]
    choices = [0.5, 1.0, 2.0] if form.scale == "f8E8M0FNU" else SCALES
    scales = np.array(random.choice(choices, counts) * gain)
    arguments = [codes.astype(DTYPES[form.element]), scales.astype(DTYPES[form.scale])]
    if form.element in NIBBLES:
        arguments[0] = _pack_nibbles(arguments[0])
    if form.element.startswith("f6"):
        arguments[0] = (pack_sextets if form.is_dense else np.asarray)(arguments[0]).view(np.int8)
    if form.order:
        arguments[1] = tile_128x4(arguments[1])
    return arguments, codes * _spread(scales, form.block, shape)


def _split(c: Array, gate_up: str | None) -> list[Array]:
    if gate_up is None:
        return [c]
    run = {"runs_of_1": 1, "runs_of_8": 8}.get(gate_up, c.shape[1] // 2)
    is_up = np.arange(c.shape[1]) // run % 2 == 1
    return [c[:, ~is_up], c[:, is_up]]


@dataclass(frozen=True)
class Case:
    arguments: list[Array]
    results: list[Array]


def exact_case(gemm: Gemm, m: int, gain: float = 1.0) -> Case:
    """Seeded random arguments, with the weights multiplied by `gain`, and their results."""
    random = np.random.default_rng([m, gemm.n, gemm.k])
    arguments, a = draw_operand(random, (m, gemm.k), gemm.activations, 1)
    weights = []
    for rows in gemm.weight_rows():
        parts, w = draw_operand(random, (rows, gemm.k), gemm.weights, gain)
        arguments += parts
        weights.append(w)
    # A sum starts at +0, so it is never -0.
    c = a @ np.concatenate(weights).T + 0.0
    assert np.array_equal(c, c.astype(np.float32)), "the sums must be exact"
    side: list[Array] = []
    if gemm.epilogue == "bias_residual":
        side.append(random.standard_normal(gemm.n, np.float32))
        side.append((50 * random.standard_normal((m, gemm.n))).astype(ml_dtypes.bfloat16))
    y = EPILOGUES[gemm.epilogue](*_split(c.astype(np.float32), gemm.gate_up), *side)
    assert y.dtype == np.float32
    case = Case(arguments + side, [])
    for form in gemm.outputs:
        given, results = encode(np.ascontiguousarray(y), form)
        case.arguments.extend(given)
        case.results.extend(results)
    return case


def describe_difference(found: Array | Sequence[Array], expected: Sequence[Array]) -> str | None:
    """Says where the results' bits first differ, if they do."""
    results = [found] if isinstance(found, np.ndarray) else found
    if len(results) != len(expected):
        return f"expected {len(expected)} results, but got {len(results)}"
    for number, (got, wanted) in enumerate(zip(results, expected, strict=True)):
        if (got.shape, got.itemsize) != (wanted.shape, wanted.itemsize):
            return (
                f"result {number}: expected {wanted.dtype}{wanted.shape}, "
                f"but got {got.dtype}{got.shape}"
            )
        bits = f"u{wanted.itemsize}"
        wrong = np.argwhere(got.view(bits) != wanted.view(bits))
        if len(wrong):
            first = tuple(wrong[0].tolist())
            return (
                f"result {number}: {len(wrong)} of {wanted.size} elements differ; at {first} "
                f"expected {wanted[first]}, but got {got.view(wanted.dtype)[first]}"
            )
    return None


def assert_same_bits(found: Array | Sequence[Array], expected: Sequence[Array]) -> None:
    difference = describe_difference(found, expected)
    assert difference is None, difference
