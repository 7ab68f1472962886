"""Quantized tensors, and the checks of their arrays."""

import dataclasses
import functools
import math
import numbers
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, cast

import numpy as np

from qgemm.errors import Error
from qgemm.formats.encoding import Encoding
from qgemm.formats.format import REAL_TYPES, Format, expect_one_of, get_format
from qgemm.formats.spec import TensorSpec
from qgemm.ir import Builder
from qgemm.ir.types import ROWS, Shape
from qgemm.runtime import pytorch
from qgemm.runtime.arrays import as_tensor, copy_of, expect_type, is_on_gpu, name_type, recast
from qgemm.runtime.eager import Call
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
    if is_on_gpu(tensor) or getattr(tensor, "is_meta", False):
        expect_type(name, tensor, "float32")
        return recast(tensor, ())
    expect_one_of(f"the type of {name}", name_type(tensor.dtype), (*REAL_TYPES, "float64"))
    if isinstance(tensor, pytorch.tensor_class()):
        tensor = tensor.detach().resolve_neg().float().numpy()
    return np.asarray(tensor, np.float32).reshape(())


def check_encoding_global(name: str, value: Any) -> Any:
    """`check_global` for one that numbers are divided by. That of a GPU is not waited for."""
    scale = check_global(name, value)
    if isinstance(scale, np.ndarray) and not 0 < scale < math.inf:
        raise Error(f"expected a positive, finite {name}, but got {scale}")
    return scale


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
    builder = Builder()
    parts = encoding.add_arguments(builder, "codes", list(encoding.planes))
    results = encoding.reorder(builder, parts, order)
    return compile(builder.finish("repack", list(results.values())), chip, backend)


def _field(name: str) -> Any:
    """An array of a `QuantizedTensor`, or None. A new one is checked as the first was."""

    def assign(self: "QuantizedTensor", value: Any) -> None:
        self._fields = _check_fields(self.spec, {**self._fields, name: value})

    return property(lambda self: self._fields.get(name), assign)


def _check_fields(spec: TensorSpec, given: Mapping[str, Any]) -> dict[str, Any]:
    """Those that the format has, in the order of `spec.parts`."""
    format, fields = spec.format, {"data": _check_plane("data", given["data"], spec)}
    for name in ("high_bits", "zero_points", "offsets", "global_scale"):
        is_wanted = name in spec.parts or name in format.per_block
        expect_presence(name, given.get(name), is_wanted)
    if "high_bits" in spec.parts:
        fields["high_bits"] = _check_plane("high_bits", given["high_bits"], spec)
    for name in format.per_block:
        fields[name] = check_per_block(name, given[name], spec)
    if format.has_global_scale:
        scale = check_global("global_scale", given["global_scale"])
        fields["global_scale"] = place_beside(scale, fields["data"])
    return fields


