"""Experts' weights, routings and a whole layer, in NumPy and float64."""

from dataclasses import dataclass, replace
from typing import Any

import ml_dtypes
import numpy as np

import qgemm
from support import quantization_reference as reference
from support.weight_reference import FORMATS, make_weight

BF16 = ml_dtypes.bfloat16


@dataclass
class Experts:
    """What qgemm takes, and its values."""

    stored: Any
    values: Any


def make_experts(name: str, shape: tuple[int, int, int], order: str = "plain") -> Experts:
    """So few bits that sums with small integers are exact."""
    experts, n, k = shape
    if name == "bfloat16":
        values = np.random.default_rng(1).integers(-4, 5, shape) / 16
        return Experts(values.astype(BF16), values)
    weight = make_weight(FORMATS[name], experts * n, k)
    flat = weight.store(order)
    spec = replace(flat.spec, shape=shape)
    parts = {key: array.reshape(spec.parts[key].shape) for key, array in flat.parts.items()}
    values = np.float64(weight.decode()).reshape(shape)
    return Experts(qgemm.QuantizedTensor.from_parts(spec, parts), values)


def make_rows(*shape: int) -> Any:
    return np.random.default_rng(2).integers(-2, 3, shape).astype(BF16)


def route(tokens: int, picks: int, experts: int, is_skewed: bool = False) -> Any:
    """Distinct experts per token. Skewed, each is a twentieth as likely as the one before."""
    noise = np.random.default_rng(3).gumbel(size=(tokens, experts))
    return np.argsort(is_skewed * 3 * np.arange(experts) - noise)[:, :picks].astype(np.int32)


def round_trip(x: Any, spec: Any, g: Any = None) -> Any:
    """`spec` is a format of quantization_reference, or a float type."""
    if not isinstance(spec, reference.Spec):
        return np.float64(x.astype(spec))
    flat = x.reshape(-1, x.shape[-1])
    encoded = reference.encode(flat, spec, None if g is None else np.float32(g))
    return np.float64(reference.decode(encoded, spec)).reshape(x.shape)


def project(x: Any, values: Any, picks: Any, scales: Any = None, bias: Any = None) -> Any:
    """`x` is [M, S, K]; `scales` and `bias` have a row per expert."""
    y = np.zeros((*picks.shape, values.shape[1]))
    for expert, matrix in enumerate(values):
        y[picks == expert] = x[picks == expert] @ matrix.T
    y = y if scales is None else y * scales[picks]
    return y if bias is None else y + np.float64(bias)[picks]


def find_gate_columns(hidden: int, run: int | None) -> Any:
    return np.arange(2 * hidden) // (run or hidden) % 2 == 0


def swiglu(gate: Any, up: Any, limit: float = np.inf, alpha: float = 1, shift: float = 0) -> Any:
    gate = np.minimum(gate, limit)
    return gate * (1 + np.tanh(alpha * gate / 2)) / 2 * (np.clip(up, -limit, limit) + shift)


def compute_hidden(x: Any, picks: Any, gate_up: Any, activation: Any, **options: Any) -> Any:
    is_gate = find_gate_columns(gate_up.shape[1] // 2, options.get("interleave"))
    scales = options.get("gate_up_scales")
    if scales is not None:
        scales = np.where(is_gate, *scales.reshape(len(scales), -1, 1)[:, [0, -1]].swapaxes(0, 1))
    rows = np.broadcast_to(x[:, None], (*picks.shape, x.shape[1]))
    sums = project(rows, gate_up, picks, scales, options.get("gate_up_bias"))
    return activation(sums[..., is_gate], sums[..., ~is_gate])


def compute_output(h: Any, picks: Any, weights: Any, down: Any, **options: Any) -> Any:
    """The experts' outputs are rounded to bf16, and the sum is left in f64."""
    scales = options.get("down_scales")
    scales = None if scales is None else scales[:, None]
    z = project(h, down, picks, scales, options.get("down_bias"))
    return (np.float64(z.astype(BF16)) * weights[..., None]).sum(1)
