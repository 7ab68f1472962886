"""Repeats calls on PyTorch's GPU tensors with little work."""

import itertools
import math
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from qgemm.errors import Error
from qgemm.ir.types import Shape
from qgemm.runtime import pytorch
from qgemm.runtime.arrays import recast
from qgemm.runtime.calls import make_torch_launcher
from qgemm.runtime.function import Function

_REMEMBERED_CALLS = 4096
# Few functions ask for more, and PyTorch's allocators give at least as much.
_ALIGNMENT = 16

# Takes the addresses of all tensors. Returns the results, or None if it does not apply.
Repeat = Callable[[list[int]], Any]


class Call(NamedTuple):
    """A function, its arguments, and the shapes and perhaps the types to give its results.

    A call that has arrays for them in `out` returns an empty tuple.
    """

    function: Function
    arguments: list[Any]
    shapes: Sequence[Shape]
    dtypes: Sequence[str] = ()
    out: Sequence[Any] = ()

    def run(self) -> Any:
        """Returns the one result, or a tuple of several."""
        if self.out:
            self.function(*self.arguments, out=self.out)
            return ()
        results = self.function(*self.arguments)
        if len(self.shapes) == 1:
            return recast(results, self.shapes[0], *self.dtypes)
        return tuple(map(recast, results, self.shapes, self.dtypes or itertools.repeat(None)))


def is_plain(tensor: Any, device: int) -> bool:
    """Whether a kernel on `device` can read it where it is."""
    return bool(
        tensor.get_device() == device
        and tensor.is_contiguous()
        and not tensor.is_neg()
        and tensor.data_ptr() % _ALIGNMENT == 0
    )


def _has_strided_rows(tensor: Any) -> bool:
    """Whether its leading dimensions merge into the rows of a matrix that kernels may read."""
    try:
        return bool(pytorch.find_view(tensor.view(-1, tensor.shape[-1])))
    except (RuntimeError, IndexError):
        return False


def _bind(call: Call, tensors: Sequence[Any], results: Any) -> Repeat | None:
    """The same call on other tensors of the same types and shapes, if the arguments are views."""
    device, known = tensors[0].get_device(), [tensor.data_ptr() for tensor in tensors]
    operands = [*call.arguments, *call.out]
    if not all(is_plain(tensor, device) for tensor in tensors) or not all(
        isinstance(each, pytorch.tensor_class())
        and is_plain(each, device)
        and each.data_ptr() in known
        for each in operands
    ):
        return None
    is_single = not isinstance(results, tuple)
    allocators = [
        pytorch.make_allocator(tuple(result.shape), result.dtype, result.device)
        for result in ([results] if is_single else results)
    ]
    # The results' addresses come last.
    sources = [known.index(each.data_ptr()) for each in operands] + [*range(-len(allocators), 0)]
    # Of two tensors at one address, it is unknown which an argument came from.
    twins = [(i, first) for i, address in enumerate(known) if (first := known.index(address)) != i]
    types = [(tensor.dtype, tensor.shape) for tensor in operands]
    launcher = make_torch_launcher(call.function.entry, device, *types, sources=sources)
    launch, size = launcher.__call__, launcher.workspace_bytes
    byte = sys.modules["torch"].uint8
    allocate_workspace = pytorch.make_allocator((size,), byte, tensors[0].device)
    current_stream = pytorch.stream_getter()
    wanted = [each["alignment"] for each in call.function.entry.arguments]
    strict = [each for each in zip(sources, wanted, strict=False) if each[1] > _ALIGNMENT]

    def repeat(addresses: list[int]) -> Any:
        for source, alignment in strict:
            if addresses[source] % alignment:
                return None
        for one, other in twins:
            if addresses[one] != addresses[other]:
                return None
        if is_single:
            results = allocators[0]()
            addresses.append(results.data_ptr())
        else:
            results = tuple([allocate() for allocate in allocators])
            addresses += [result.data_ptr() for result in results]
        workspace = allocate_workspace() if size else None
        launch(addresses, 0 if workspace is None else workspace.data_ptr(), current_stream(device))
        return results

    return repeat


class EagerCalls:
    """Remembers a launch for all that describes the tensors but their addresses and contents."""

    def __init__(self) -> None:
        self._known: dict[tuple[Any, ...], Repeat] = {}
        # The last repeat among calls that look alike. Its guard is much faster than a key.
        self._latest: dict[Any, tuple[Callable[..., bool], Repeat]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return EagerCalls, ()

    def run(
        self, x: Any, others: Iterable[Any], prepare: Callable[[Any], Call], options: Any = None
    ) -> Any:
        """`prepare(x).run()`. `others` are all further arrays that `prepare` reads, and `options`
        is all else that it depends on. It may not depend on any array's contents."""
        if not getattr(x, "is_cuda", False):
            return prepare(x).run()
        tensors = x, *others
        try:
            addresses = [tensor.data_ptr() for tensor in tensors if not tensor.is_nested]
            latest = self._latest.get((options, x.numel(), len(tensors)))
        except (AttributeError, TypeError):  # Another kind of array, or an option without a hash.
            return prepare(x).run()
        if len(addresses) < len(tensors):
            raise Error("expected a dense tensor, but got a nested one")
        if math.gcd(_ALIGNMENT, *addresses) < _ALIGNMENT:
            if is_plain(x, x.get_device()):
                return prepare(x).run()
            return self.run(pytorch.copy(x), tensors[1:], prepare, options)
        if latest and latest[0](*tensors) and (results := latest[1](addresses)) is not None:
            return results
        return self._look_up(tensors, addresses, prepare, options)

    def _look_up(
        self,
        tensors: Sequence[Any],
        addresses: list[int],
        prepare: Callable[[Any], Call],
        options: Any,
    ) -> Any:
        x, key = tensors[0], [options]
        for t in tensors:
            key += t.dtype, t.shape, t.get_device(), t.is_contiguous(), t.is_neg()
        repeat = self._known.get(tuple(key))
        if repeat and (results := repeat(addresses)) is not None:
            self._latest[options, x.numel(), len(tensors)] = pytorch.make_guard(tensors), repeat
            return results
        if not is_plain(x, x.get_device()) and not _has_strided_rows(x):
            return self.run(pytorch.copy(x), tensors[1:], prepare, options)

        call = prepare(x)
        results = call.run()
        if repeat := _bind(call, tensors, results):
            if len(self._known) >= _REMEMBERED_CALLS:
                self._known.clear()
                self._latest.clear()
            self._known[tuple(key)] = repeat
        return results