class QuantizedTensor:
    """Codes and what decodes them. The arrays are wrapped, not copied.

    Codes below 8 bits share the bytes or 32-bit words of `data` along the last dimension, the
    first in the low bits; a row that ends inside one needs `shape`. Codes of 5 and 6 bits have
    their low four there, and the rest in the bytes of `high_bits`. `order` is that of the codes
    within a row. `global_scale` is the one that multiplies on decode. Scales, zero points and
    offsets whose type is a `Format` are `QuantizedTensor`s themselves.
    """

    data, high_bits, global_scale = map(_field, ("data", "high_bits", "global_scale"))
    scales, zero_points, offsets = map(_field, ("scales", "zero_points", "offsets"))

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
            codes, words = (4, 3) if order == "dense" else (count, 1)
            shape = (*data.shape[:-1], *(n // words * codes for n in data.shape[-1:]))
        self.spec = TensorSpec(format, cast(Shape, shape), scale_layout, order, is_wide)
        given = {"data": data, "high_bits": high_bits, "global_scale": global_scale}
        given |= {"scales": scales, "zero_points": zero_points, "offsets": offsets}
        self._fields = _check_fields(self.spec, given)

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
        if len(fields := self._fields) == len(self.spec.parts):
            return fields.copy()
        parts: dict[str, Any] = {}
        for name, value in fields.items():
            if isinstance(value, QuantizedTensor):
                parts |= {f"{name}_{inner}": array for inner, array in value.parts.items()}
            else:
                parts[name] = value
        return parts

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
        and `repack("plain")` undoes it. A new order shares no memory with the old one."""
        spec = dataclasses.replace(self.spec, order=order)
        if order == self.order:
            return self
        # Tensors that differ only in their scales and their rows share the function.
        codes = Format(self.format.code, (1, None))
        encoding = Encoding(
            codes, (ROWS, self.shape[-1]), codes.block, "row", self.order, spec.is_wide
        )
        parts, rows = self.parts, math.prod(self.shape[:-1])
        planes = [recast(parts[name], (rows, parts[name].shape[-1])) for name in encoding.planes]
        results = _compile_repacker(encoding, order, chip, backend)(*planes)
        parts = {name: copy_of(part) for name, part in parts.items() if name not in codes.planes}
        names = spec.encoding.planes
        for name, plane in zip(names, results if len(names) > 1 else [results], strict=True):
            parts[name] = recast(plane, spec.parts[name].shape)
        return self.from_parts(spec, parts)

    def __repr__(self) -> str:
        return (
            f"QuantizedTensor({self.format}, shape={self.shape}, "
            f"scale_layout={self.scale_layout!r}, order={self.order!r})"
        )


def list_arguments(spec: TensorSpec, parts: Mapping[str, Any]) -> list[Any]:
    """Some of a tensor's arrays, in the shapes in which its functions take them."""
    return [recast(array, spec.argument_shapes[name]) for name, array in parts.items()]


def list_arrays(operands: Iterable[Any]) -> tuple[tuple[str, ...], list[Any]]:
    """What a remembered call needs to know of operands that may be quantized, and their arrays."""
    specs: list[str] = []
    arrays: list[Any] = []
    for operand in operands:
        if isinstance(operand, QuantizedTensor):
            spec, fields = operand.spec, operand._fields
            specs.append(spec.json)
            arrays += (fields if len(fields) == len(spec.parts) else operand.parts).values()
        else:
            specs.append("")
            arrays.append(operand)
    return tuple(specs), arrays


@functools.lru_cache(4096)
def describe_result(format: Format, shape: Shape, scale_layout: str) -> TensorSpec:
    """A spec takes longer to work out than a launch takes."""
    return TensorSpec(format, shape, scale_layout)


def call_encoder(
    function: Function, arguments: list[Any], spec: TensorSpec, given: Mapping[str, Any]
) -> Call:
    """The call of a function that returns those parts of `spec` that are not `given`."""
    parts = [part for name, part in spec.parts.items() if name not in given]
    return Call(function, arguments, [p.shape for p in parts], [p.dtype for p in parts])


def wrap_encoded(spec: TensorSpec, results: Any, given: Mapping[str, Any]) -> QuantizedTensor:
    """What such a call returns, with the `given` parts, which have been checked."""
    computed = iter(results if isinstance(results, tuple) else (results,))
    if given:
        parts = {name: given[name] if name in given else next(computed) for name in spec.parts}
    else:
        parts = dict(zip(spec.parts, computed, strict=False))
    if not is_on_gpu(parts["data"]):
        return QuantizedTensor.from_parts(spec, parts)
    # Checking them again would take longer than the launch.
    q = object.__new__(QuantizedTensor)
    q.spec, q._fields = spec, parts
    return q


def keep_global(name: str, value: Any, beside: Any) -> Any:
    """A global scale to encode with and to put in the result, where no change can reach it."""
    return place_beside(copy_of(check_encoding_global(name, value)), beside)
