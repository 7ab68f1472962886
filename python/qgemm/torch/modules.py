"""Linears and embeddings that hold quantized weights."""

import operator
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch._C import _is_any_autocast_enabled

from qgemm.errors import Error
from qgemm.formats.tensor import QuantizedTensor
from qgemm.ops.product import check_product
from qgemm.runtime.eager import EagerCalls
from qgemm.torch._chain import run_product
from qgemm.torch._holder import Holder, is_eager
from qgemm.torch._numerics import (
    Activations,
    ActivationsOption,
    Numerics,
    choose_order,
    find_chip,
    resolve,
)
from qgemm.torch._parts import Tensor, take_rows
from qgemm.torch._products import follow_autocast, prepare_linear
from qgemm.torch._views import WeightView

__all__ = ["Activations", "QuantizedEmbedding", "QuantizedLinear", "Weight"]

ARRANGEMENT = ("input_order", "input_scales", "input_rotation")
STATIC = ("activation_scale", "activation_zero_point")


@dataclass(frozen=True)
class Weight:
    """A quantized weight as a checkpoint has it.

    A layer multiplies each run of its input by the square `input_rotation`, and then takes
    `(x * input_scales)[..., input_order]`, as far as those are given. `is_rounded` says that the
    producer's own layer rounds each decoded weight to the type of the input.
    """

    quantized: QuantizedTensor
    input_order: Tensor | None = None
    input_scales: Tensor | None = None
    activations: Activations | None = None
    is_rounded: bool = False
    input_rotation: Tensor | None = None


def as_weight(weight: QuantizedTensor | Weight, rank: int = 2) -> Weight:
    weight = weight if isinstance(weight, Weight) else Weight(weight)
    q = weight.quantized
    if not isinstance(q, QuantizedTensor) or len(q.shape) != rank:
        found = q if isinstance(q, QuantizedTensor) else type(q).__name__
        raise Error(
            f"expected a QuantizedTensor of shape [{'E, ' * (rank - 2)}N, K], but got {found}"
        )
    return weight


def check_tensor(name: str, tensor: Any, *shapes: tuple[int, ...]) -> None:
    if tensor is not None and not isinstance(tensor, torch.Tensor):
        raise Error(f"expected {name} to be a torch.Tensor, but got {type(tensor).__name__}")
    if tensor is not None and tuple(tensor.shape) not in shapes:
        wanted = " or ".join(map(str, shapes))
        raise Error(f"expected {name} of shape {wanted}, but got {tuple(tensor.shape)}")


def _rotate(x: Tensor, rotation: Tensor) -> Tensor:
    runs = x.float().unflatten(-1, (-1, len(rotation)))
    with torch.autocast(x.device.type, enabled=False):
        return (runs @ rotation.float()).flatten(-2).to(x.dtype)


def check_arrangement(weight: Weight) -> None:
    k = weight.quantized.shape[-1]
    for name in ("input_order", "input_scales"):
        check_tensor(name, getattr(weight, name), (k,))
    run = next(iter(getattr(weight.input_rotation, "shape", [])), k)
    run = run if run and k % run == 0 else k
    check_tensor("input_rotation", weight.input_rotation, (run, run))


def arrange(x: Tensor, rotation: Tensor, scales: Tensor, order: Tensor) -> Tensor:
    """What a `Weight` asks of an input. Each of the three may be None."""
    x = x if rotation is None else _rotate(x, rotation)
    x = x if scales is None else (x * scales).to(x.dtype)
    return x if order is None else x.index_select(-1, order)


