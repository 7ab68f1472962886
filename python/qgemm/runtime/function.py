"""Compiles MLIR to a Python callable."""

import ctypes
import functools
import json
import os
import warnings
from typing import Any

from qgemm.errors import Error
from qgemm.runtime.calls import Caller
from qgemm.runtime.library import BACKENDS, CURRENT_DEVICE, Text, device_info, library
from qgemm.runtime.program import Entry, Kernels, Program
from qgemm.runtime.sources import expect_positive, read_source, read_tuning, record_source

# The size of each cache of functions that are compiled on first use.
REMEMBERED_FUNCTIONS = 256


def gpu_chip() -> str | None:
    """The chip of the current GPU, or None if there is no GPU that qgemm can use."""
    get_chip, chip = library().qgemmDeviceGetChip, ctypes.c_char_p()
    try:
        get_chip(CURRENT_DEVICE, chip)
    except Error:
        return None
    return (chip.value or b"").decode()


def _choose_backend() -> str:
    try:
        library().qgemmDeviceGetChip(CURRENT_DEVICE, ctypes.c_char_p())
    except Error as error:
        # Having no GPU is usual. Having one that is of no use is news.
        if str(error).startswith(("expected a driver for", "expected a GPU of")):
            warnings.warn(f"running on the CPU: {error}", RuntimeWarning, stacklevel=3)
        return "eval"
    return "gpu"


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


class Function:
    """What `compile` returns. The evaluator lowers the program only if an attribute needs it."""

    def __init__(self, program: Program | Kernels, backend: str, name: str | None):
        self._program, self._name = program, name
        self.backend = backend
        self.chip = program.chip

    @property
    def lowered(self) -> str:
        """The whole program in the LLVM and NVVM dialects."""
        return self._program.text(Text.LOWERED)

    @property
    def ptx(self) -> str:
        """The PTX of the whole program."""
        return self._program.text(Text.PTX)

    @property
    def plan(self) -> dict[str, Any]:
        """The launch plan of the whole program."""
        return dict(json.loads(self._program.text(Text.PLAN)))

    @property
    def schedules(self) -> list[dict[str, Any]]:
        """For each matmul and range of rows: its schedule, whether that is fast, and why not."""
        matmuls = json.loads(self._program.text(Text.SCHEDULES))["matmuls"]
        return [matmul for matmul in matmuls if self._name in (None, matmul["function"])]

    @property
    def remarks(self) -> list[str]:
        """The compiler's located remarks and warnings."""
        self._program.text(Text.PLAN)
        return self._program.remarks()

    @functools.cached_property
    def _caller(self) -> Caller:
        return Caller(Entry(self._program, self.backend, self._name))

    @property
    def entry(self) -> Entry:
        """Internal: the function in the library."""
        return self._caller.entry

    def check_indices(self) -> None:
        """`qgemm.check_indices` for this program alone."""
        if isinstance(self._program, Kernels):
            self._program.check_indices()

    def __call__(self, *arguments: Any, out: Any = None, stream: int | None = None) -> Any:
        """Returns the one result, or a tuple of several; `out` provides them in the same way.

        `stream` is the CUDA stream for GPU tensors that are not PyTorch's.
        """
        caller, values = self._caller, list(arguments)
        entry = caller.entry
        if len(values) != caller.num_arguments:
            expected = _count(caller.num_arguments, "argument")
            raise Error(f"expected {expected} for '{entry.name}', but got {len(values)}")
        if out is not None:
            given = out if isinstance(out, tuple | list) else (out,)
            if len(given) != entry.num_results:
                expected = _count(entry.num_results, "result")
                raise Error(f"expected {expected} in out for '{entry.name}', but got {len(given)}")
            values += given
        results = caller(values, stream)
        return results[0] if len(results) == 1 else tuple(results)


def compile(
    mlir_text: str | bytes | os.PathLike[str],
    chip: str | None = None,
    backend: str | None = None,
    *,
    function: str | None = None,
    tuning: str | os.PathLike[str] | None = None,
    sm_count: int | None = None,
) -> Function:
    """Compiles MLIR text, bytecode, or the file at a `Path`.

    `chip` defaults to that of the GPU, if there is one. `backend` is "gpu", "sim" (the lowered
    kernels on the CPU) or "eval" (the source on the CPU); the default is "gpu" if there is one,
    else "eval". `function` picks one of several functions. `tuning` is a file that `tune` wrote,
    or "" for none; the default is the one that QGEMM_TUNING names. Schedules are chosen for
    `sm_count` SMs, by default those of the GPU.
    """
    if backend is None:
        backend = _choose_backend()
    elif not isinstance(backend, str) or backend not in BACKENDS:
        raise Error(f"expected one of the back ends {', '.join(BACKENDS)}, but got {backend!r}")

    if sm_count is not None:
        sm_count = expect_positive(sm_count, "sm_count")
    elif backend == "gpu":
        sm_count = device_info(CURRENT_DEVICE).sm_count

    source, file_name = read_source(mlir_text)
    kind = Kernels if backend == "gpu" else Program
    program = kind(source, file_name, chip, read_tuning(tuning), sm_count)
    program.text(Text.SIGNATURES if backend == "eval" else Text.PLAN)
    record_source(source, lambda: Function(program, backend, None).schedules)
    if function is not None:
        # A wrong name is reported now. A missing one matters only to a call.
        Entry(program, backend, function)
    return Function(program, backend, function)
