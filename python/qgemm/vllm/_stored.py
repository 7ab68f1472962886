"""What the plugin knows of a layer, in terms that do not depend on vLLM."""

from dataclasses import dataclass, field
from typing import Any

Tensor = Any


@dataclass(frozen=True)
class Matrix:
    """Several matrices one below the other, of `widths` rows each, as their producer stores one.

    `tensors` and `config` are as for `qgemm.torch.from_tensors`, except that a number for the whole
    tensor is there once for each of the matrices.
    """

    tensors: dict[str, Tensor]
    config: dict[str, Any]
    widths: list[int]


@dataclass(frozen=True)
class Linear:
    matrix: Matrix
    bias: Tensor | None
    dtype: Any
    batch_invariant: bool


@dataclass(frozen=True)
class Experts:
    """`count` experts, of which a token picks `picks`. `options` are for `QuantizedExperts`."""

    gate_up: Matrix
    down: Matrix
    count: int
    picks: int
    most_tokens: int
    dtype: Any
    options: dict[str, Any] = field(default_factory=dict)
