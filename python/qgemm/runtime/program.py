"""A compiled program, and calls of its functions on raw addresses."""

import ctypes
import functools
import itertools
import json
import os
import threading
import warnings
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from qgemm.errors import Error
from qgemm.runtime import cache
from qgemm.runtime.library import (
    BACKENDS,
    CURRENT_DEVICE,
    Operands,
    Tensor,
    TensorType,
    Text,
    device_info,
    library,
    raise_error,
)
from qgemm.runtime.sources import (
    encode_name,
)

# A function's name, the number of an argument, and a QGemmView.
View = tuple[bytes, int, int]


def _run_interruptibly(run: Callable[[ctypes.c_int], None]) -> None:
    """Python handles signals only in its main thread, and not while that is in the library."""
    stop = ctypes.c_int()
    if threading.current_thread() is not threading.main_thread():
        return run(stop)
    with ThreadPoolExecutor(1) as worker:
        try:
            worker.submit(run, stop).result()
        finally:
            # The pool then waits for the run, which still writes to the caller's arrays.
            stop.value = 1


class Program:
    """Owns a QGemmProgram."""

    def __init__(
        self,
        source: bytes,
        file_name: str,
        chip: str | None,
        tuning: tuple[bytes, bytes] = (b"", b""),
        sm_count: int | None = None,
        card: bytes | None = None,
        views: Sequence[View] = (),
    ):
        self.handle = ctypes.c_void_p()
        library().qgemmProgramCreate(
            source, len(source), os.fsencode(file_name), encode_name(chip, "chip"), self.handle
        )
        # At exit, another thread may still be in a call.
        weakref.finalize(self, library().qgemmProgramDestroy, self.handle).atexit = False
        if sm_count is not None:
            library().qgemmProgramSetSmCount(self.handle, sm_count)
        if card is not None:
            library().qgemmProgramSetCard(self.handle, card)
        library().qgemmProgramSetTuning(self.handle, *tuning, len(tuning[1]))
        for view in views:
            library().qgemmProgramSetView(self.handle, *view)
        self.chip: str = library().qgemmProgramGetChip(self.handle).decode()

    def text(self, kind: Text) -> str:
        text = ctypes.c_char_p()
        library().qgemmProgramGetText(self.handle, kind, text)
        return (text.value or b"").decode()

    def remarks(self) -> list[str]:
        found = (library().qgemmProgramGetRemark(self.handle, i) for i in itertools.count())
        return [remark.decode(errors="replace") for remark in itertools.takewhile(bool, found)]

    def cubin(self) -> bytes:
        """The kernels for the current GPU, or nothing if the driver is to assemble them."""
        address, size = ctypes.c_void_p(), ctypes.c_size_t()
        library().qgemmProgramGetCubin(self.handle, CURRENT_DEVICE, address, size)
        return ctypes.string_at(address, size.value)

    def find_function(self, backend: str, name: bytes | None) -> ctypes.c_void_p:
        function = ctypes.c_void_p()
        library().qgemmProgramFindFunction(self.handle, BACKENDS[backend], name, function)
        return function

    def run(self, backend: str, function: ctypes.c_void_p, operands: int) -> None:
        run = library().qgemmProgramRunUntil
        _run_interruptibly(
            lambda stop: run(self.handle, BACKENDS[backend], function, operands, stop)
        )


