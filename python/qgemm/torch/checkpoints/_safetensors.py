"""Finds the tensors of `.safetensors` files, and groups those that make up one weight."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import safetensors

from qgemm.errors import Error
from qgemm.runtime import pytorch
from qgemm.torch._parts import Tensor, map_parts
from qgemm.torch.checkpoints._schemes import Layer, read_weight, split_name
from qgemm.torch.modules import Weight

_INDEX = "model.safetensors.index.json"
# Files that may describe the scheme, the key under which they do, and the method that they imply.
_CONFIGS = [
    ("config.json", "quantization_config", None),
    ("hf_quant_config.json", "quantization", "modelopt"),
    ("quantize_config.json", None, "gptq"),
]


def _read_json(path: Path, key: str | None) -> dict[str, Any]:
    """The object in a file, or that under one of its keys."""
    try:
        found = json.loads(path.read_bytes())
        return dict(found if key is None else found.get(key) or {})
    except (OSError, ValueError, TypeError, AttributeError) as error:
        raise Error(f"{path}: error: expected a JSON object, but got this: {error}") from None


def _read_config(folder: Path) -> dict[str, Any]:
    config: dict[str, Any] = {}
    for name, key, method in _CONFIGS:
        if (folder / name).exists() and (found := _read_json(folder / name, key)):
            config = {"quant_method": method, **found} | {k: v for k, v in config.items() if v}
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


@contextlib.contextmanager
def _open(path: Path) -> Iterator[Any]:
    try:
        with safetensors.safe_open(path, "pt") as file:
            yield file
    except (OSError, safetensors.SafetensorError) as error:
        raise Error(_describe_truncation(path) or f"cannot read the file: {error}") from None


class SafetensorsFiles:
    def __init__(self, path: Path):
        folder = path if path.is_dir() else path.parent
        self._config = _read_config(folder)
        self._files: dict[str, Path] = {}
        self._metadata: dict[str, str] = {}
        index = folder / _INDEX if path.is_dir() else path
        listed = (
            _read_json(index, "weight_map") if index.suffix == ".json" and index.exists() else {}
        )
        paths = sorted({folder / str(name) for name in listed.values()})
        paths = paths or (sorted(path.glob("*.safetensors")) if path.is_dir() else [path])
        if not paths:
            raise Error(f"{path}: error: expected .safetensors files, but found none")
        for each in paths:
            self._add(each)
        for name in sorted(listed.keys() - self._files.keys()):
            raise Error(
                f"{folder / listed[name]}: error: tensor '{name}': expected it here, as "
                f"{index.name} says, but found none"
            )

        # For each entry, the stored names of its arrays by role.
        self._entries: dict[str, dict[str, str]] = {}
        self.places: dict[str, Path] = {}
        for name, file in self._files.items():
            entry, role = split_name(name)
            self._entries.setdefault(entry, {})[role] = name
            self.places.setdefault(entry, file)

    def _add(self, path: Path) -> None:
        try:
            with _open(path) as file:
                names = list(file.keys())
                self._metadata |= file.metadata() or {}
        except Error as error:
            raise Error(f"{path}: error: {error}") from None
        for name in names:
            if (other := self._files.setdefault(name, path)) != path:
                raise Error(f"{path}: error: tensor '{name}': expected it once, but {other} has it")

    def _map(self, name: str) -> Tensor:
        with _open(self._files[name]) as file:
            return file.get_tensor(name)

    def read(self, name: str) -> Tensor | Weight:
        arrays = {role: self._map(stored) for role, stored in self._entries[name].items()}
        mapped = {array.untyped_storage().data_ptr() for array in arrays.values()}

        def own(tensor: Tensor) -> Tensor:
            """A copy frees the file's pages, and outlives changes to the file."""
            is_mapped = tensor is not None and tensor.untyped_storage().data_ptr() in mapped
            return pytorch.copy(tensor) if is_mapped else tensor

        value = read_weight(Layer(name, dict(arrays), self._config, self._metadata.get(name)))
        if not isinstance(value, Weight):
            return own(value)
        quantized = map_parts(own, value.quantized)
        return Weight(quantized, own(value.input_order), own(value.input_scales))
