"""Reads and checks what a compilation is given: its source, its tuning file and its options."""

import hashlib
import operator
import os
import re
import tempfile
import warnings
from collections.abc import Callable, Sized
from pathlib import Path
from typing import Any

from qgemm.errors import Error

TUNING_VARIABLE = "QGEMM_TUNING"
_MOST_BYTES = 1 << 30
_FILE_NAME = re.compile(r"(?!//)[\w./~-]+\.mlir(bc)?")


def encode_name(text: str | None, what: str) -> bytes | None:
    if text is not None and (not isinstance(text, str) or "\0" in text):
        raise Error(f"expected the name of a {what}, but got {text!r}")
    return None if text is None else text.encode(errors="backslashreplace")


def expect_positive(value: Any, what: str) -> int:
    if not hasattr(value, "__index__") or not 0 < operator.index(value) < 1 << 31:
        raise Error(f"expected {what} to be a positive integer below 2^31, but got {value!r}")
    return operator.index(value)


def encode_path(path: str | os.PathLike[str]) -> bytes:
    if not isinstance(path, str | os.PathLike) or b"\0" in os.fsencode(path):
        raise Error(f"expected the path of a tuning file, but got {path!r}")
    return os.fsencode(path)


def _read(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            size, chunks = os.fstat(file.fileno()).st_size, list[bytes]()
            # A pipe has no size, and may have no end.
            while size <= _MOST_BYTES and (chunk := file.read(1 << 20)):
                chunks.append(chunk)
                size = max(size, sum(map(len, chunks)))
    except OSError as error:
        raise Error(f"{path}: error: cannot read the file: {error.strerror}") from None
    if size > _MOST_BYTES:
        raise Error(f"{path}: error: expected a file of at most {_MOST_BYTES} bytes, but got more")
    return b"".join(chunks)


def read_source(source: str | bytes | os.PathLike[str]) -> tuple[bytes, str]:
    """A program's text or bytecode, and its name in messages."""
    if isinstance(source, os.PathLike):
        return _read(os.fspath(source)), os.fspath(source)
    if isinstance(source, str):
        if _FILE_NAME.fullmatch(source):
            raise Error(f"expected MLIR, but got the name of a file; pass Path({source!r})")
        source = source.encode(errors="surrogateescape")
    if not isinstance(source, bytes):
        raise Error(f"expected MLIR as str, bytes or a Path, but got {type(source).__name__}")
    return source, "<source>"


def read_tuning(path: str | os.PathLike[str] | None) -> tuple[bytes, bytes]:
    """The name and the contents of a tuning file, which the cache of kernels depends on."""
    name = encode_path(os.environ.get(TUNING_VARIABLE, "") if path is None else path)
    try:
        return name, _read(os.fsdecode(name)) if name else b""
    except Error as error:
        if path is not None:
            raise
        warnings.warn(f"ignoring {TUNING_VARIABLE}: {error}", stacklevel=1)
        return b"", b""


def record_source(source: bytes, list_matmuls: Callable[[], Sized]) -> None:
    """Keeps a program with a matmul for qgemm-tune, since its caller may never see its text."""
    folder = os.environ.get("QGEMM_RECORD")
    try:
        if not folder or not list_matmuls():
            return
    except Error:  # Only the evaluator runs it, so there is nothing to tune.
        return
    name = f"{hashlib.sha256(source).hexdigest()[:16]}.mlir"
    try:
        Path(folder).mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            draft = Path(scratch, "draft")
            draft.write_bytes(source)
            draft.replace(Path(folder, name))
    except OSError as error:
        warnings.warn(f"cannot record programs in {folder}: {error.strerror}", stacklevel=1)
