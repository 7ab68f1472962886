"""Finds the calls of modules whose kernels may read their weights early.

Anything may update a weight between two calls, even through its address. Only a CUDA graph that is
being captured tells what runs before a call. If that is a module's product, it writes no weight,
and lets its successor start only once all before it has ended.
"""

import ctypes
import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from qgemm.runtime import pytorch
from qgemm.runtime.eager import Call, EagerCalls, is_plain
from qgemm.runtime.library import library
from qgemm.torch._parts import Tensor

# With more rows, the gain is not worth compiling a product twice.
_FEW_ROWS = 16

_is_capturing = torch.cuda.is_current_stream_capturing
_last_product: tuple[int, int] | None = None


def _find_last_node(device: int) -> tuple[int, int] | None:
    """The capture, and the one node of it that the current stream's next launch follows."""
    capture, node = ctypes.c_uint64(), ctypes.c_void_p()
    library().qgemmStreamGetLastNode(device, pytorch.stream_getter()(device), capture, node)
    return (capture.value, node.value) if node.value else None


def run_product(
    calls: EagerCalls, x: Tensor, others: Sequence[Tensor], prepare: Callable[..., Call]
) -> Any:
    """`calls.run`, where `prepare` has the option `settled`."""
    global _last_product
    if not _is_capturing():
        return calls.run(x, others, prepare)
    device = x.get_device()
    before = _find_last_node(device)
    # A kernel of this very call would copy a tensor that is not plain.
    if (
        before
        and before == _last_product
        and x.shape[:-1].numel() <= _FEW_ROWS
        and all(is_plain(tensor, device) for tensor in others)
    ):
        y = calls.run(x, others, functools.partial(prepare, settled=True), "settled")
    else:
        y = calls.run(x, others, prepare)
    if y.numel():
        _last_product = _find_last_node(device)
    return y
