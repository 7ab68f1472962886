"""Calls a function on host arrays, on PyTorch's GPU tensors, or on other GPU tensors."""

import functools
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from qgemm.errors import Error
from qgemm.ir.types import Array, Shape
from qgemm.runtime import dlpack, pytorch
from qgemm.runtime.device_array import DeviceArray
from qgemm.runtime.dtypes import DLPACK_TYPES, to_dtype, to_element, to_scalar
from qgemm.runtime.library import TensorType, library
from qgemm.runtime.program import Entry, Kernels, Launcher, View

_REMEMBERED_SHAPES = 1024
_LEGACY_STREAM = 1


def _type_of(array: Array) -> TensorType:
    return TensorType(to_element(array.dtype.name), array.shape)


def make_torch_launcher(
    entry: Entry, device: int, *tensors: tuple[Any, Any], sources: Sequence[int] = ()
) -> Launcher:
    types = [TensorType(pytorch.element_of(dtype), tuple(shape)) for dtype, shape in tensors]
    return Launcher(entry, types, device, sources)


def _make_viewer(entry: Entry, views: tuple[View, ...]) -> "Caller | None":
    program = entry.program.with_views(views) if isinstance(entry.program, Kernels) else None
    return Caller(Entry(program, entry.backend, entry.name)) if program else None


