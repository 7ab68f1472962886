"""Reads and writes DLPack capsules."""

import ctypes
import math
from ctypes import POINTER, c_int32, c_int64, c_uint8, c_uint16, c_uint64, c_void_p
from types import SimpleNamespace
from typing import Any

import numpy as np

from qgemm.errors import Error
from qgemm.ir.types import Array
from qgemm.runtime.dtypes import DLPACK_TYPES, to_dtype

CPU, CUDA, PINNED = 1, 2, 3
_ELEMENTS = {code_and_bits: element for element, code_and_bits in DLPACK_TYPES.items()}
_READ_ONLY = 1


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device", c_int32),
        ("rank", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


class _VersionedTensor(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", c_void_p),
        ("deleter", c_void_p),
        ("flags", c_uint64),
        ("tensor", _Tensor),
    )


_get_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_get_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _open(capsule: object) -> tuple[_Tensor, bool]:
    """The capsule's tensor, and whether it is read-only."""
    name = _get_name(capsule)
    if name == b"dltensor":
        return _Tensor.from_address(_get_pointer(capsule, name)), False
    versioned = _VersionedTensor.from_address(_get_pointer(capsule, name))
    if versioned.version[0] != 1:
        raise Error(f"expected DLPack 1, but got version {versioned.version[0]}")
    return versioned.tensor, bool(versioned.flags & _READ_ONLY)


def view(
    owner: object,
    address: int,
    dtype: np.dtype[Any],
    shape: tuple[int, ...],
    strides: tuple[int, ...] | None = None,
    read_only: bool = False,
) -> Array:
    """An array at `address` that keeps `owner` alive. It does not touch the memory."""
    if math.prod(shape) == 0:
        return np.empty(shape, dtype)
    interface = {
        "version": 3,
        "data": (address, read_only),
        "typestr": f"=u{dtype.itemsize}",
        "shape": shape,
        "strides": strides and tuple(stride * dtype.itemsize for stride in strides),
    }
    return np.asarray(SimpleNamespace(owner=owner, __array_interface__=interface)).view(dtype)


def borrow(source: Any, **options: object) -> Array:
    """An array over a DLPack tensor's memory. Only its address is of use if that is on a GPU."""
    try:
        try:
            capsule = source.__dlpack__(max_version=(1, 1), **options)
        except TypeError:
            capsule = source.__dlpack__(**options)
    except BufferError as error:
        raise Error(f"cannot borrow a {type(source).__name__}: {error}") from None
    # The capsule is never marked as used, so it frees the tensor when it goes.
    tensor, read_only = _open(capsule)
    element = _ELEMENTS.get((tensor.code, tensor.bits))
    if element is None or tensor.lanes != 1:
        raise Error(
            "expected a DLPack tensor of integers or floats of whole bytes, but got type code "
            f"{tensor.code} with {tensor.lanes} x {tensor.bits} bits"
        )
    shape = tuple(tensor.shape[: tensor.rank]) if tensor.rank else ()
    strides = tuple(tensor.strides[: tensor.rank]) if tensor.strides else None
    address = (tensor.data or 0) + tensor.byte_offset
    return view(capsule, address, to_dtype(element), shape, strides or None, read_only)


def lend(array: Array, element: str, device: int) -> object:
    """A capsule of a `view` of GPU memory. NumPy makes it, and so keeps the owner alive."""
    capsule = array.view(f"u{array.itemsize}").__dlpack__()
    tensor, _ = _open(capsule)
    tensor.device_type, tensor.device = CUDA, device
    tensor.code, tensor.bits = DLPACK_TYPES[element]
    if array.size == 0:
        tensor.data = None
    return capsule
