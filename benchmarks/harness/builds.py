"""Loads another build of qgemm beside this one, so that both can take turns in one process."""

import functools
import importlib
import importlib.machinery
import sys
import threading
from pathlib import Path
from types import ModuleType

import qgemm

_lock = threading.Lock()


def _take_modules() -> dict[str, ModuleType]:
    names = [name for name in sys.modules if name.partition(".")[0] == "qgemm"]
    return {name: sys.modules.pop(name) for name in names}


@functools.cache
def _import(tree: Path) -> ModuleType:
    if not (tree / "python" / "qgemm").is_dir():
        raise qgemm.Error(f"expected a release or a checkout with python/qgemm, but got {tree}")
    ours = _take_modules()
    sys.path.insert(0, str(tree / "python"))
    # An editable installation has a finder of its own, which ignores the path.
    sys.meta_path.insert(0, importlib.machinery.PathFinder)
    try:
        return importlib.import_module("qgemm")
    finally:
        sys.meta_path.pop(0)
        sys.path.pop(0)
        _take_modules()
        sys.modules.update(ours)


def load(tree: Path) -> ModuleType:
    """The package of a release or a built checkout. Call it first before any thread compiles."""
    with _lock:
        other = _import(tree.resolve())
    if other.library_path() == qgemm.library_path():
        raise qgemm.Error(f"expected another library, but both use {qgemm.library_path()}")
    return other
