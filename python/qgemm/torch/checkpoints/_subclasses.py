"""The tensor subclasses of torchao and ExecuTorch, known by their names and attributes."""

from collections.abc import Callable, Mapping
from typing import Any

from qgemm.errors import Error
from qgemm.formats.format import Format, expect_one_of
from qgemm.formats.tensor import QuantizedTensor
from qgemm.ir.types import count_blocks
from qgemm.runtime import pytorch
from qgemm.runtime.arrays import name_type
from qgemm.torch._parts import Tensor
from qgemm.torch.checkpoints._bits import from_codes, name_code, split_rows
from qgemm.torch.modules import Weight

Fields = Mapping[str, Any]


def _name_dtype(dtype: Any) -> str:
    """A file's metadata has a type as an object."""
    return str(dtype["_data"]) if isinstance(dtype, dict) else name_type(dtype)


def _read_affine(fields: Fields) -> QuantizedTensor:
    """A byte for each code."""
    codes, scales, zeros = fields["qdata"], fields["scale"], fields.get("zero_point")
    block = tuple(
        None if n == whole else n
        for n, whole in zip(fields["block_size"], codes.shape, strict=True)
    )
    code = _name_dtype(fields.get("target_dtype") or codes.dtype)
    if code.startswith("int"):
        code = name_code(int(code[3:]), is_signed=True)
    zero = name_type(zeros.dtype) if zeros is not None and zeros.any() else None
    format = Format(code, block, name_type(scales.dtype), zero=zero)
    return from_codes(format, split_rows(codes), scales, zero_points=zeros if zero else None)


def _read_small_floats(fields: Fields, format: Format, **others: Any) -> QuantizedTensor:
    data, scales = fields["qdata"], fields["scale"]
    shape = (*data.shape[:-1], data.shape[-1] * format.codes_per_item)
    if fields.get("is_swizzled_scales"):
        # Undoes the layout "128x4", in which a weight could not be sharded.
        rows, columns = count_blocks(shape, format.block)
        tiles = pytorch.bits_of(scales).reshape(-(-rows // 128), -(-columns // 4), 32, 4, 4)
        scales = tiles.permute(0, 3, 2, 1, 4).flatten(3).flatten(0, 2)[:rows, :columns]
    return QuantizedTensor(format, data, scales.contiguous(), **others)


def _read_nvfp4(fields: Fields) -> QuantizedTensor:
    g = fields.get("per_tensor_scale")
    block = 1, fields["block_size"]
    format = Format("float4_e2m1fn", block, "float8_e4m3fn", has_global_scale=g is not None)
    return _read_small_floats(fields, format, global_scale=g)


def _read_mx(fields: Fields) -> QuantizedTensor:
    code = _name_dtype(fields["elem_dtype"]).removesuffix("_x2")
    return _read_small_floats(fields, Format(code, (1, fields["block_size"]), "float8_e8m0fnu"))


def _in_steps(codes: Tensor, steps: Tensor) -> QuantizedTensor:
    block = 1, codes.shape[-1] // steps.shape[-1]
    format = Format(name_type(codes.dtype), block, name_type(steps.dtype))
    return QuantizedTensor(format, codes, steps)


def _read_executorch(fields: Fields, bits: int) -> QuantizedTensor:
    scales = _in_steps(fields["scale"], fields["steps" if bits == 6 else "scale_step"])
    zeros = None if bits == 6 else _in_steps(fields["zero_point"], fields["zero_point_step"])
    block = 1, fields["block_size"][-1]
    return QuantizedTensor(
        Format(f"uint{bits}", block, scales.format, zero=32 if zeros is None else zeros.format),
        fields["qdata" if bits == 4 else "ql"],
        scales,
        zero_points=zeros,
        high_bits=None if bits == 4 else fields["qh"],
        order="plain" if bits == 4 else "executorch",
    )


_READERS: dict[str, Callable[[Fields], QuantizedTensor]] = {
    "Float8Tensor": _read_affine,
    "Int8Tensor": _read_affine,
    "IntxUnpackedToInt8Tensor": _read_affine,
    "MXTensor": _read_mx,
    "NVFP4Tensor": _read_nvfp4,
    "CudaCoalescedInt4Tensor": lambda fields: _read_executorch(fields, 4),
    "CudaDp4aPlanarInt5Tensor": lambda fields: _read_executorch(fields, 5),
    "CudaDp4aPlanarInt6Tensor": lambda fields: _read_executorch(fields, 6),
}


def read_subclass(name: Any, fields: Fields) -> Weight:
    expect_one_of("the tensor's class", name, tuple(_READERS))
    try:
        return Weight(_READERS[name](fields), input_scales=fields.get("act_pre_scale"))
    except KeyError as error:
        raise Error(f"expected its {error}, which every {name} has, but found none") from None
    except RuntimeError as error:
        raise Error(f"expected arrays that fit each other in a {name}, but: {error}") from None


def from_subclass(tensor: Any) -> Weight:
    """The weight that a quantized tensor of torchao or ExecuTorch holds."""
    return read_subclass(type(tensor).__name__, getattr(tensor, "__dict__", {}))
