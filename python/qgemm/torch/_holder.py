"""The base of modules that keep quantized tensors in their buffers."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, Self

import torch
from torch._C import _is_tracing, _len_torch_dispatch_stack
from torch.compiler import is_compiling
from torch.overrides import has_torch_function_unary

from qgemm.errors import Error
from qgemm.formats.spec import TensorSpec
from qgemm.formats.tensor import QuantizedTensor
from qgemm.runtime import pytorch
from qgemm.torch._parts import Tensor, join_parts, list_parts, on_device, read_spec, store_text

# It is saved in the place of each parameter. A loader that knows nothing of quantized modules then
# meets a wrong shape, where a missing key would make it draw random weights.
_MARKER = "quantized by qgemm"


def wants_gradient(x: Tensor) -> bool:
    return bool(x.requires_grad and torch.is_grad_enabled())


def is_eager(x: Tensor) -> bool:
    """Whether `x` is on a GPU, and neither a tracer nor autograd needs to see the op."""
    return (
        not is_compiling()
        and type(x) is torch.Tensor
        and x.is_cuda
        and not (x.requires_grad and torch.is_grad_enabled())
        and not has_torch_function_unary(x)
        and not _len_torch_dispatch_stack()
        and not _is_tracing()
    )


def read_stored(state: Mapping[str, Tensor], name: str) -> QuantizedTensor:
    """The tensor that a `state_dict` has for the parameter `name`."""
    spec = read_spec(_take(state, f"{name}_spec"))
    return join_parts(spec, [_take(state, f"{name}_{part}") for part in spec.parts])


def _take(state: Mapping[str, Tensor], key: str) -> Tensor:
    if key not in state:
        raise Error(f"expected the tensor {key}, but found none")
    return state[key]


class Holder(torch.nn.Module):
    """Keeps the parts of a tensor `weight` in buffers `weight_data`, `weight_scales` and more."""

    def _start(self, dtype: Any) -> None:
        """`dtype` is the type that the parameters would have. It follows the module's casts."""
        self._dtype = dtype
        self._specs: dict[str, TensorSpec] = {}
        self._formats: dict[str, str] = {}
        self._keys: dict[str, tuple[str, ...]] = {}
        self._exact: tuple[str, ...] = ()

    def _hold(self, name: str, tensor: QuantizedTensor) -> None:
        self._specs[name], self._formats[name] = tensor.spec, tensor.spec.json
        keys = tuple(f"{name}_{part}" for part in tensor.spec.parts)
        # Not all orders have the same parts.
        for key in set(self._keys.get(name, ())) - set(keys):
            self._buffers.pop(key, None)
        self._keys[name] = keys
        for key, part in zip(self._keys[name], list_parts(tensor).values(), strict=True):
            self._buffers[key] = part.detach().contiguous()

    def _hold_beside(self, name: str, tensor: Tensor | None, is_exact: bool = False) -> None:
        """A plain tensor. Casts of the module leave an exact one alone."""
        for place in (self._parameters, self._buffers, self.__dict__):
            place.pop(name, None)
        if tensor is None:
            # Plain attributes are found faster than buffers.
            self.__dict__[name] = None
            return
        self._buffers[name] = tensor.detach().to("meta" if tensor.is_meta else self._get_device())
        if is_exact and name not in self._exact:
            self._exact += (name,)

    def _take_on(self, state: Mapping[str, Tensor], prefix: str, *names: str) -> None:
        """Has these exact tensors if and only if a state that is being loaded does."""
        for name in names:
            value = state.get(prefix + name)
            self._hold_beside(name, None if value is None else value.clone(), is_exact=True)

    def _get_device(self) -> Any:
        return self._list_parts(next(iter(self._keys)))[0].device

    def _list_parts(self, name: str = "weight") -> list[Tensor]:
        # Looking up an attribute takes ten times as long.
        buffers = self._buffers
        return [buffers[key] if key in buffers else getattr(self, key) for key in self._keys[name]]

    def _join(self, name: str = "weight") -> QuantizedTensor:
        return join_parts(self._specs[name], self._list_parts(name))

    def _reorder(self, name: str, order: str) -> None:
        if order != self._specs[name].order:
            with on_device(self._get_device()):
                self._hold(name, self._join(name).repack(order))

    def _settle(self) -> None:
        """Makes the choices that depend on the device."""

    def get_activations(self) -> str | None:
        """The format to which it quantizes its input on this device, as ops take it."""
        return None

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self.__dict__.get("_specs", ()):
            raise Error(f"expected a new {type(self).__name__} to replace its quantized {name}")
        super().__setattr__(name, value)

    def _apply(self, function: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Parts follow the module to a device, but a cast would round them."""
        keys = [key for each in (*self._keys.values(), self._exact) for key in each]
        exact = {id(getattr(self, key)) for key in keys}

        def spare_exact(tensor: Tensor) -> Tensor:
            if id(tensor) not in exact:
                return function(tensor)
            bits = pytorch.bits_of(tensor)
            moved = function(bits)
            if moved.dtype != bits.dtype:
                moved = bits.to(moved.device)
            return moved.view(tensor.dtype)

        self._dtype = function(torch.empty(0, dtype=self._dtype, device=self._get_device())).dtype
        super()._apply(spare_exact, recurse)
        self._settle()
        return self

    def _save_to_state_dict(self, state: dict[str, Tensor], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(state, prefix, keep_vars)
        for name, spec in self._specs.items():
            if spec.order != "plain":
                with on_device(self._get_device()):
                    parts = list_parts(self._join(name).repack("plain"))
                state.update({f"{prefix}{name}_{key}": part for key, part in parts.items()})
            for key in (prefix + each for each in self._keys[name]):
                # Savers refuse a share of a joint allocation, or save all of it.
                if state[key].nbytes < state[key].untyped_storage().nbytes():
                    state[key] = pytorch.copy(state[key])
            state[f"{prefix}{name}_spec"] = store_text(replace(spec, order="plain").json)
            state[f"{prefix}{name}"] = store_text(_MARKER)

    def _load_from_state_dict(
        self, state: dict[str, Tensor], prefix: str, metadata: Any, strict: bool, *lists: list[str]
    ) -> None:
        # PyTorch hands each module a dictionary of its own.
        missing, _, errors = lists
        for name, keys in self._keys.items():
            place = prefix + name
            if place in state and state[place].dtype == torch.uint8 and state[place].ndim == 1:
                del state[place]
            if not any(prefix + key in state for key in (*keys, f"{name}_spec")):
                missing.append(f"{place}_spec")
                continue
            try:
                stored = read_stored(state, place)
                if stored.spec != (plain := replace(self._specs[name], order="plain")):
                    raise Error(f"expected {plain}, but got {stored.spec}")
            except Error as error:
                errors.append(f"{place}: {error}")
                return
            for key in ("spec", *stored.spec.parts):
                del state[f"{place}_{key}"]
            parts = list_parts(stored.repack(self._specs[name].order))
            state.update({f"{place}_{key}": part for key, part in parts.items()})
        super()._load_from_state_dict(state, prefix, metadata, strict, *lists)
        self._settle()

    def extra_repr(self) -> str:
        return "; ".join(
            f"{spec.shape}, {spec.format.code} in blocks of {spec.format.block}"
            for spec in self._specs.values()
        )
