"""The element types of arguments in MLIR, NumPy and DLPack. PyTorch names them as NumPy does."""

from typing import Any

import ml_dtypes
import numpy as np

from qgemm.errors import Error
from qgemm.ir.types import Array

# MLIR's name, NumPy's type and DLPack's type code.
_TYPES: list[tuple[str, Any, int]] = [
    ("i1", np.bool_, 6),
    *((f"i{bits}", f"int{bits}", 0) for bits in (8, 16, 32, 64)),
    *((f"ui{bits}", f"uint{bits}", 1) for bits in (8, 16, 32, 64)),
    *((f"f{bits}", f"float{bits}", 2) for bits in (16, 32, 64)),
    ("bf16", ml_dtypes.bfloat16, 4),
    ("f8E3M4", ml_dtypes.float8_e3m4, 7),
    ("f8E4M3", ml_dtypes.float8_e4m3, 8),
    ("f8E4M3B11FNUZ", ml_dtypes.float8_e4m3b11fnuz, 9),
    ("f8E4M3FN", ml_dtypes.float8_e4m3fn, 10),
    ("f8E4M3FNUZ", ml_dtypes.float8_e4m3fnuz, 11),
    ("f8E5M2", ml_dtypes.float8_e5m2, 12),
    ("f8E5M2FNUZ", ml_dtypes.float8_e5m2fnuz, 13),
    ("f8E8M0FNU", ml_dtypes.float8_e8m0fnu, 14),
]
_DTYPES: dict[str, np.dtype[Any]] = {element: np.dtype(dtype) for element, dtype, _ in _TYPES}
_ELEMENTS = {dtype.name: element for element, dtype in _DTYPES.items()}
# PyTorch's pairs of FP4 codes are the packed bytes that a function takes.
_ELEMENTS["float4_e2m1fn_x2"] = "ui8"

DLPACK_TYPES = {element: (code, 8 * _DTYPES[element].itemsize) for element, _, code in _TYPES}


def to_dtype(element: str) -> np.dtype[Any]:
    return _DTYPES["i64" if element == "index" else element.removeprefix("s")]


def to_element(dtype_name: str) -> str:
    """A type that MLIR lacks keeps its name, for the library to report."""
    return _ELEMENTS.get(dtype_name, dtype_name)


def to_scalar(value: float, element: str, name: str) -> Array:
    """A Python number as an array of rank 0. An integer type must hold it exactly."""
    dtype = to_dtype(element)
    if element.startswith(("f", "bf")):
        return np.array(float(value)).astype(dtype)
    bits = 1 if element == "i1" else 8 * dtype.itemsize
    least = 0 if element.startswith("u") or bits == 1 else -(1 << bits - 1)
    most = (1 << bits - element.startswith("s")) - 1
    if not isinstance(value, int) or not least <= value <= most:
        raise Error(f"expected {name} to be an integer from {least} to {most}, but got {value}")
    return np.array(value % (1 << bits), f"uint{8 * dtype.itemsize}").view(dtype)