class QuantizedLinear(Holder):
    """`torch.nn.Linear` with a quantized weight, in the order that its kernels read fastest.

    The options are those of `qgemm.linear`. By default, `activations` are quantized as the `Weight`
    says if the chip has tensor cores for that; True and False force either way.
    """

    # Its own `forward` is the product alone. A subclass does not inherit that claim.
    _is_product = True
    # The parameter that it replaced was [K, N].
    _was_transposed = False

    def __init__(
        self,
        weight: QuantizedTensor | Weight,
        bias: Tensor | None = None,
        *,
        activations: ActivationsOption = None,
        batch_invariant: bool = False,
        round_weights: bool | None = None,
    ):
        super().__init__()
        weight = as_weight(weight)
        n, k = weight.quantized.shape
        check_tensor("bias", bias, (n,))
        check_arrangement(weight)
        numerics, static = resolve(weight.activations, activations)

        self._start(torch.get_default_dtype() if bias is None else bias.dtype)
        self._hold("weight", weight.quantized)
        self.out_features, self.in_features = n, k
        self._hold_beside("bias", bias)
        for name in ARRANGEMENT:
            self._hold_beside(name, getattr(weight, name), is_exact=name != "input_scales")
        for name, value in zip(STATIC, static, strict=True):
            self._hold_beside(name, value, is_exact=True)
        self._numerics = replace(
            numerics,
            batch_invariant=bool(batch_invariant),
            round_weights=round_weights,
            may_round=weight.is_rounded,
        )
        self._settle()

    def _settle(self) -> None:
        spec, chip = self._specs["weight"], find_chip(self._get_device())
        self._choice = choice = self._numerics.choose(spec.format, chip, self._dtype)
        self._reorder("weight", choose_order(spec, choice, chip, self._dtype))
        static = [name for name in STATIC if getattr(self, name) is not None]
        self._static = tuple(static if choice.activations else ())
        self._pick_operands = operator.itemgetter(*self._keys["weight"], *self._static)
        self._is_arranged = any(getattr(self, name) is not None for name in ARRANGEMENT)
        self._calls = EagerCalls()
        # Whoever relies on more than the weight's values holds this, and so notices a change.
        self._revision = object()

    def __setattr__(self, name: str, value: Any) -> None:
        is_vector = name in ("bias", *ARRANGEMENT, *STATIC)
        if is_vector and (getattr(self, name, value) is None) != (value is None):
            raise Error(f"expected a new QuantizedLinear to add or remove its {name}")
        super().__setattr__(name, value)
        if is_vector:
            self._revision = object()

    @property
    def weight(self) -> WeightView:
        return WeightView(self, self._was_transposed)

    def get_activations(self) -> str | None:
        return self._choice.activations

    @property
    def is_fusable(self) -> bool:
        """Whether another kernel may compute its result in its place."""
        return "_is_product" in vars(type(self)) and not self._choice.batch_invariant

    def _save_to_state_dict(self, state: dict[str, Tensor], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(state, prefix, keep_vars)
        if self._numerics != Numerics():
            state[f"{prefix}weight_options"] = self._numerics.store()

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *rest: Any) -> None:
        """A state that has options brings them along."""
        if (stored := state.pop(f"{prefix}weight_options", None)) is not None:
            self._numerics = Numerics.read(stored)
            self._take_on(state, prefix, *STATIC)
        super()._load_from_state_dict(state, prefix, *rest)

    def _decode(self, name: str) -> Tensor:
        """The matrix by which a plain linear would multiply the input."""
        dtype = torch.float32 if self._is_arranged else self._dtype
        matrix = torch.ops.qgemm.dequantize(self._list_parts(name), self._formats[name], dtype)
        if self.input_order is not None:
            matrix = torch.zeros_like(matrix).index_add(1, self.input_order, matrix)
        if self.input_scales is not None:
            matrix = matrix * self.input_scales
        if self.input_rotation is not None:
            matrix = _rotate(matrix, self.input_rotation.T)
        return matrix.to(self._dtype)

    def arrange_input(self, x: Tensor) -> Tensor:
        """`x` as the weight's columns expect it."""
        if not self._is_arranged:
            return x
        check_product(tuple(x.shape), [(self.out_features, self.in_features)])
        return arrange(x, self.input_rotation, self.input_scales, self.input_order)

    def _list_arguments(self, bias: Tensor | None) -> tuple[Any, ...]:
        static = [getattr(self, name) for name in self._static]
        return self._list_parts(), self._formats["weight"], bias, *self._choice, static or None

    def _multiply(self, x: Tensor, bias: Tensor | None) -> Tensor:
        if self._is_arranged:
            x = self.arrange_input(x)
        if not is_eager(x) or self._parameters or (bias is not None and bias.requires_grad):
            return torch.ops.qgemm.linear(x, *self._list_arguments(bias))
        tensors = self._pick_operands(self._buffers)
        return run_product(
            self._calls,
            follow_autocast(x) if _is_any_autocast_enabled() else x,
            tensors if bias is None else (*tensors, bias),
            lambda x, **given: prepare_linear(x, *self._list_arguments(bias), **given),
        )

    def multiply(self, x: Tensor, bias: Tensor | None = None) -> Tensor:
        """`forward` for a caller that holds the bias."""
        return self._multiply(x, bias)

    def forward(self, input: Tensor) -> Tensor:
        return self._multiply(input, self.bias if self._parameters else self._buffers.get("bias"))


class QuantizedEmbedding(Holder):
    """`torch.nn.Embedding` with a quantized table, of which it decodes only the rows asked for."""

    def __init__(self, weight: QuantizedTensor, dtype: Any = torch.float32):
        super().__init__()
        as_weight(Weight(weight))
        if weight.scale_layout != "row" or weight.format.block_for(2)[0] not in (1, None):
            raise Error(f"expected scales in rows, for blocks of one row or all, but got {weight}")
        self._start(dtype)
        self._hold("weight", weight)
        self.num_embeddings, self.embedding_dim = weight.shape

    @property
    def weight(self) -> WeightView:
        return WeightView(self, False)

    def _decode(self, name: str) -> Tensor:
        return torch.ops.qgemm.dequantize(self._list_parts(name), self._formats[name], self._dtype)

    def _look_up(self, indices: Tensor) -> Tensor:
        parts = take_rows(self._list_parts(), self._specs["weight"], indices.flatten())
        rows = torch.ops.qgemm.dequantize(parts, self._formats["weight"], self._dtype)
        return rows.view(*indices.shape, self.embedding_dim)

    def forward(self, input: Tensor) -> Tensor:
        return self._look_up(input)
