"""Reads the tensors of `.safetensors` files, and the config that describes them."""

import contextlib
import json
import math
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import safetensors

from qgemm.errors import Error
from qgemm.torch._parts import Tensor
from qgemm.torch.checkpoints._files import describe_pointer
from qgemm.torch.checkpoints._layer import Layer
from qgemm.torch.checkpoints._schemes import check_plain, group_arrays, read_weight
from qgemm.torch.modules import Weight

_INDEX = "model.safetensors.index.json"
# Further files that describe a scheme, the key under which they do, and their methods.
_CONFIGS = [
    ("hf_quant_config.json", "quantization", ("modelopt",)),
    ("quantize_config.json", None, ("gptq", "awq", "fp8")),
    ("quant_config.json", None, ("awq",)),
]


def read_json(path: Path, key: str | None = None) -> dict[str, Any]:
    """The object in a file, or that under one of its keys."""
    try:
        found = json.loads(path.read_bytes())
        return dict(found if key is None else found.get(key) or {})
    except (OSError, ValueError, TypeError, AttributeError) as error:
        raise Error(f"{path}: error: expected a JSON object, but got this: {error}") from None


def _read_config(folder: Path) -> dict[str, Any]:
    """A further file only fills gaps, and only if it is of the same method."""
    config: dict[str, Any] = {}
    if (path := folder / "config.json").exists():
        config = (
            read_json(path, "quantization_config")
            or read_json(path, "compression_config")
            or read_json(path, "text_config").get("quantization_config")
            or {}
        )
    for name, key, methods in _CONFIGS:
        method = config.get("quant_method")
        if (folder / name).exists() and method in (None, *methods):
            given = {key: value for key, value in config.items() if value is not None}
            config = {"quant_method": methods[0], **read_json(folder / name, key), **given}
    return config


def _describe_truncation(path: Path) -> str | None:
    """The library refuses a short file without saying what is missing."""
    with contextlib.suppress(OSError, ValueError, TypeError, KeyError, AttributeError):
        size = path.stat().st_size
        with path.open("rb") as file:
            length = int.from_bytes(file.read(8), "little")
            header = json.loads(file.read(min(length, size)))
        header.pop("__metadata__", None)
        ends = ((8 + length + entry["data_offsets"][1], name) for name, entry in header.items())
        end, name = min((end, name) for end, name in ends if end > size)
        return f"tensor '{name}': expected a file of at least {end} bytes, but got {size}"
    return None


def _explain(path: Path, error: Exception) -> str:
    return describe_pointer(path) or _describe_truncation(path) or f"cannot read the file: {error}"


def _list_files(folder: Path) -> list[Path]:
    """Hidden files are what macOS leaves beside each file. Mistral adds a second copy."""
    found = sorted(folder.glob("[!.]*.safetensors"))
    return [path for path in found if not path.name.startswith("consolidated")] or found


class SafetensorsFiles:
    def __init__(self, path: Path, shards: Sequence[Path]):
        folder = path if path.is_dir() else path.parent
        self.config = _read_config(folder)
        self._files: dict[str, Path] = {}
        self._open: dict[Path, Any] = {}
        self._metadata: dict[str, str] = {}
        index = folder / _INDEX if path.is_dir() else path
        listed = (
            read_json(index, "weight_map") if index.suffix == ".json" and index.exists() else {}
        )
        paths = shards or sorted({folder / str(name) for name in listed.values()})
        paths = paths or (_list_files(path) if path.is_dir() else [path])
        if not paths:
            raise Error(f"{path}: error: expected .safetensors files, but found none")
        for each in paths:
            self._add(each)
        for name in sorted(listed.keys() - self._files.keys()):
            raise Error(
                f"{folder / listed[name]}: error: tensor '{name}': expected it here, as "
                f"{index.name} says, but found none"
            )

        self._weights = group_arrays({n: self._describe(n).get_dtype() for n in self._files})
        entries = {name: entry for entry, roles in self._weights.items() for name in roles.values()}
        self.places = {entries.get(name, name): file for name, file in self._files.items()}
        # The names of the tensors of each module that qgemm saved.
        self.saved_modules: dict[str, list[str]] = {
            name.rpartition(".")[0]: []
            for name in self._files
            if name.rpartition(".")[2] in ("weight_spec", "down_proj_spec")
        }
        for name in self._files:
            self.saved_modules.get(name.rpartition(".")[0], []).append(name)

    def _add(self, path: Path) -> None:
        try:
            # The pages of a mapped file would stay in memory, and change with the file.
            file: Any = safetensors.safe_open(path, "pt", backend="pread")
        except (OSError, safetensors.SafetensorError) as error:
            raise Error(f"{path}: error: {_explain(path, error)}") from None
        self._open[path] = file
        self._metadata |= file.metadata() or {}
        for name in list(file.keys()):
            if (other := self._files.setdefault(name, path)) != path:
                raise Error(f"{path}: error: tensor '{name}': expected it once, but {other} has it")

    def _describe(self, name: str) -> Any:
        return self._open[self._files[name]].get_slice(name)

    def list_roles(self, name: str) -> Collection[str]:
        """Those of the arrays of a quantized weight. A plain tensor has none."""
        return self._weights.get(name, {}).keys()

    def count_bytes(self, name: str) -> int:
        slices = map(self._describe, self._weights.get(name, {name: name}).values())
        widths = ((s, re.search(r"\d+", s.get_dtype())) for s in slices)
        return (
            sum(math.prod(s.get_shape()) * int(bits[0] if bits else 8) for s, bits in widths) // 8
        )

    def read_array(self, name: str) -> Tensor:
        try:
            return self._open[self._files[name]].get_tensor(name)
        except (OSError, safetensors.SafetensorError) as error:
            raise Error(_explain(self._files[name], error)) from None

    def _read_shared(self, end: str, length: int) -> Tensor:
        """Only one of the layers that share an array stores it."""
        for name in self._files:
            if name.endswith(f".{end}") and self._describe(name).get_shape()[:1] == [length]:
                return self.read_array(name)
        raise Error(f"expected a tensor '{end}' of length {length}, but found none")

    def read(self, name: str) -> Tensor | Weight:
        if name not in self._weights:
            # PyTorch aligns a copy, and the last bits of its products depend on that.
            tensor = self.read_array(name).clone()
            if tensor.ndim == 2 and name.endswith(".weight"):
                check_plain(name, self.config)
            return tensor
        arrays = {role: self.read_array(stored) for role, stored in self._weights[name].items()}
        metadata = self._metadata.get(name)
        return read_weight(Layer(name, arrays, self.config, metadata, self._read_shared))
