"""Quantized tensors, and the checks of their arrays."""

import dataclasses
import functools
import math
import numbers
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import numpy as np

from qgemm.errors import Error
from qgemm.formats.encoding import Encoding
from qgemm.formats.format import REAL_TYPES, Format, expect_one_of, get_format
from qgemm.formats.spec import TensorSpec
from qgemm.ir.types import Shape
from qgemm.runtime import pytorch
from qgemm.runtime.arrays import as_tensor, expect_type, is_on_gpu, name_type, recast
from qgemm.runtime.eager import EagerCalls
from qgemm.runtime.function import REMEMBERED_FUNCTIONS, Function, compile


def check_per_block(name: str, value: Any, spec: TensorSpec) -> Any:
    """Scales, zero points or offsets in their usual shape and type."""
    if isinstance(format := spec.format.per_block[name], Format):
        wanted = spec.inner(format)
        if not isinstance(value, QuantizedTensor) or value.spec != wanted:
            got = value if isinstance(value, QuantizedTensor) else type(value).__name__
            raise Error(
                f"expected {name} to be a plain QuantizedTensor of {format} and shape "
                f"{wanted.shape}, but got {got}"
            )
        return value
    type_name, expected, block = format, spec.parts[name].shape, spec.parts[name].block
    shape, layout = spec.shape, spec.scale_layout
    if isinstance(value, int | float) and (type_name in REAL_TYPES or "int" in type_name):
        value = _number_as(name, value, type_name)
    tensor = as_tensor(name, value)
    expect_type(name, tensor, type_name)
    found = tuple(tensor.shape)
    if layout == "128x4":
        # Libraries disagree on the shape of these bytes.
        fits = math.prod(found) == math.prod(expected)
    else:
        # Extents of 1 may be left out, but a row of scales must not pass for a column.
        squeezed = [n for n in found if n != 1] == [n for n in expected if n != 1]
        fits = found == expected or (squeezed and len(found) != len(expected))
    if not fits:
        raise Error(
            f"expected {name} of shape {expected}, one per block of {block} in shape {shape} "
            f"with scale_layout {layout!r}, but got {found}"
        )
    return recast(tensor, expected, type_name)


def _number_as(name: str, number: float, type_name: str) -> Any:
    if "int" in type_name:
        limits = np.iinfo(type_name)
        if not isinstance(number, int) or not limits.min <= number <= limits.max:
            raise Error(f"expected {name} of {type_name}, but got {number}")
    return np.array(number, type_name)


def check_global(name: str, value: Any) -> Any:
    """A global scale as an f32 of rank 0, which stays on the GPU if it is there."""
    if isinstance(value, numbers.Real):
        return np.array(value, np.float32)
    tensor = as_tensor(name, value)
    if math.prod(tensor.shape) != 1:
        raise Error(f"expected {name} to be one number, but got shape {tuple(tensor.shape)}")
    if is_on_gpu(tensor):
        expect_type(name, tensor, "float32")
        return recast(tensor, ())
    expect_one_of(f"the type of {name}", name_type(tensor.dtype), (*REAL_TYPES, "float64"))
    return np.array(tensor.item(), np.float32)


def expect_presence(name: str, value: Any, is_wanted: bool) -> None:
    if is_wanted and value is None:
        raise Error(f"expected {name}, which this format needs, but got None")
    if not is_wanted and value is not None:
        raise Error(f"expected no {name}, which this format lacks, but got a value")


def place_beside(scalar: Any, tensor: Any) -> Any:
    """Uploads a number once, because a call with PyTorch's tensors would do so every time."""
    if (
        isinstance(scalar, np.ndarray)
        and isinstance(tensor, pytorch.tensor_class())
        and tensor.is_cuda
    ):
        return pytorch.upload_scalar(scalar, tensor.device)
    return scalar


def _check_plane(name: str, value: Any, spec: TensorSpec) -> Any:
    tensor, part = as_tensor(name, value), spec.parts[name]
    found = name_type(tensor.dtype)
    is_native_pair = spec.format.code == "float4_e2m1fn" and found == "float4_e2m1fn_x2"
    if not is_native_pair:
        expect_type(name, tensor, part.dtype)
    if tuple(tensor.shape) != part.shape:
        raise Error(
            f"expected {name} of shape {part.shape} for {spec.format.code} codes of shape "
            f"{spec.shape} in order {spec.order!r}, but got {tuple(tensor.shape)}"
        )
    return recast(tensor, part.shape, part.dtype)


@functools.lru_cache(REMEMBERED_FUNCTIONS)
def _compile_repacker(
    encoding: Encoding, order: str, chip: str | None, backend: str | None
) -> Function:
    return compile(encoding.write_repacker(order), chip, backend)


