"""The C API of libqgemm.so, as ctypes sees it."""

import ctypes
import enum
import functools
import os
from collections.abc import Sequence
from ctypes import POINTER, c_char_p, c_int, c_int32, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any, NamedTuple

from qgemm.errors import Error

MAX_RANK = 8
CURRENT_DEVICE = -1
BACKENDS = {"gpu": 0, "sim": 1, "eval": 2}


class Text(enum.IntEnum):
    SIGNATURES = 0
    LOWERED = 1
    PLAN = 2
    PTX = 3
    SCHEDULES = 4


class TensorType(NamedTuple):
    """An element type, as MLIR spells it, and a shape."""

    element: str
    shape: tuple[int, ...]


class Tensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("type", c_char_p),
        ("rank", c_int64),
        ("shape", c_int64 * MAX_RANK),
    )


class _Operands(ctypes.Structure):
    _fields_ = (
        ("arguments", c_void_p),
        ("num_arguments", c_size_t),
        ("results", c_void_p),
        ("num_results", c_size_t),
    )


class DeviceInfo(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char * 256), ("capability", c_int32), ("sm_count", c_int32))


Progress = ctypes.CFUNCTYPE(c_int, c_void_p, c_char_p)


class TuneOptions(ctypes.Structure):
    _fields_ = (
        ("output", c_char_p),
        ("function", c_char_p),
        ("rows", POINTER(c_int64)),
        ("num_rows", c_size_t),
        ("size", c_int64),
        ("limit", c_size_t),
        ("force", c_int),
        ("progress", Progress),
        ("context", c_void_p),
    )


class Operands:
    """A QGemmOperands whose addresses change from call to call."""

    def __init__(self, arguments: Sequence[TensorType], results: Sequence[TensorType] = ()):
        types = [*arguments, *results]
        self.tensors = (Tensor * len(types))()
        for tensor, (element, shape) in zip(self.tensors, types, strict=True):
            # A rank above the most is passed on for the library to report.
            tensor.type, tensor.rank, tensor.shape = element.encode(), len(shape), shape[:MAX_RANK]
        self.views = list(self.tensors)
        first = ctypes.addressof(self.tensors)
        first_result = first + len(arguments) * ctypes.sizeof(Tensor)
        self._operands = _Operands(first, len(arguments), first_result, len(results))
        self.address = ctypes.addressof(self._operands)

    def at(self, addresses: Sequence[int]) -> int:
        """Sets each tensor's address, and returns that of the QGemmOperands."""
        for tensor, address in zip(self.views, addresses, strict=True):
            tensor.data = address
        return self.address