class Kernels:
    """Stands in for a program on the GPU. It compiles only what the disk cache lacks."""

    def __init__(self, *description: Any, views: tuple[View, ...] = ()):
        """`description` is the arguments of a `Program`, up to the card."""
        gpu = device_info(CURRENT_DEVICE)
        self._description: tuple[Any, ...] = *description, gpu.name, views
        key = cache.make_key(*self._description, gpu.capability, gpu.sm_count)
        self._files = cache.load(key) or self._compile(key)
        self._key = key
        plan, cubin = self._files["plan.json"], self._files["kernels.cubin"]
        self.chip = self._files["chip"].decode()
        described = json.loads(plan)
        self._has_probes, self._warnings_shown = "probes" in described, 0
        self.reports_indices = any(
            parameter["kind"] == "status"
            for function in described["functions"]
            for launch in function["launches"]
            for parameter in launch["parameters"]
        )
        self._plan, self._module = ctypes.c_void_p(), ctypes.c_void_p()
        self._finalizer = weakref.finalize(self, _destroy_kernels, self._plan, self._module)
        self._finalizer.atexit = False
        library().qgemmPlanParse(plan, len(plan), self._plan)
        library().qgemmModuleCreate(
            self._plan, self._files["kernels.ptx"], cubin or None, len(cubin), self._module
        )

    def with_views(self, views: tuple[View, ...]) -> "Kernels | None":
        """The same program for arguments that are not dense. None if it cannot take them, or if it
        would lose its tuned schedules or hide its reports."""
        source, file_name, chip, tuning, sm_count = self._description[:5]
        if any(tuning) or self.reports_indices:
            return None
        try:
            return Kernels(source, file_name, chip, tuning, sm_count, views=views)
        except Error:
            return None

    def _compile(self, key: str) -> dict[str, bytes]:
        program = Program(*self._description)
        files = {
            "chip": program.chip.encode(),
            "plan.json": program.text(Text.PLAN).encode(),
            "kernels.ptx": program.text(Text.PTX).encode(),
            "kernels.cubin": program.cubin(),
            "remarks.json": json.dumps(program.remarks()).encode(),
        }
        # A ptxas that has failed may work the next time.
        if files["kernels.cubin"] or not library().qgemmFindPtxas():
            cache.store(key, files)
        return files

    def text(self, kind: Text) -> str:
        if name := {Text.PLAN: "plan.json", Text.PTX: "kernels.ptx"}.get(kind):
            return self._files[name].decode()
        if kind != Text.SCHEDULES:
            return Program(*self._description).text(kind)
        if "schedules.json" not in self._files:
            self._files["schedules.json"] = Program(*self._description).text(kind).encode()
            cache.extend(self._key, self._files)
        return self._files["schedules.json"].decode()

    def remarks(self) -> list[str]:
        return list(json.loads(self._files["remarks.json"]))

    def find_function(self, backend: str, name: bytes | None) -> ctypes.c_void_p:
        function = ctypes.c_void_p()
        library().qgemmPlanFindFunction(self._plan, name, function)
        return function

    def _run_probes(self, device: int) -> None:
        """Loads the kernels now, if that may lead to a warning."""
        if not self._has_probes:
            return
        library().qgemmModuleLoad(self._module, device)
        while warning := library().qgemmModuleGetWarning(
            self._module, shown := self._warnings_shown
        ):
            self._warnings_shown = shown + 1
            warnings.warn(warning.decode(errors="replace"), RuntimeWarning, stacklevel=1)

    def run(self, backend: str, function: ctypes.c_void_p, operands: int) -> None:
        self._run_probes(CURRENT_DEVICE)
        library().qgemmModuleRun(self._module, function, operands, CURRENT_DEVICE)

    def lasting_module(self, device: int) -> ctypes.c_void_p:
        """The kernels. They now stay for good, since a CUDA graph may outlive this object."""
        self._run_probes(device)
        self._finalizer.detach()
        if self.reports_indices:
            _reporters.add((self._module.value, device))
        return self._module

    def check_indices(self) -> None:
        _check_reporters(lambda module: module == self._module.value)


# The modules that take indices and were launched without waiting, and their GPUs.
_reporters: set[tuple[int | None, int]] = set()


def _check_reporters(is_wanted: Callable[[int | None], bool]) -> None:
    for module, device in _reporters.copy():
        if is_wanted(module):
            library().qgemmModuleCheckIndices(module, device)


def check_indices() -> None:
    """Raises if any kernel has met an offset, a count or an index that is out of range.

    It does not wait for the GPU, so synchronize first. Each fault is raised once.
    """
    _check_reporters(lambda _: True)


