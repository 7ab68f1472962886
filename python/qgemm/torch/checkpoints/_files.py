"""Names the cause when a file cannot be read."""

from pathlib import Path

_POINTER = b"version https://git-lfs"


def describe_pointer(path: Path) -> str | None:
    """A clone without Git LFS has a few lines of text in the place of each large file."""
    try:
        with path.open("rb") as file:
            is_pointer = file.read(len(_POINTER)) == _POINTER
    except OSError:
        return None
    return "expected weights, but got a Git LFS pointer; run git lfs pull" if is_pointer else None
