"""Runs a function on the GPU with poisoned results and workspace, and guards around all buffers."""

import math

import numpy as np

from qgemm.runtime.device_array import DeviceArray
from qgemm.runtime.dtypes import to_dtype, to_element
from qgemm.runtime.library import TensorType, library
from qgemm.runtime.program import Launcher

DEVICE = 0
# NaN in every float type that has one, so a stray read shows too.
POISON = 0xFF
# Wider than a tile's row, and it leaves buffers with no more alignment than plans ask for.
GUARD_BYTES = (1 << 14) + 16


def describe_arguments(arguments):
    return [TensorType(to_element(each.dtype.name), each.shape) for each in arguments]


def make_poison(element, shape):
    dtype = to_dtype(element)
    return np.full(math.prod(shape) * dtype.itemsize, POISON, np.uint8).view(dtype).reshape(shape)


class Buffer:
    def __init__(self, name, array, guard):
        self.name, self.array, self.guard = name, array, guard
        contents = np.frombuffer(array.tobytes(), np.uint8)
        self.image = np.pad(contents, guard, constant_values=POISON)
        self.memory = DeviceArray.from_numpy(self.image, DEVICE)
        self.address = self.memory.address + guard

    def reset(self):
        library().qgemmDeviceUpload(
            DEVICE, self.memory.address, self.image.ctypes.data, self.image.nbytes
        )

    def download(self, may_change=True):
        image, end = self.memory.numpy(), self.guard + self.array.nbytes
        is_wrong = image != self.image
        if may_change:
            is_wrong[self.guard : end] = False
        assert not is_wrong.any(), (
            f"{self.name} of {self.array.nbytes} bytes: "
            f"byte {is_wrong.argmax() - self.guard} was overwritten"
        )
        return image[self.guard : end].view(self.array.dtype).reshape(self.array.shape)


class Call:
    """`copies` sets of results, which share the arguments and the workspace."""

    def __init__(self, function, arguments, guard=GUARD_BYTES, copies=1):
        self.launcher = Launcher(function.entry, describe_arguments(arguments), DEVICE)
        self.arguments = [Buffer(f"argument {i}", a, guard) for i, a in enumerate(arguments)]
        self.results = [
            [
                Buffer(f"result {i}", make_poison(*type), guard)
                for i, type in enumerate(self.launcher.results)
            ]
            for _ in range(copies)
        ]
        # A workspace must be aligned to 256 bytes.
        workspace = make_poison("i8", (self.launcher.workspace_bytes,))
        self.workspace = Buffer("the workspace", workspace, guard // 256 * 256)
        library().qgemmDeviceSynchronize(DEVICE, 0)

    def launch(self, copy=0, stream=0):
        addresses = [buffer.address for buffer in self.arguments + self.results[copy]]
        self.launcher(addresses, self.workspace.address, stream)

    def finish(self, stream=0):
        """Each set of results."""
        library().qgemmDeviceSynchronize(DEVICE, stream)
        self.launcher.check_indices()
        for buffer in self.arguments:
            buffer.download(may_change=False)
        self.workspace.download()
        return [[buffer.download() for buffer in results] for results in self.results]

    def poison_again(self):
        for buffer in [self.workspace, *(each for results in self.results for each in results)]:
            buffer.reset()
        library().qgemmDeviceSynchronize(DEVICE, 0)
