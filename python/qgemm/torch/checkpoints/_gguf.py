"""Reads the tensors and the metadata of GGUF files."""

import contextlib
import math
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from qgemm.errors import Error
from qgemm.formats.format import expect_one_of
from qgemm.torch._parts import Tensor
from qgemm.torch.checkpoints._files import describe_pointer
from qgemm.torch.checkpoints._gguf_blocks import READERS, import_gguf
from qgemm.torch.modules import Weight

_PLAIN_TYPES = {"F32": torch.float32, "F16": torch.float16, "BF16": torch.bfloat16}
_FIRST_SHARD = re.compile(r"(.*)-\d{5}-of-(\d{5})\.gguf")


@dataclass(frozen=True)
class _Stored:
    type: str
    shape: tuple[int, ...]
    offset: int
    size: int
    block_bytes: int


def _describe_truncation(path: Path) -> str | None:
    """The library refuses a short file without saying what is missing."""
    gguf, ends = import_gguf(), []

    def note_ends(_: Any, start: int, fields: list[Any]) -> None:
        for field in fields:
            *_, extents, type, offset = field.parts
            elements, size = gguf.GGML_QUANT_SIZES[type[0]]
            size = math.prod(extents.tolist()) * size // elements
            ends.append((int(start) + int(offset[0]) + size, field.name))

    with contextlib.suppress(OSError, ValueError, LookupError):
        type("Lister", (gguf.GGUFReader,), {"_build_tensors": note_ends})(path)
        size = path.stat().st_size
        end, name = min((end, name) for end, name in ends if end > size)
        return f"tensor '{name}': expected a file of at least {end} bytes, but got {size}"
    return None


class GgufFiles:
    def __init__(self, path: Path):
        self.places: dict[str, Path] = {}
        self.paths: list[Path] = []
        self.architecture: str | None = None
        # The keys of the architecture, without its name.
        self.metadata: dict[str, Any] = {}
        self.config: dict[str, Any] = {}
        self.saved_modules: dict[str, list[str]] = {}
        self._stored: dict[str, _Stored] = {}
        if shard := _FIRST_SHARD.fullmatch(path.name):
            for number in range(1, int(shard[2]) + 1):
                self._add(path.with_name(f"{shard[1]}-{number:05}-of-{shard[2]}.gguf"))
        else:
            self._add(path)

    def _add(self, path: Path) -> None:
        gguf = import_gguf()
        try:
            reader = gguf.GGUFReader(path)
        except (OSError, ValueError, LookupError, OverflowError) as error:
            problem = describe_pointer(path) or _describe_truncation(path)
            raise Error(f"{path}: error: {problem or f'cannot read the file: {error}'}") from None
        if reader.byte_order != "I":
            raise Error(f"{path}: error: expected a little-endian file, but got a big-endian one")
        if field := reader.get_field("general.architecture"):
            self.architecture = field.contents()
        for key, field in reader.fields.items():
            if key.startswith(f"{self.architecture}."):
                self.metadata[key.partition(".")[2]] = field.contents()
        self.paths.append(path)
        for tensor in reader.tensors:
            self.places[tensor.name] = path
            self._stored[tensor.name] = _Stored(
                tensor.tensor_type.name,
                tuple(reversed(tensor.shape.tolist())),
                tensor.data_offset,
                tensor.n_bytes,
                gguf.GGML_QUANT_SIZES[tensor.tensor_type][1],
            )

    def list_roles(self, name: str) -> Collection[str]:
        return () if self._stored[name].type in _PLAIN_TYPES else ("blocks",)

    def count_bytes(self, name: str) -> int:
        return self._stored[name].size

    def read(self, name: str) -> Tensor | Weight:
        stored = self._stored[name]
        expect_one_of("its type", stored.type, (*READERS, *_PLAIN_TYPES))
        # Not through the library's map of the file, whose pages would stay in memory.
        try:
            data = np.fromfile(self.places[name], np.uint8, stored.size, offset=stored.offset)
        except OSError as error:
            raise Error(f"cannot read the file: {error.strerror}") from None
        if data.size != stored.size:
            raise Error(f"expected {stored.size} bytes, but got {data.size}")
        if dtype := _PLAIN_TYPES.get(stored.type):
            return torch.from_numpy(data).view(dtype).view(stored.shape)
        if len(stored.shape) < 2:
            raise Error(f"expected a quantized tensor of rank 2 or more, but got {stored.shape}")
        blocks = torch.from_numpy(data).view(*stored.shape[:-1], -1, stored.block_bytes)
        return Weight(READERS[stored.type](blocks))