class QuantizedTensor:
    """Codes and what decodes them. The arrays are wrapped, not copied.

    Codes below 8 bits share the bytes or 32-bit words of `data` along the last dimension, the
    first in the low bits; a row that ends inside one needs `shape`. Codes of 5 and 6 bits have
    their low four there, and the rest in the bytes of `high_bits`. `order` is that of the codes
    within a row. `global_scale` is the one that multiplies on decode. Scales, zero points and
    offsets whose type is a `Format` are `QuantizedTensor`s themselves.
    """

    def __init__(
        self,
        format: str | Format,
        data: Any,
        scales: Any,
        global_scale: Any = None,
        *,
        zero_points: Any = None,
        offsets: Any = None,
        high_bits: Any = None,
        scale_layout: str = "row",
        order: str = "plain",
        shape: Sequence[int] | None = None,
    ):
        format, data = get_format(format), as_tensor("data", data)
        is_wide = format.codes_per_item > 1 and name_type(data.dtype) in ("int32", "uint32")
        if shape is None:
            count = format.codes_per_item * (4 if is_wide else 1)
            shape = (*data.shape[:-1], *(n * count for n in data.shape[-1:]))
        self.spec = spec = TensorSpec(format, cast(Shape, shape), scale_layout, order, is_wide)
        self.data = _check_plane("data", data, spec)
        expect_presence("high_bits", high_bits, "high_bits" in format.planes)
        expect_presence("zero_points", zero_points, format.has_zero_points)
        expect_presence("offsets", offsets, format.offset is not None)
        expect_presence("global_scale", global_scale, format.has_global_scale)

        self.scales = check_per_block("scales", scales, spec)
        self.high_bits = self.zero_points = self.offsets = self.global_scale = None
        if high_bits is not None:
            self.high_bits = _check_plane("high_bits", high_bits, spec)
        if zero_points is not None:
            self.zero_points = check_per_block("zero_points", zero_points, spec)
        if offsets is not None:
            self.offsets = check_per_block("offsets", offsets, spec)
        if global_scale is not None:
            self.global_scale = place_beside(check_global("global_scale", global_scale), data)

    @property
    def format(self) -> Format:
        return self.spec.format

    @property
    def shape(self) -> Shape:
        return self.spec.shape

    @property
    def scale_layout(self) -> str:
        return self.spec.scale_layout

    @property
    def order(self) -> str:
        return self.spec.order

    @property
    def parts(self) -> dict[str, Any]:
        """Every array, by the names and in the order of `spec.parts`."""
        parts: dict[str, Any] = {}
        for name in ("data", "high_bits", "scales", "zero_points", "offsets", "global_scale"):
            value = getattr(self, name)
            if isinstance(value, QuantizedTensor):
                parts |= {f"{name}_{inner}": array for inner, array in value.parts.items()}
            elif value is not None:
                parts[name] = value
        return parts

    @functools.cached_property
    def eager(self) -> tuple[EagerCalls, Callable[["QuantizedTensor"], Any]] | None:
        """Internal: remembered launches and a getter of the parts, if all are PyTorch's."""
        if not all(isinstance(part, pytorch.tensor_class()) for part in self.parts.values()):
            return None
        names = [re.sub("(scales|zero_points|offsets)_", r"\1.", name) for name in self.parts]
        return EagerCalls(), operator.attrgetter(*names)

    @classmethod
    def from_parts(cls, spec: TensorSpec, parts: Mapping[str, Any]) -> "QuantizedTensor":
        """Undoes `.spec` and `.parts`."""
        if not isinstance(spec, TensorSpec):
            raise Error(f"expected a TensorSpec, but got {spec!r:.200}")
        if set(parts) != set(spec.parts):
            raise Error(f"expected the parts {list(spec.parts)}, but got {list(parts)}")
        fields = dict(parts)
        for name, type in spec.format.per_block.items():
            if isinstance(type, Format):
                inner = spec.inner(type)
                own = {part: fields.pop(f"{name}_{part}") for part in inner.parts}
                fields[name] = cls.from_parts(inner, own)
        return cls(
            spec.format,
            **fields,
            scale_layout=spec.scale_layout,
            order=spec.order,
            shape=spec.shape,
        )

    def repack(
        self, order: str = "pairs_v1", backend: str | None = None, chip: str | None = None
    ) -> "QuantizedTensor":
        """The same codes in another order. The default is the one that `linear` reads fastest,
        and `repack("plain")` undoes it. Scales, zero points and offsets are shared."""
        spec = dataclasses.replace(self.spec, order=order)
        if order == self.order:
            return self
        # Tensors that differ only in their scales and their rows share the function.
        codes = Format(self.format.code, (1, None))
        encoding = Encoding(
            codes, (None, self.shape[-1]), codes.block, "row", self.order, spec.is_wide
        )
        parts, rows = self.parts, math.prod(self.shape[:-1])
        planes = [recast(parts[name], (rows, parts[name].shape[-1])) for name in codes.planes]
        results = _compile_repacker(encoding, order, chip, backend)(*planes)
        for name, plane in zip(
            codes.planes, results if len(planes) > 1 else [results], strict=True
        ):
            parts[name] = recast(plane, spec.parts[name].shape)
        return self.from_parts(spec, parts)

    def __repr__(self) -> str:
        return (
            f"QuantizedTensor({self.format}, shape={self.shape}, "
            f"scale_layout={self.scale_layout!r}, order={self.order!r})"
        )


def list_arguments(spec: TensorSpec, parts: Mapping[str, Any]) -> list[Any]:
    """Some of a tensor's arrays, in the shapes in which its functions take them."""
    shapes = spec.encoding.argument_shapes()
    return [recast(array, cast(Shape, shapes[name])) for name, array in parts.items()]
