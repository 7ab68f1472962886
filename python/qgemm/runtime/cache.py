"""Keeps compiled kernels on disk. An entry is a ZIP archive, which brings checksums along."""

import contextlib
import hashlib
import os
import tempfile
import warnings
import zipfile
from pathlib import Path

from qgemm.runtime.library import identify_file, library

_FOLDER = "kernels-v1"
_MOST_BYTES = 1 << 30


def _find_folder() -> Path | None:
    named = os.environ.get("QGEMM_CACHE_DIR")
    if named is None:
        base = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        return Path(base, "qgemm", _FOLDER)
    return Path(named, _FOLDER) if named else None


def _identify_assembler() -> str | None:
    path = library().qgemmFindPtxas()
    try:
        return identify_file(os.fsdecode(path)) if path else None
    except OSError:
        return "unreadable"


def make_key(*inputs: object) -> str:
    """Names what this compiler and assembler make of `inputs`, whose `repr` must be complete."""
    everything = inputs, library().identity, _identify_assembler()
    return hashlib.sha256(ascii(everything).encode()).hexdigest()


def _seal(key: str, files: dict[str, bytes]) -> bytes:
    """An archive's checksums leave out its list of files, and which entry it is."""
    return " ".join([key, *files]).encode()


def load(key: str) -> dict[str, bytes] | None:
    """The files of an entry, or None if it is missing or damaged."""
    if (folder := _find_folder()) is None:
        return None
    path = folder / f"{key}.zip"
    try:
        with zipfile.ZipFile(path) as archive:
            files = {name: archive.read(name) for name in archive.namelist()}
            if archive.comment != _seal(key, files):
                return None
    except Exception:  # zipfile reports damage with many kinds of error.
        return None
    with contextlib.suppress(OSError):
        os.utime(path)
    return files


def store(key: str, files: dict[str, bytes]) -> None:
    if (folder := _find_folder()) is None:
        return
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            draft = Path(scratch, "entry")
            with zipfile.ZipFile(draft, "w") as archive:
                archive.comment = _seal(key, files)
                for name, contents in files.items():
                    archive.writestr(zipfile.ZipInfo(name), contents)
            draft.replace(folder / f"{key}.zip")
        _trim(folder)
    except OSError as error:
        warnings.warn(f"cannot keep kernels in {folder}: {error.strerror}", stacklevel=1)


def extend(key: str, files: dict[str, bytes]) -> None:
    """Stores an entry again with more files, if it was worth storing before."""
    if load(key):
        store(key, files)


def _trim(folder: Path) -> None:
    """Removes the entries that were used least recently. Other processes may do the same."""
    entries = []
    for path in folder.glob("*.zip"):
        with contextlib.suppress(FileNotFoundError):
            status = path.stat()
            entries.append((status.st_mtime_ns, status.st_size, path))
    total = 0
    for _, size, path in sorted(entries, reverse=True):
        total += size
        if total > _MOST_BYTES:
            path.unlink(missing_ok=True)