class Caller:
    """In each method, `values` are the arguments and then the results that the caller brings."""

    def __init__(self, entry: Entry):
        self.entry = entry
        self.num_arguments = len(entry.arguments)
        self._alignments = [argument["alignment"] for argument in entry.arguments]
        remember = functools.lru_cache(_REMEMBERED_SHAPES)
        self._launcher = remember(functools.partial(Launcher, entry))
        self._torch_launcher = remember(functools.partial(make_torch_launcher, entry))
        self._viewer = remember(functools.partial(_make_viewer, entry))

    def __call__(self, values: list[Any], stream: int | None) -> list[Any]:
        tensor = pytorch.tensor_class()
        for value in values:
            if isinstance(value, tensor) and value.is_cuda:
                return self._call_torch(values, value.device, stream)
        devices = [self._device_of(index, value) for index, value in enumerate(values)]
        if any(device is not None for device in devices):
            return self._call_dlpack(values, devices, stream or 0)
        if stream is not None:
            raise Error("expected GPU tensors with a stream, but got host arrays")
        return self._call_host(values)

    def _device_of(self, index: int, value: Any) -> int | None:
        """The GPU that holds a value, or None for the host."""
        if isinstance(value, pytorch.tensor_class()):
            if value.is_cpu or value.is_cuda:
                return value.get_device() if value.is_cuda else None
            found = str(value.device)
        elif isinstance(value, np.ndarray) or not hasattr(value, "__dlpack_device__"):
            return None
        else:
            kind, device = value.__dlpack_device__()
            if kind in (dlpack.CPU, dlpack.PINNED, dlpack.CUDA):
                return int(device) if kind == dlpack.CUDA else None
            found = f"DLPack device type {int(kind)}"
        raise Error(
            f"expected {self.entry.describe(index)} on the CPU or an NVIDIA GPU, but got {found}"
        )

    def _host_array(self, index: int, value: Any) -> Array:
        """The value's own memory as an array, or a number in the argument's type."""
        name = self.entry.describe(index)
        is_argument = index < self.num_arguments
        if isinstance(value, np.ndarray):
            return value
        if isinstance(value, int | float) and is_argument:
            return to_scalar(value, self.entry.arguments[index]["type"], name)
        if isinstance(value, np.generic) and is_argument:
            return np.asarray(value)
        if isinstance(value, pytorch.tensor_class()):
            return pytorch.borrow(value)
        if hasattr(value, "__dlpack__"):
            return dlpack.borrow(value)
        raise Error(
            f"expected {name} to be a NumPy array or a DLPack tensor, "
            f"but got {type(value).__name__}"
        )

    def _dense_host_array(self, index: int, value: Any) -> Array:
        array = self._host_array(index, value)
        dtype = array.dtype if array.dtype.isnative else array.dtype.newbyteorder()
        return np.asarray(array, dtype, order="C")

    def _scalar_for(self, index: int, value: Any, device: int) -> Array:
        """The only thing that a call on GPU `device` takes from elsewhere: a host scalar."""
        other = self._device_of(index, value)
        if other is None and index < self.num_arguments:
            array = self._dense_host_array(index, value)
            if array.ndim == 0 and _type_of(array).element in DLPACK_TYPES:
                return array
        raise Error(
            f"expected {self.entry.describe(index)} to be a tensor of the same library on GPU "
            f"{device}, but got {type(value).__name__} on "
            + ("the host" if other is None else f"GPU {other}")
        )

    def _call_host(self, values: list[Any]) -> list[Any]:
        count = self.num_arguments
        arrays = [self._dense_host_array(index, value) for index, value in enumerate(values)]
        targets = [self._host_array(i, values[i]) for i in range(count, len(values))]
        for index, target in enumerate(targets, count):
            self._check_writable(index, target)
        if not targets:
            results = self.entry.infer_results([_type_of(array) for array in arrays])
            arrays += [np.empty(shape, to_dtype(element)) for element, shape in results]
        self.entry.run([_type_of(a) for a in arrays], [array.ctypes.data for array in arrays])

        if targets:
            for target, result in zip(targets, arrays[count:], strict=True):
                if target.ctypes.data != result.ctypes.data:
                    target[...] = result
            return values[count:]
        if any(isinstance(value, pytorch.tensor_class()) for value in values):
            return [pytorch.from_numpy(array) for array in arrays[count:]]
        return arrays[count:]

    def _find_viewer(self, values: list[Any]) -> tuple["Caller | None", dict[int, Shape]]:
        """A caller that reads the strided arguments in place, and the shapes that it takes."""
        views, shapes = [], {}
        for index, (value, argument) in enumerate(zip(values, self.entry.arguments, strict=False)):
            found = isinstance(value, pytorch.tensor_class()) and pytorch.find_view(value)
            # A view of rows hides their length from the checks of the call.
            if found and (len(found[1]) == 2 or argument["shape"][1:] == [value.shape[1]]):
                views.append((self.entry.name.encode(), index, found[0]))
                shapes[index] = found[1]
        return self._viewer(tuple(views)) if views else None, shapes

    def _call_torch(
        self,
        values: list[Any],
        device: Any,
        stream: int | None,
        views: Mapping[int, Shape] | None = None,
    ) -> list[Any]:
        if stream is not None:
            raise Error("expected no stream with PyTorch's tensors; use torch.cuda.stream(...)")
        torch, count, ordinal = sys.modules["torch"], self.num_arguments, device.index
        addresses, types = [], []
        for index, value in enumerate(values):
            if not isinstance(value, torch.Tensor) or value.get_device() != ordinal:
                scalar = self._scalar_for(index, value, ordinal)
                values[index] = value = pytorch.upload_scalar(scalar, device)
            address, is_plain = value.data_ptr(), value.is_contiguous() and not value.is_neg()
            if index >= count:
                self._check_dense(index, is_plain)
            elif views and index in views:
                addresses.append(address)
                types.append((value.dtype, views[index]))
                continue
            elif not is_plain or address % self._alignments[index]:
                viewer, shapes = self._find_viewer(values) if views is None else (None, {})
                if viewer:
                    return viewer._call_torch(values, device, stream, shapes)
                values[index] = value = value.clone(memory_format=torch.contiguous_format)
                address = value.data_ptr()
            addresses.append(address)
            types.append((value.dtype, value.shape))

        launcher = self._torch_launcher(ordinal, *types)
        if len(values) == count:
            for element, shape in launcher.results:
                values.append(torch.empty(shape, dtype=pytorch.dtype_of(element), device=device))
                addresses.append(values[-1].data_ptr())
        workspace = None
        if launcher.workspace_bytes:
            workspace = torch.empty(launcher.workspace_bytes, dtype=torch.uint8, device=device)
        launcher(
            addresses,
            0 if workspace is None else workspace.data_ptr(),
            pytorch.stream_getter()(ordinal),
        )
        return values[count:]

    def _check_dense(self, index: int, is_dense: bool) -> None:
        if not is_dense:
            raise Error(
                f"expected {self.entry.describe(index)} to be dense and row-major on the GPU, "
                "but got a strided tensor or another lazy view"
            )

    def _call_dlpack(
        self, values: list[Any], devices: Sequence[int | None], stream: int
    ) -> list[Any]:
        count = self.num_arguments
        device = next(device for device in devices if device is not None)
        arrays = []
        for index, value in enumerate(values):
            if devices[index] != device:
                scalar = self._scalar_for(index, value, device)
                values[index] = value = DeviceArray.from_numpy(scalar, device)
            array = dlpack.borrow(value, stream=stream or _LEGACY_STREAM)
            self._check_dense(index, array.flags.c_contiguous)
            if index >= count:
                self._check_writable(index, array)
            arrays.append(array)

        launcher = self._launcher(tuple(map(_type_of, arrays)), device)
        addresses = [array.ctypes.data for array in arrays]
        if len(values) == count:
            values += [DeviceArray(shape, to_dtype(e), device) for e, shape in launcher.results]
            addresses += [result.address for result in values[count:]]
        workspace = DeviceArray((launcher.workspace_bytes,), np.dtype(np.uint8), device)
        launcher(addresses, workspace.address, stream)
        # A DeviceArray has no stream that would order its next use, or its freeing.
        if workspace.nbytes or any(isinstance(value, DeviceArray) for value in values):
            library().qgemmDeviceSynchronize(device, stream)
            launcher.check_indices()
        return values[count:]

    def _check_writable(self, index: int, array: Array) -> None:
        if not array.flags.writeable:
            name = self.entry.describe(index)
            raise Error(f"expected {name} to be writable, but got a read-only array")
