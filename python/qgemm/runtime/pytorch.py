"""Everything that is particular to PyTorch, which only the caller ever imports."""

import functools
import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

from qgemm.errors import Error
from qgemm.ir.types import Array, Shape
from qgemm.runtime import dlpack
from qgemm.runtime.dtypes import to_dtype, to_element


def tensor_class() -> Any:
    """torch.Tensor, or an empty tuple of classes if no value can be one."""
    return getattr(sys.modules.get("torch"), "Tensor", ())


def is_traced() -> bool:
    """Whether Dynamo follows the caller, instead of Python running it."""
    torch = sys.modules.get("torch")
    return torch is not None and torch.compiler.is_dynamo_compiling()


def element_of(dtype: Any) -> str:
    return to_element(str(dtype).removeprefix("torch."))


@functools.cache
def dtype_of(element: str) -> Any:
    """The unsigned integer of the same width stands for a type that this PyTorch lacks."""
    torch, dtype = sys.modules["torch"], to_dtype(element)
    return getattr(torch, dtype.name, None) or getattr(torch, f"uint{8 * dtype.itemsize}")


def borrow(tensor: Any) -> Array:
    """An array over the memory of a tensor on the CPU."""
    if tensor.layout != sys.modules["torch"].strided:
        raise Error(f"expected a strided tensor, but got {tensor.layout}; call to_dense()")
    if tensor.is_neg():
        raise Error("expected a plain tensor, but got a lazily negated one; call resolve_neg()")
    try:
        dtype = to_dtype(element_of(tensor.dtype))
    except KeyError:
        raise Error(f"expected a tensor of integers or floats, but got {tensor.dtype}") from None
    return dlpack.view(tensor, tensor.data_ptr(), dtype, tuple(tensor.shape), tensor.stride())


def from_numpy(array: Array) -> Any:
    bits = sys.modules["torch"].from_numpy(array.view(f"i{array.itemsize}"))
    return bits.view(dtype_of(to_element(array.dtype.name)))


def upload_scalar(scalar: Array, device: Any) -> Any:
    """Fills rather than copies, because a graph cannot capture a copy from the host."""
    torch = sys.modules["torch"]
    bits = scalar.view(f"i{scalar.itemsize}")
    filled = torch.full((), bits.item(), dtype=getattr(torch, bits.dtype.name), device=device)
    return filled.view(dtype_of(to_element(scalar.dtype.name)))


@functools.cache
def stream_getter() -> Callable[[int], int]:
    """A function from a device to its current CUDA stream."""
    torch = sys.modules["torch"]
    # The public way builds an object, which takes longer than the launch.
    raw = getattr(torch._C, "_cuda_getCurrentRawStream", None)
    return raw or (lambda device: torch.cuda.current_stream(device).cuda_stream)


def _find_helper(name: str) -> Any:
    """One that the code of `torch.compile` runs on, or None. They are private, and may go."""
    return getattr(sys.modules["torch"]._C._dynamo.guards, name, None)


def make_guard(tensors: Sequence[Any]) -> Callable[..., bool]:
    """Tells whether as many others have the same classes, types, devices, shapes, strides and lazy
    negation, faster than Python reads those of one. It may say no although they do, and keeps no
    tensor alive. A nested tensor must never reach it, because PyTorch would abort."""
    guards = _find_helper("TensorGuards")
    if not guards:
        return lambda *_: False
    # It refuses a tensor that comes twice, such as an input that is also the residual.
    places = [*{id(tensor): place for place, tensor in enumerate(tensors)}.values()]
    distinct = [tensors[place] for place in places]
    check = guards(*distinct, dynamic_dims_sizes=None, dynamic_dims_strides=None).check
    if len(places) == len(tensors):
        return check  # type: ignore[no-any-return]
    pairs = [(i, j) for i, t in enumerate(tensors) for j in places if i < j and t is tensors[j]]
    return lambda *others: (
        all(others[i] is others[j] for i, j in pairs)
        and check(*[others[place] for place in places])
    )


def make_allocator(shape: Shape, dtype: Any, device: Any) -> Callable[[], Any]:
    """A function that returns a new, dense tensor."""
    torch = sys.modules["torch"]
    general = functools.partial(torch.empty, shape, dtype=dtype, device=device)
    # This one skips the dispatcher, but knows only the current GPU.
    direct = _find_helper("_empty_strided_cuda")
    current, index = getattr(torch._C, "_cuda_getDevice", None), device.index
    if device.type != "cuda" or not direct or not current:
        return general
    strides = tuple(math.prod(max(n, 1) for n in shape[i + 1 :]) for i in range(len(shape)))
    return lambda: direct(shape, strides, dtype) if current() == index else general()


def find_view(tensor: Any) -> tuple[int, Shape] | None:
    """The QGemmView by which kernels may read a matrix that is not dense, and its shape for it."""
    size = tensor.element_size()
    if tensor.dim() != 2 or tensor.is_contiguous() or tensor.is_neg() or tensor.data_ptr() % 16:
        return None
    (rows, columns), (pitch, step) = tensor.shape, tensor.stride()
    if step == 1 and pitch >= columns and pitch * size % 16 == 0:
        return 1, (rows, pitch * size // 16, 16 // size)
    if (pitch, step, size) == (1, rows, 2) and rows * size % 16 == 0:
        return 2, (columns, rows)
    return None


def bits_of(tensor: Any) -> Any:
    """A view as integers, on which every op works."""
    return tensor.resolve_neg().view(
        getattr(sys.modules["torch"], f"int{8 * tensor.element_size()}")
    )


def copy(tensor: Any) -> Any:
    """A dense copy."""
    dense = sys.modules["torch"].contiguous_format
    if tensor.dtype is sys.modules["torch"].float32:
        return tensor.detach().clone(memory_format=dense)
    return bits_of(tensor).clone(memory_format=dense).view(tensor.dtype)


@functools.cache
def _make_barrier() -> Any:
    def forward(context: Any, name: str, results: list[Any], *_: Any) -> Any:
        context.name_of_call = name
        return results[0].detach()

    def backward(context: Any, _: Any) -> None:
        raise Error(
            f"{context.name_of_call} has no gradient; detach its inputs to go on without one"
        )

    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    return type("NoGradient", (sys.modules["torch"].autograd.Function,), methods)


def refuse_backward(name: str, result: Any, inputs: Sequence[Any]) -> Any:
    """Makes a backward pass fail, where it would silently lack this call's share."""
    torch = sys.modules.get("torch")
    if torch and torch.is_grad_enabled():
        for each in inputs:
            if getattr(each, "requires_grad", False) and isinstance(result, torch.Tensor):
                needy = [each for each in inputs if getattr(each, "requires_grad", False)]
                return _make_barrier().apply(name, [result], *needy)
    return result
