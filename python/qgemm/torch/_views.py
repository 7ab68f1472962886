"""The `weight` of a quantized module, which answers what model code asks of a parameter."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from qgemm.errors import Error
from qgemm.formats.spec import TensorSpec
from qgemm.formats.tensor import QuantizedTensor
from qgemm.torch._parts import Tensor, join_parts

_PRODUCTS = (torch.matmul, torch.Tensor.matmul, torch.Tensor.__matmul__, torch.mm)
_ARITHMETIC = ("add", "sub", "mul", "truediv", "pow")


def _refuse_write(*_: Any) -> NoReturn:
    raise Error("expected no write to a quantized weight; make a new module of the new values")


def _list_written(function: Any, arguments: Any, options: dict[str, Any]) -> list[Any]:
    name = function.__name__
    in_place = name.endswith("_") and not name.endswith("__") and name != "requires_grad_"
    if in_place or name in ("__setitem__", "__set__", "__ipow__") or options.get("inplace"):
        return list(tree_leaves([*arguments, *options.values()][:1]))
    return list(tree_leaves(options.get("out")))


class _ReadOnly(torch.Tensor):
    """A decoded weight or a view of one. A write would not reach the module."""

    @classmethod
    def __torch_function__(
        cls, function: Any, _: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        options = options or {}
        if any(isinstance(each, cls) for each in _list_written(function, arguments, options)):
            _refuse_write()
        with torch._C.DisableTorchFunctionSubclass():
            own = [each for each in tree_leaves(arguments) if isinstance(each, cls)]

            def protect(result: Tensor) -> Tensor:
                is_view = any(torch._C._is_alias_of(result, each) for each in own)
                return result.as_subclass(cls) if is_view else result

            return tree_map_only(torch.Tensor, protect, function(*arguments, **options))


class TensorView:
    """Products run on the module's kernels, and all else on a decoded copy."""

    is_cpu = property(lambda self: self.device.type == "cpu")
    is_cuda = property(lambda self: self.device.type == "cuda")
    is_meta = property(lambda self: self.device.type == "meta")
    requires_grad, grad = False, None
    # `transformers` would draw random values for it otherwise.
    _is_hf_initialized = True

    def __init__(self, module: Any, name: str, is_transposed: bool):
        self._module, self._name, self._is_transposed = module, name, is_transposed

    @property
    def dtype(self) -> Any:
        return self._module._dtype

    @property
    def device(self) -> Any:
        return self._module._get_device()

    @property
    def shape(self) -> Any:
        return self.size()

    def size(self, dim: int | None = None) -> Any:
        *leading, n, k = self._module._specs[self._name].shape
        shape = torch.Size((*leading, k, n) if self._is_transposed else (*leading, n, k))
        return shape if dim is None else shape[dim]

    def dim(self) -> int:
        return len(self.size())

    def numel(self) -> int:
        return int(self.size().numel())

    @property
    def mT(self) -> "TensorView":
        return TensorView(self._module, self._name, not self._is_transposed)

    def t(self) -> Any:
        return self.mT if self.dim() == 2 else self._decode().t()

    T, ndim = property(t), property(dim)

    def _decode(self) -> Tensor:
        matrix = self._module._decode(self._name)
        matrix = matrix.mT if self._is_transposed else matrix
        return matrix if torch.compiler.is_compiling() else matrix.as_subclass(_ReadOnly)

    data = property(_decode, _refuse_write)
    __setitem__ = __iadd__ = __isub__ = __imul__ = __itruediv__ = _refuse_write

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(torch.Tensor, name):
            raise AttributeError(f"a quantized weight has no attribute {name!r}")
        return getattr(self._decode(), name)

    def __matmul__(self, other: Any) -> Tensor:
        return self.__torch_function__(torch.matmul, (), (self, other))

    def __rmatmul__(self, other: Any) -> Tensor:
        return self.__torch_function__(torch.matmul, (), (other, self))

    @classmethod
    def __torch_function__(
        cls, function: Any, _: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        options = options or {}
        if len(arguments) >= 2 and (y := _run_on_module(function, arguments, options)) is not None:
            return y
        arguments, options = tree_map_only(TensorView, TensorView._decode, (arguments, options))
        return function(*arguments, **options)


def _can(matrix: Any, method: str, is_transposed: bool, other: Any) -> bool:
    return (
        isinstance(matrix, TensorView)
        and isinstance(other, torch.Tensor)
        and matrix._is_transposed == is_transposed
        and hasattr(matrix._module, method)
    )


def _run_on_module(function: Any, arguments: Any, options: dict[str, Any]) -> Tensor | None:
    a, b, *rest = arguments
    if function is torch.nn.functional.linear and _can(b, "_multiply", False, a):
        return b._module._multiply(a, rest[0] if rest else options.get("bias"))
    if function is torch.nn.functional.embedding and _can(b, "_look_up", False, a):
        return b._module._look_up(a) if options.get("max_norm") is None else _refuse_write()
    if function in _PRODUCTS and not options:
        if _can(b, "_multiply", True, a):
            return b._module._multiply(a, None)
        if _can(a, "_multiply", False, b) and b.ndim > 1:
            return a._module._multiply(b.mT, None).mT.contiguous()
    return None


def _on_decoded(name: str) -> Callable[..., Tensor]:
    return lambda self, *arguments: getattr(self._decode(), name)(*arguments)


for _name in ("getitem", "neg", *_ARITHMETIC, *(f"r{name}" for name in _ARITHMETIC)):
    setattr(TensorView, f"__{_name}__", _on_decoded(f"__{_name}__"))


class WeightView(TensorView, QuantizedTensor):
    """To qgemm, the `QuantizedTensor` of shape [N, K] over the module's memory. To PyTorch, the
    read-only matrix that the module multiplies by, which is also its `data`."""

    def __init__(self, module: Any, is_transposed: bool):
        TensorView.__init__(self, module, "weight", is_transposed)
        self.spec, self._arrays = module._specs["weight"], module._list_parts()

    @functools.cached_property
    def _fields(self) -> Any:  # type: ignore[override]
        # The checks of the parts take longer than a product, which does not need them.
        return join_parts(self.spec, self._arrays)._fields

    @property
    def shape(self) -> Any:
        return torch.Size(self.spec.shape)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("high_bits", "scales", "zero_points", "offsets", "global_scale"):
            _refuse_write()
        super().__setattr__(name, value)

    @classmethod
    def from_parts(cls, spec: TensorSpec, parts: Mapping[str, Any]) -> QuantizedTensor:
        return QuantizedTensor.from_parts(spec, parts)