_PTR = c_void_p
_OUT = POINTER(c_void_p)
_FALLIBLE: dict[str, list[Any]] = {
    "qgemmDeviceAllocate": [c_int, c_size_t, _OUT],
    "qgemmDeviceDownload": [c_int, _PTR, _PTR, c_size_t],
    "qgemmDeviceFree": [c_int, _PTR],
    "qgemmDeviceGetChip": [c_int, POINTER(c_char_p)],
    "qgemmDeviceGetInfo": [c_int, POINTER(DeviceInfo)],
    "qgemmDeviceSynchronize": [c_int, _PTR],
    "qgemmDeviceUpload": [c_int, _PTR, _PTR, c_size_t],
    "qgemmFunctionGetWorkspaceBytes": [_PTR, _PTR, c_size_t, c_int64, POINTER(c_int64)],
    "qgemmFunctionInferResults": [_PTR, _PTR, c_size_t, _PTR],
    "qgemmGetStoredShape": [c_size_t, _PTR, _PTR, c_char_p, c_int64, _PTR],
    "qgemmStreamGetLastNode": [c_int, _PTR, POINTER(ctypes.c_uint64), _OUT],
    "qgemmModuleCheckIndices": [_PTR, c_int],
    "qgemmModuleCreate": [_PTR, c_char_p, c_char_p, c_size_t, _OUT],
    "qgemmModuleLoad": [_PTR, c_int],
    "qgemmModuleRun": [_PTR, _PTR, _PTR, c_int],
    "qgemmPlanFindFunction": [_PTR, c_char_p, _OUT],
    "qgemmPlanParse": [c_char_p, c_size_t, _OUT],
    "qgemmProgramCreate": [c_char_p, c_size_t, c_char_p, c_char_p, _OUT],
    "qgemmProgramFindFunction": [_PTR, c_int, c_char_p, _OUT],
    "qgemmProgramGetCubin": [_PTR, c_int, _OUT, POINTER(c_size_t)],
    "qgemmProgramGetText": [_PTR, c_int, POINTER(c_char_p)],
    "qgemmProgramRunUntil": [_PTR, c_int, _PTR, _PTR, POINTER(c_int)],
    "qgemmProgramSetSmCount": [_PTR, c_int64],
    "qgemmProgramSetCard": [_PTR, c_char_p],
    "qgemmProgramSetTuning": [_PTR, c_char_p, c_char_p, c_size_t],
    "qgemmProgramSetView": [_PTR, c_char_p, c_size_t, c_int],
    "qgemmProgramTune": [_PTR, POINTER(TuneOptions), POINTER(c_char_p)],
}
_INFALLIBLE: dict[str, tuple[Any, list[Any]]] = {
    "qgemmErrorDestroy": (None, [_PTR]),
    "qgemmErrorGetMessage": (c_char_p, [_PTR]),
    "qgemmFindPtxas": (c_char_p, []),
    "qgemmFunctionGetName": (c_char_p, [_PTR]),
    "qgemmModuleDestroy": (None, [_PTR]),
    "qgemmModuleGetWarning": (c_char_p, [_PTR, c_size_t]),
    "qgemmPlanDestroy": (None, [_PTR]),
    "qgemmProgramDestroy": (None, [_PTR]),
    "qgemmProgramGetChip": (c_char_p, [_PTR]),
    "qgemmProgramGetRemark": (c_char_p, [_PTR, c_size_t]),
    "qgemmXlaAddCall": (None, [c_char_p, _PTR, _PTR, c_int, _PTR, _PTR]),
}


def library_path() -> Path:
    """The libqgemm.so that QGEMM_LIBRARY names, or that of the package, release or checkout."""
    package = Path(__file__).resolve().parents[1]
    root = package.parents[1]
    candidates = [prefix / "lib/libqgemm.so" for prefix in (package, root, root / "build")]
    if named := os.environ.get("QGEMM_LIBRARY"):
        candidates = [Path(named).resolve()]
    for candidate in candidates:
        if candidate.is_file():
            return candidate
    raise Error(f"expected the library at {' or '.join(map(str, candidates))}, but found none")


def raise_error(error: int | None, *_: object) -> None:
    if error:
        message = library().qgemmErrorGetMessage(error).decode(errors="replace")
        library().qgemmErrorDestroy(error)
        raise Error(message)


def identify_file(path: str | Path) -> str:
    """Changes when a program or library is replaced. Its first page holds its build ID."""
    with open(path, "rb") as file:
        status = os.fstat(file.fileno())
        return f"{status.st_size} {status.st_mtime_ns} {file.read(4096).hex()}"


class _Library(ctypes.CDLL):
    def __init__(self, path: Path):
        # Taken now, because the file may be rebuilt while this process runs.
        self.identity = identify_file(path)
        super().__init__(str(path))


@functools.cache
def library() -> _Library:
    """The loaded library, whose functions raise their errors."""
    try:
        loaded = _Library(library_path())
        for name, parameters in _FALLIBLE.items():
            function = getattr(loaded, name)
            function.restype, function.argtypes, function.errcheck = _PTR, parameters, raise_error
        for name, signature in _INFALLIBLE.items():
            function = getattr(loaded, name)
            function.restype, function.argtypes = signature
    except (OSError, AttributeError) as error:
        raise Error(f"cannot load the library: {error}") from None
    return loaded


def device_info(device: int) -> DeviceInfo:
    info = DeviceInfo()
    library().qgemmDeviceGetInfo(device, info)
    return info