def _destroy_kernels(plan: ctypes.c_void_p, module: ctypes.c_void_p) -> None:
    library().qgemmModuleDestroy(module)
    library().qgemmPlanDestroy(plan)


class Entry:
    """One function of a program, for one back end."""

    def __init__(self, program: Program | Kernels, backend: str, name: str | None):
        self.program, self.backend = program, backend
        self.handle = program.find_function(backend, encode_name(name, "function"))
        self.name: str = library().qgemmFunctionGetName(self.handle).decode()
        plan = json.loads(program.text(Text.SIGNATURES if backend == "eval" else Text.PLAN))
        buffers = next(f["buffers"] for f in plan["functions"] if f["name"] == self.name)
        self.arguments: list[dict[str, Any]] = [b for b in buffers if b["role"] == "argument"]
        self.num_results = sum(buffer["role"] == "result" for buffer in buffers)

    def describe(self, index: int) -> str:
        """An operand's name in messages, counting arguments and then results."""
        count = len(self.arguments)
        operand = f"argument {index}" if index < count else f"result {index - count}"
        return f"{operand} of '{self.name}'"

    def infer_results(self, arguments: Sequence[TensorType]) -> list[TensorType]:
        results = (Tensor * self.num_results)()
        library().qgemmFunctionInferResults(
            self.handle, Operands(arguments).tensors, len(arguments), results
        )
        return [TensorType(r.type.decode(), tuple(r.shape[: r.rank])) for r in results]

    def run(self, types: Sequence[TensorType], addresses: Sequence[int]) -> None:
        """Runs on arguments and results in host memory."""
        operands = Operands(types[: len(self.arguments)], types[len(self.arguments) :])
        self.program.run(self.backend, self.handle, operands.at(addresses))


class Launcher:
    """Launches a function on operands of fixed types, with all else worked out beforehand."""

    def __init__(
        self, entry: Entry, types: Sequence[TensorType], device: int, sources: Sequence[int] = ()
    ):
        """`types` are those of the arguments and, if the caller brings them, of the results.
        `sources` says where each operand is among the addresses, if they are not in order."""
        if not isinstance(entry.program, Kernels):
            raise Error(f"expected host arrays for back end '{entry.backend}', but got GPU memory")
        arguments, given = types[: len(entry.arguments)], types[len(entry.arguments) :]
        self.results = entry.infer_results(arguments)
        self.operands = Operands(arguments, given or self.results)
        size = ctypes.c_int64()
        library().qgemmFunctionGetWorkspaceBytes(
            entry.handle, self.operands.tensors, len(arguments), device_info(device).sm_count, size
        )
        self.workspace_bytes = size.value
        self._module = entry.program.lasting_module(device)
        # Converting arguments and calling `errcheck` would take as long as the launch.
        launch, check = library()["qgemmModuleLaunchOrReplay"], library()["qgemmModuleCheckIndices"]
        launch.restype = check.restype = ctypes.c_void_p
        self._workspace, self._stream = ctypes.c_void_p(), ctypes.c_void_p()
        # ctypes would otherwise make these parameters anew in each call.
        module, function, operands = map(
            ctypes.c_void_p.from_param,
            (self._module.value, entry.handle.value, self.operands.address),
        )
        room = ctypes.c_int64.from_param(size.value)
        self._launch = functools.partial(
            launch, module, function, operands, self._workspace, room, device, self._stream
        )
        self._check = entry.program.reports_indices and functools.partial(check, module, device)
        self._places = list(zip(self.operands.views, sources or itertools.count(), strict=False))
        self._lock = threading.Lock()

    def check_indices(self) -> None:
        if self._check and (failure := self._check()):
            raise_error(failure)

    def __call__(self, addresses: Sequence[int], workspace: int, stream: int) -> None:
        if self._check and (failure := self._check()):
            try:
                raise_error(failure)
            except Error as error:
                raise Error(f"in an earlier call: {error}") from None
        with self._lock:
            for tensor, source in self._places:
                tensor.data = addresses[source]
            self._workspace.value, self._stream.value = workspace, stream
            if failure := self._launch():
                raise_error(failure)
