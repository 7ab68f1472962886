"""Modules that hold quantized weights."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch.overrides import has_torch_function_unary

from qgemm import epilogue
from qgemm.errors import Error
from qgemm.formats.format import get_format
from qgemm.formats.tensor import QuantizedTensor
from qgemm.ops.product import check_product
from qgemm.runtime import pytorch
from qgemm.runtime.eager import Call, EagerCalls
from qgemm.torch._parts import Tensor, join_parts, list_parts, read_spec, take_rows
from qgemm.torch._products import prepare_fused_linear, prepare_linear

_VECTORS = ("bias", "input_order", "input_scales")


@dataclass(frozen=True)
class Weight:
    """A quantized weight as a checkpoint has it.

    A layer multiplies `(x * input_scales)[..., input_order]` by it, as far as those are given.
    """

    quantized: QuantizedTensor
    input_order: Tensor | None = None
    input_scales: Tensor | None = None


def _is_eager(x: Tensor) -> bool:
    """Whether `x` is on a GPU, and no tracer or autograd needs to see the op."""
    return (
        not torch.compiler.is_compiling()
        and type(x) is torch.Tensor
        and x.is_cuda
        and not x.requires_grad
        and not has_torch_function_unary(x)
    )


class _Quantized(torch.nn.Module):
    """Keeps a matrix's parts as the buffers `weight_data`, `weight_scales` and so on."""

    def __init__(self, weight: QuantizedTensor):
        super().__init__()
        if not isinstance(weight, QuantizedTensor) or len(weight.shape) != 2:
            found = weight if isinstance(weight, QuantizedTensor) else type(weight).__name__
            raise Error(f"expected a QuantizedTensor of shape [N, K], but got {found}")
        self._names = tuple(f"weight_{name}" for name in weight.spec.parts)
        self._hold(weight)

    def _hold(self, weight: QuantizedTensor) -> None:
        self._spec, self._format = weight.spec, weight.spec.json
        for name, part in zip(self._names, list_parts(weight).values(), strict=True):
            self.register_buffer(name, part.detach().contiguous())

    def _parts(self) -> list[Tensor]:
        return [getattr(self, name) for name in self._names]

    @property
    def weight(self) -> QuantizedTensor:
        """The weight over this module's memory, in the order in which the module keeps it."""
        return join_parts(self._spec, self._parts())

    def _apply(self, function: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Parts follow the module to a device, but a cast would round them."""
        parts = dict(zip(self._names, self._parts(), strict=True))

        def spare_parts(tensor: Tensor) -> Tensor:
            if not any(tensor is part for part in parts.values()):
                return function(tensor)
            bits = pytorch.bits_of(tensor)
            moved = function(bits)
            if moved.dtype != bits.dtype:
                moved = bits.to(moved.device)
            return moved.view(tensor.dtype)

        super()._apply(spare_parts, recurse)
        return self

    def _save_to_state_dict(self, state: dict[str, Tensor], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(state, prefix, keep_vars)
        plain = self._spec
        if plain.order != "plain":
            weight = self.weight.repack("plain")
            plain = weight.spec
            state.update({f"{prefix}weight_{name}": p for name, p in list_parts(weight).items()})
        text = bytearray(plain.json.encode())
        state[f"{prefix}weight_spec"] = torch.frombuffer(text, dtype=torch.uint8).clone()

    def _load_from_state_dict(
        self, state: dict[str, Tensor], prefix: str, metadata: Any, strict: bool, *lists: list[str]
    ) -> None:
        (missing, _, errors), key = lists, f"{prefix}weight_spec"
        given = {name: state.get(f"{prefix}weight_{name}") for name in self._spec.parts}
        if key not in state and all(part is None for part in given.values()):
            missing.append(key)
        else:
            try:
                parts = self._arrange(state.get(key), given)
            except Error as error:
                errors.append(f"{prefix}weight: {error}")
                return
            # PyTorch hands each module a dictionary of its own.
            del state[key]
            state.update({f"{prefix}weight_{name}": part for name, part in parts.items()})
        super()._load_from_state_dict(state, prefix, metadata, strict, *lists)

    def _arrange(self, spec: Tensor | None, parts: dict[str, Tensor]) -> dict[str, Tensor]:
        """Stored parts in this module's order."""
        plain = replace(self._spec, order="plain")
        if (found := None if spec is None else read_spec(spec)) != plain:
            raise Error(f"expected {plain}, but got {found}")
        weight = QuantizedTensor.from_parts(plain, parts)
        return list_parts(weight.repack(self._spec.order))

    def extra_repr(self) -> str:
        format = self._spec.format
        return f"{self._spec.shape}, {format.code} in blocks of {format.block}"


class QuantizedLinear(_Quantized):
    """`torch.nn.Linear` with a quantized weight. `activations` and `batch_invariant` are as for
    `qgemm.linear`. On a GPU, the codes are kept in the order that kernels read fastest."""

    def __init__(
        self,
        weight: QuantizedTensor | Weight,
        bias: Tensor | None = None,
        *,
        activations: str | None = None,
        batch_invariant: bool = False,
    ):
        stored = weight if isinstance(weight, Weight) else Weight(weight)
        super().__init__(stored.quantized)
        self.out_features, self.in_features = n, k = self._spec.shape
        if activations is not None:
            get_format(activations)
        self._options = activations, batch_invariant
        self.is_fusable = not any(self._options)
        self._calls = EagerCalls()
        vectors = bias, stored.input_order, stored.input_scales
        for name, vector in zip(_VECTORS, vectors, strict=True):
            shape = (n if name == "bias" else k,)
            if vector is None:
                # Plain attributes are found faster than buffers.
                setattr(self, name, None)
            elif not isinstance(vector, torch.Tensor):
                raise Error(
                    f"expected {name} to be a torch.Tensor, but got {type(vector).__name__}"
                )
            elif tuple(vector.shape) == shape:
                self.register_buffer(name, vector.detach().to(self.weight_data.device))
            else:
                raise Error(f"expected {name} of shape {shape}, but got {tuple(vector.shape)}")
        self._repack()

    def __setattr__(self, name: str, value: Any) -> None:
        # Remembered launches and traced epilogues rely on which of these there are.
        if name in _VECTORS and (getattr(self, name, value) is None) != (value is None):
            raise Error(f"expected a new QuantizedLinear to add or remove its {name}")
        super().__setattr__(name, value)

    def _repack(self) -> None:
        if self.weight_data.is_cuda and self._spec.format.bits <= 8:
            with torch.cuda.device(self.weight_data.device):
                self._hold(self.weight.repack())

    def _apply(self, function: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        super()._apply(function, recurse)._repack()
        return self

    def arrange_input(self, x: Tensor) -> Tensor:
        """`x` as the weight's columns expect it."""
        if self.input_scales is not None:
            x = (x * self.input_scales).to(x.dtype)
        if self.input_order is not None:
            check_product(tuple(x.shape), [(self.out_features, self.in_features)])
            x = x.index_select(-1, self.input_order)
        return x

    def _prepare(self, x: Tensor) -> Call:
        return prepare_linear(x, self._parts(), self._format, self.bias, *self._options)

    def forward(self, x: Tensor) -> Tensor:
        x = self.arrange_input(x)
        if _is_eager(x):
            return self._calls.run(x, self._buffers.values(), self._prepare)
        return torch.ops.qgemm.linear(x, self._parts(), self._format, self.bias, *self._options)


class QuantizedEmbedding(_Quantized):
    """`torch.nn.Embedding` with a quantized table, of which it decodes only the rows asked for."""

    def __init__(self, weight: QuantizedTensor, dtype: Any = torch.float32):
        super().__init__(weight)
        if weight.scale_layout != "row" or weight.format.block_for(2)[0] not in (1, None):
            raise Error(f"expected scales in rows, for blocks of one row or all, but got {weight}")
        self.num_embeddings, self.embedding_dim = weight.shape
        # Follows the module's casts.
        like = self.weight_data.new_empty(0, dtype=dtype)
        self.register_buffer("_like_result", like, persistent=False)

    def forward(self, indices: Tensor) -> Tensor:
        parts = take_rows(self._parts(), self._spec, indices.flatten())
        rows = torch.ops.qgemm.dequantize(parts, self._format, self._like_result.dtype)
        return rows.view(*indices.shape, self.embedding_dim)


def _swiglu(gate: Any, up: Any) -> Any:
    return epilogue.silu(gate) * up


def _are_same(a: Tensor | None, b: Tensor | None) -> bool:
    return a is b or (a is not None and b is not None and torch.equal(a, b))


class GatedMLP(torch.nn.Module):
    """`down_proj(activation(gate_proj(x), up_proj(x)))`, with all but `down_proj` in one kernel.

    `activation` is an epilogue. The two fused modules only hold weights, so no hook of theirs runs.
    """

    def __init__(
        self,
        gate_proj: QuantizedLinear,
        up_proj: QuantizedLinear,
        down_proj: Any,
        activation: Callable[..., Any] = _swiglu,
        *,
        fast_math: bool = False,
    ):
        super().__init__()
        pair = gate_proj, up_proj
        if not all(isinstance(m, QuantizedLinear) and m.is_fusable for m in pair):
            raise Error(
                "expected two QuantizedLinear modules that need no communication and have no "
                f"options, but got {pair}"
            )
        check_product((gate_proj.in_features,), [module._spec.shape for module in pair])
        for name in ("input_order", "input_scales"):
            if not _are_same(getattr(gate_proj, name), getattr(up_proj, name)):
                raise Error(f"expected the same {name} for gate and up, but got two")
        self.gate_proj, self.up_proj, self.down_proj = gate_proj, up_proj, down_proj

        def add_biases(gate: Any, up: Any, *biases: Any) -> Any:
            gate = gate if gate_proj.bias is None else gate + biases[0]
            return activation(gate, up if up_proj.bias is None else up + biases[-1])

        self._epilogue = epilogue.trace(add_biases, 2 + len(self._biases()), fast_math)
        self._calls = EagerCalls()

    def _biases(self) -> list[Tensor]:
        return [m.bias for m in (self.gate_proj, self.up_proj) if m.bias is not None]

    def _operands(self) -> tuple[list[Tensor], list[str], str, list[Tensor]]:
        gate, up = self.gate_proj, self.up_proj
        parts = gate._parts() + up._parts()
        return parts, [gate._format, up._format], self._epilogue, self._biases()

    def _prepare(self, x: Tensor) -> Call:
        return prepare_fused_linear(x, *self._operands())

    def forward(self, x: Tensor) -> Tensor:
        gate = self.gate_proj
        x = gate.arrange_input(x)
        if _is_eager(x):
            tensors = *gate._buffers.values(), *self.up_proj._buffers.values()
            return self.down_proj(self._calls.run(x, tensors, self._prepare))
        return self.down_proj(torch.ops.qgemm.fused_linear(x, *self._operands()))
