"""Finds the fastest schedules of a program on the GPU."""

import contextlib
import ctypes
import json
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from qgemm.errors import Error
from qgemm.runtime.library import Progress, TuneOptions, library
from qgemm.runtime.program import Program
from qgemm.runtime.sources import (
    TUNING_VARIABLE,
    encode_name,
    encode_path,
    expect_positive,
    read_source,
)


def _print(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


@contextlib.contextmanager
def _defer_interrupts(raised: list[BaseException]) -> Iterator[None]:
    """Ctrl-C would otherwise be raised as a callback begins, where ctypes drops it."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    signal.signal(signal.SIGINT, lambda *_: raised.append(KeyboardInterrupt()))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)


def tune(
    mlir_text: str | bytes | os.PathLike[str],
    output: str | os.PathLike[str] | None = None,
    *,
    chip: str | None = None,
    function: str | None = None,
    rows: int | Iterable[int] = (),
    size: int | None = None,
    limit: int | None = None,
    force: bool = False,
    list_only: bool = False,
    progress: Callable[[str], object] | None = _print,
) -> list[dict[str, Any]]:
    """Checks and times each matmul's schedules, and adds the fastest to the file `output`.

    That defaults to QGEMM_TUNING. The other arguments are the flags of `qgemm-tune`; with
    `list_only`, nothing runs and no GPU is needed. Returns what was tried for each matmul.
    """
    path = encode_path(os.environ.get(TUNING_VARIABLE, "") if output is None else output)
    if not path and not list_only:
        raise Error(f"expected an output file, {TUNING_VARIABLE} or list_only, but got none")
    counts = [expect_positive(n, "rows") for n in (rows if isinstance(rows, Iterable) else [rows])]
    raised: list[BaseException] = []

    def report_progress(_: int, text: bytes) -> int:
        # No exception can cross the library.
        try:
            if progress:
                progress(text.decode(errors="replace"))
        except BaseException as error:
            raised.append(error)
        return len(raised)

    options = TuneOptions(
        None if list_only else path,
        encode_name(function, "function"),
        (ctypes.c_int64 * len(counts))(*counts),
        len(counts),
        0 if size is None else expect_positive(size, "size"),
        0 if limit is None else expect_positive(limit, "limit"),
        bool(force),
        Progress(report_progress),
    )
    program, report = Program(*read_source(mlir_text), chip), ctypes.c_char_p()
    try:
        with _defer_interrupts(raised):
            library().qgemmProgramTune(program.handle, options, report)
    except Error:
        if not raised:
            raise
    if raised:
        raise raised[0]
    return list(json.loads(report.value or b"")["matmuls"])
