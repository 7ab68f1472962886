"""Repeats products on PyTorch's GPU tensors with little work, since weights stay where they are."""

import sys
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from qgemm.runtime import pytorch
from qgemm.runtime.calls import make_torch_launcher
from qgemm.runtime.function import Function

_REMEMBERED_SHAPES = 64
# No function asks for more, and PyTorch's allocators give at least as much.
_ALIGNMENT = 16


class Call(NamedTuple):
    """A function, its arguments, which of them is `x`, and the shape to give its result."""

    function: Function
    arguments: list[Any]
    position: int
    shape: tuple[int, ...]

    def run(self) -> Any:
        y = self.function(*self.arguments)
        return y if len(self.shape) == 2 else y.view(self.shape)


def _bind(call: Call, y: Any) -> Callable[[Any, int], Any]:
    """The same call on another `x` of the same type, given with its address."""
    device, position, shape = y.get_device(), call.position, call.shape
    types = [(tensor.dtype, tensor.shape) for tensor in call.arguments]
    launcher = make_torch_launcher(call.function.entry, device, *types)
    launcher.operands.at([tensor.data_ptr() for tensor in (*call.arguments, y)])
    relaunch, size = launcher.relaunch, launcher.workspace_bytes
    current_stream, byte = pytorch.stream_getter(), sys.modules["torch"].uint8

    def repeat(x: Any, address: int) -> Any:
        y = x.new_empty(*shape)
        workspace = x.new_empty(size, dtype=byte) if size else None
        scratch = 0 if workspace is None else workspace.data_ptr()
        relaunch(position, address, y.data_ptr(), scratch, current_stream(device))
        return y

    return repeat


class EagerCalls:
    """Remembers a launch for each type of `x` and each place of the other tensors.

    The result must have the element type of `x`.
    """

    def __init__(self) -> None:
        self._known: dict[tuple[Any, ...], Callable[[Any, int], Any]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return EagerCalls, ()

    def run(
        self, x: Any, others: Iterable[Any], prepare: Callable[[Any], Call], options: Any = None
    ) -> Any:
        """`options` is all else that `prepare` depends on, unless that never changes."""
        address = x.data_ptr()
        if address % _ALIGNMENT or not x.is_contiguous():
            x = pytorch.copy(x)
            address = x.data_ptr()
        key = options, x.shape, x.dtype, x.get_device(), *map(type(x).data_ptr, others)
        if repeat := self._known.get(key):
            return repeat(x, address)

        call = prepare(x)
        y = call.run()
        # A tensor that had to be copied on its way is gone by the next call.
        lasting = {*key[4:], address}
        if all(
            tensor.device == x.device
            and tensor.is_contiguous()
            and tensor.data_ptr() in lasting
            and tensor.data_ptr() % _ALIGNMENT == 0
            for tensor in call.arguments
        ):
            if len(self._known) >= _REMEMBERED_SHAPES:
                self._known.clear()
            self._known[key] = _bind(call, y)
        return y
