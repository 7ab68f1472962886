"""The tensor subclasses of torchao and ExecuTorch, known by their names and attributes."""

import enum
from collections.abc import Callable, Mapping
from typing import Any

import torch

from qgemm.errors import Error
from qgemm.formats.format import Format, expect_one_of
from qgemm.formats.tensor import QuantizedTensor
from qgemm.ir.types import count_blocks
from qgemm.runtime import pytorch
from qgemm.runtime.arrays import name_type
from qgemm.torch._parts import Tensor
from qgemm.torch.checkpoints._bits import from_codes, name_code, split_rows
from qgemm.torch.modules import Activations, Weight

Fields = Mapping[str, Any]

_TORCHAO_FIELDS = """
    qdata scale zero_point per_tensor_scale block_size elem_dtype target_dtype dtype orig_dtype
    is_swizzled_scales reduce_range mm_config kernel_preference use_triton_kernel
    act_quant_kwargs act_quant_scale act_quant_zero_point act_per_tensor_scale act_pre_scale
    activation_quantization
"""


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
    # This is how torchao itself tells that the blocks run down the columns.
    if data.stride(-2) < data.stride(-1):
        raise Error("expected blocks along the rows, but got a transposed tensor; pass its .t()")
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


def _open(value: Any) -> tuple[str, Any]:
    """The class and the contents of an object, in memory or in a file's metadata."""
    if isinstance(value, dict):
        return value["_type"], value["_data"]
    return type(value).__name__, value.name if isinstance(value, enum.Enum) else vars(value)


def _read_activations(name: str, fields: Fields) -> Activations | None:
    if fields.get("activation_quantization"):
        return Activations("int8_asym_row", recipe="torchao")
    if not fields.get("act_quant_kwargs"):
        return None
    options = _open(fields["act_quant_kwargs"])[1]
    if name == "NVFP4Tensor":
        is_dynamic, given = options["use_dynamic_per_tensor_scale"], "act_per_tensor_scale"
        scale = fields[given] if fields.get(given) is not None else torch.ones(())
        return Activations("nvfp4", None if is_dynamic else scale, recipe="torchao")
    if name == "MXTensor":
        rule = _open(options["scaling_mode"])[1].lower()
        code = _name_dtype(options["elem_dtype"]).removesuffix("_x2")
        format = Format(code, (1, options["block_size"]), "float8_e8m0fnu")
        return Activations(format, recipe=f"torchao_{rule}".removesuffix("_floor"))
    kind, granularity = _open(options["granularity"])
    blocks = {"PerTensor": (None, None), "PerRow": (1, None)}
    block = blocks.get(kind) or granularity.get("block_size") or (1, granularity["group_size"])
    is_shifted = name == "Int8Tensor" and _open(options["mapping_type"])[1] == "ASYMMETRIC"
    code = "int8" if name == "Int8Tensor" else _name_dtype(options["float8_dtype"])
    scale, zero = fields.get("act_quant_scale"), fields.get("act_quant_zero_point")
    if scale is not None and scale.numel() != 1:
        raise Error(f"expected one static scale of activations, but got {scale.numel()}")
    format = Format(code, block if scale is None else (None, None), has_zero_points=is_shifted)
    # No recipe has these limits on scales or codes, so such inputs stay as they are.
    if any(options.get(key) for key in ("hp_value_lb", "hp_value_ub", "reduce_range")):
        return None
    return Activations(format, scale, zero if is_shifted else None, "torchao")


def read_subclass(name: Any, fields: Fields) -> Weight:
    expect_one_of("the tensor's class", name, tuple(_READERS))
    for key, value in fields.items():
        is_torchao = not name.startswith("Cuda") and not key.startswith("_")
        if is_torchao and value is not None and key not in _TORCHAO_FIELDS.split():
            raise Error(f"expected known attributes of a {name}, but got {key!r}")
    try:
        return Weight(
            _READERS[name](fields),
            input_scales=fields.get("act_pre_scale"),
            activations=_read_activations(name, fields),
        )
    except KeyError as error:
        raise Error(f"expected its {error}, which every {name} has, but found none") from None
    except RuntimeError as error:
        raise Error(f"expected arrays that fit each other in a {name}, but: {error}") from None


def from_subclass(tensor: Any) -> Weight:
    """The weight that a quantized tensor of torchao or ExecuTorch holds."""
    return read_subclass(type(tensor).__name__, getattr(tensor, "__dict__", {}))
