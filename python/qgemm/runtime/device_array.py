"""Results on the GPU, for callers whose arrays are not PyTorch's."""

import contextlib
import ctypes
import math
import weakref
from typing import Any

import numpy as np

from qgemm.errors import Error
from qgemm.ir.types import Array
from qgemm.runtime import dlpack
from qgemm.runtime.dtypes import to_element
from qgemm.runtime.library import library


def _free(device: int, address: int) -> None:
    # Freeing fails only after a fault of the GPU, which another call reports.
    with contextlib.suppress(Error):
        library().qgemmDeviceFree(device, address)


class DeviceArray:
    """Dense GPU memory. Any library's `from_dlpack` takes it over without a copy."""

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype[Any], device: int):
        self.shape, self.dtype, self.device = shape, dtype, device
        self.nbytes = math.prod(shape) * dtype.itemsize
        address = ctypes.c_void_p()
        library().qgemmDeviceAllocate(device, self.nbytes, address)
        self.address = address.value or 0
        weakref.finalize(self, _free, device, self.address)

    @classmethod
    def from_numpy(cls, array: Array, device: int = 0) -> "DeviceArray":
        dense = np.asarray(array, array.dtype.newbyteorder("="), order="C")
        copy = cls(dense.shape, dense.dtype, device)
        library().qgemmDeviceUpload(device, copy.address, dense.ctypes.data, copy.nbytes)
        return copy

    def numpy(self) -> Array:
        copy = np.empty(self.shape, self.dtype)
        library().qgemmDeviceDownload(self.device, copy.ctypes.data, self.address, self.nbytes)
        return copy

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.CUDA, self.device

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        # Every call on the array has finished, so no stream needs to wait.
        if copy or dl_device not in (None, self.__dlpack_device__()):
            raise BufferError("a DeviceArray only lends its memory; numpy() copies it")
        array = dlpack.view(self, self.address, self.dtype, self.shape)
        return dlpack.lend(array, to_element(self.dtype.name), self.device)

    def __repr__(self) -> str:
        return f"DeviceArray(shape={self.shape}, dtype={self.dtype}, device={self.device})"
