"""Quantized tensors as lists of PyTorch's tensors, which is how ops and modules hold them."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from qgemm.errors import Error
from qgemm.formats.format import Format, get_format
from qgemm.formats.spec import TensorSpec
from qgemm.formats.storage import store_shape
from qgemm.formats.tensor import QuantizedTensor
from qgemm.ir.types import Shape, count_blocks
from qgemm.runtime import pytorch
from qgemm.runtime.function import REMEMBERED_FUNCTIONS

Tensor = Any
# The element type and shape of each of some tensors.
Types = tuple[tuple[Any, Shape], ...]


@functools.lru_cache(REMEMBERED_FUNCTIONS)
def read_format(format: str) -> TensorSpec:
    """A name is short for plain codes, and scales in rows."""
    if format.startswith("{"):
        return TensorSpec.from_json(format)
    return TensorSpec(get_format(format), ())


def find_shape(format: str, data: Shape, item_bytes: int) -> Shape:
    """The rows are always those of the data, so that they may be dynamic."""
    if not data:
        raise Error("expected data of rank 1 or more, but got a scalar")
    spec = read_format(format)
    per_item = spec.format.codes_per_item
    columns = data[-1] * per_item * (item_bytes if per_item > 1 else 1)
    return *data[:-1], spec.shape[-1] if spec.shape else columns


def list_part_types(format: Format, shape: Shape, layout: str) -> dict[str, tuple[Shape, Any]]:
    """The shapes and types of a tensor's parts. Its own shape may be symbolic."""
    types = {}
    for name, part in TensorSpec(format, (1,) * len(shape)).parts.items():
        own = count_blocks(shape, part.block) if part.shape else ()
        own = store_shape(own, layout) if name in format.per_block else own
        types[name] = own, getattr(torch, part.dtype)
    return types


def list_types(tensors: Sequence[Tensor]) -> Types:
    return tuple([(tensor.dtype, tensor.shape) for tensor in tensors])


@functools.lru_cache(REMEMBERED_FUNCTIONS)
def describe_parts(format: str, parts: Types) -> TensorSpec:
    """Checks the shapes of the parts. The function that takes them checks their types."""
    names = list(read_format(format).parts)
    if len(parts) != len(names):
        raise Error(f"expected the parts {names}, but got {len(parts)} tensors")
    item_bytes = parts[0][0].itemsize
    whole = find_shape(format, parts[0][1], item_bytes)
    spec = replace(read_format(format), shape=whole, is_wide=item_bytes == 4)
    for (name, part), (_, shape) in zip(spec.parts.items(), parts, strict=True):
        if shape not in (part.shape, mark_layout(part.shape, len(whole), spec.scale_layout)):
            hint = "; scales that are not in rows need the JSON of their spec as the format"
            raise Error(
                f"expected {name} of shape {part.shape}, but got {tuple(shape)}"
                + hint * (len(shape) > len(whole))
            )
    return spec


def mark_layout(shape: Shape, rank: int, layout: str) -> Shape:
    """Scales that are not in rows leave an op with a higher rank than the tensor's. In their own
    shape they might pass for rows."""
    return shape if layout == "row" else (1,) * (rank + 1 - len(shape)) + shape


def fit_parts(parts: Sequence[Tensor], specs: Sequence[TensorSpec]) -> Sequence[Tensor]:
    """Undoes `mark_layout`."""
    if all(spec.scale_layout == "row" for spec in specs):
        return parts
    shapes = [part.shape for spec in specs for part in spec.parts.values()]
    return [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]


def list_parts(q: QuantizedTensor) -> dict[str, Tensor]:
    """`q.parts`, all as PyTorch's tensors on the device of the data."""
    parts = {
        name: pytorch.from_numpy(np.array(part)) if isinstance(part, np.ndarray) else part
        for name, part in q.parts.items()
    }
    return {name: part.to(parts["data"].device) for name, part in parts.items()}


def join_parts(spec: TensorSpec, parts: Iterable[Tensor]) -> QuantizedTensor:
    return QuantizedTensor.from_parts(spec, dict(zip(spec.parts, parts, strict=True)))


def map_parts(function: Callable[[Tensor], Tensor], q: QuantizedTensor) -> QuantizedTensor:
    return join_parts(q.spec, map(function, list_parts(q).values()))


def wrap_parts(parts: Sequence[Tensor], format: str) -> QuantizedTensor:
    return join_parts(describe_parts(format, list_types(parts)), parts)


def take_rows(parts: list[Tensor], spec: TensorSpec, rows: Tensor) -> list[Tensor]:
    """The parts of some rows of a matrix whose blocks have one row or all. Unlike a subscript, an
    embedding refuses a negative row."""
    take = torch.nn.functional.embedding
    return [
        take(rows, pytorch.bits_of(part)).view(part.dtype) if description.block[0] else part
        for part, description in zip(parts, spec.parts.values(), strict=True)
    ]


def store_text(text: str) -> Tensor:
    """A `state_dict` holds only tensors."""
    return torch.tensor(list(text.encode()), dtype=torch.uint8, device="cpu")


def read_text(stored: Tensor) -> str:
    return bytes(stored.flatten().to(torch.uint8).tolist()).decode(errors="replace")


def read_spec(stored: Tensor) -> TensorSpec:
    return TensorSpec.from_json(read_text(stored))


def on_device(device: Any) -> Any:
    """Functions are compiled for the current GPU."""
    return torch.cuda.device(device) if device.type == "cuda" else contextlib.nullcontext()
