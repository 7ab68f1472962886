"""Treats the arrays of NumPy, PyTorch and other libraries alike."""

import copy
from typing import Any

import numpy as np

from qgemm.errors import Error
from qgemm.formats.format import REAL_TYPES, expect_one_of
from qgemm.ir.types import TYPES, Shape
from qgemm.runtime import dlpack, pytorch
from qgemm.runtime.device_array import DeviceArray
from qgemm.runtime.dtypes import to_element


def is_on_gpu(value: Any) -> bool:
    if isinstance(value, pytorch.tensor_class()):
        return bool(value.is_cuda)
    return hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] == dlpack.CUDA


def as_tensor(name: str, value: Any) -> Any:
    """PyTorch's tensors and those on a GPU stay as they are. Others become NumPy arrays."""
    if isinstance(value, pytorch.tensor_class()) or is_on_gpu(value):
        return value
    if isinstance(value, np.ndarray | np.generic):
        return np.asarray(value, value.dtype.newbyteorder("="))
    if hasattr(value, "__dlpack__"):
        return dlpack.borrow(value)
    found = "None" if value is None else type(value).__name__
    raise Error(f"expected {name} to be a NumPy array or a DLPack tensor, but got {found}")


def as_tensor_of(name: str, value: Any, types: tuple[str, ...] = REAL_TYPES) -> Any:
    """`as_tensor` for a value that must have one of these element types."""
    tensor = as_tensor(name, value)
    expect_one_of(f"the type of {name}", name_type(tensor.dtype), types)
    return tensor


def name_type(dtype: Any) -> str:
    """NumPy's name for a type of NumPy or PyTorch."""
    if isinstance(dtype, type):
        return dtype.__name__
    return str(getattr(dtype, "name", dtype)).removeprefix("torch.")


def find_real_type(value: Any) -> str | None:
    """The name of a float type that is given by name, or as NumPy or PyTorch has it."""
    name = name_type(value)
    return name if name in REAL_TYPES else None


def recast(tensor: Any, shape: Shape, type_name: str | None = None) -> Any:
    """The same elements in another shape, and their bits as another type of the same width."""
    if isinstance(tensor, DeviceArray):
        alias: Any = copy.copy(tensor)
        alias.shape, alias.dtype, alias.base = shape, np.dtype(type_name or tensor.dtype), tensor
        return alias
    if type_name and name_type(tensor.dtype) != type_name:
        is_torch = isinstance(tensor, pytorch.tensor_class())
        tensor = tensor.view(pytorch.dtype_of(to_element(type_name)) if is_torch else type_name)
    return tensor if tuple(tensor.shape) == shape else tensor.reshape(shape)


def copy_of(array: Any) -> Any:
    """A dense copy. Only the GPU arrays of libraries other than PyTorch stay as they are."""
    if isinstance(array, np.ndarray):
        return array.copy()
    return pytorch.copy(array) if isinstance(array, pytorch.tensor_class()) else array


def expect_type(name: str, tensor: Any, type_name: str) -> None:
    """Integers of the right width may hold the bits of any type but f32."""
    bits, found = TYPES[type_name].bits, name_type(tensor.dtype)
    if found != type_name and not (
        type_name != "float32" and found in (f"uint{bits}", f"int{bits}")
    ):
        raise Error(f"expected {name} of {type_name}, but got {found}")
