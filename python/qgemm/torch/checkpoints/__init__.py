"""Reads quantized checkpoints as their producers store them."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import torch

from qgemm.errors import Error
from qgemm.torch._parts import Tensor
from qgemm.torch.checkpoints._gguf import GgufFiles
from qgemm.torch.checkpoints._layer import Config, Layer
from qgemm.torch.checkpoints._safetensors import SafetensorsFiles
from qgemm.torch.checkpoints._schemes import read_weight
from qgemm.torch.checkpoints._subclasses import from_subclass
from qgemm.torch.modules import Weight

__all__ = ["Checkpoint", "from_subclass", "from_tensors"]


def from_tensors(tensors: Mapping[str, Tensor], config: Config) -> Weight:
    """The weight of one layer, from its tensors by the ends of their names in a checkpoint, such as
    "qweight", and a `quantization_config`. It is on their device, and may share their memory."""

    def read_shared(name: str, _: int) -> Tensor:
        raise Error(f"expected a layer that shares no tensor with others, but it needs '{name}'")

    return read_weight(Layer("weight", dict(tensors), config, None, read_shared))


class Checkpoint(Mapping[str, Tensor | Weight]):
    """A `.gguf` or `.safetensors` file, or a folder of the latter, whole or in shards.

    The arrays of a quantized weight appear as one `Weight`, under the name that the weight has in
    an unquantized model. Each look-up reads from the disk, and nothing is kept.
    """

    def __init__(self, path: str | os.PathLike[str], _shards: Sequence[Path] = ()):
        self.path = Path(path)
        if not self.path.exists():
            raise Error(f"{self.path}: error: expected a checkpoint, but found no such file")
        self.folder = self.path if self.path.is_dir() else self.path.parent
        is_gguf = self.path.suffix == ".gguf"
        self.files = GgufFiles(self.path) if is_gguf else SafetensorsFiles(self.path, _shards)

    def __iter__(self) -> Iterator[str]:
        return iter(self.files.places)

    def __len__(self) -> int:
        return len(self.files.places)

    def __contains__(self, name: object) -> bool:
        return name in self.files.places

    def __getitem__(self, name: str) -> Tensor | Weight:
        if name not in self:
            raise KeyError(name)
        try:
            with torch.device("cpu"):
                return self.files.read(name)
        except Error as error:
            raise self.locate(name, error) from None

    def locate(self, name: str, problem: object) -> Error:
        """An error that names a tensor and its file."""
        return Error(f"{self.files.places.get(name, self.path)}: error: tensor '{name}': {problem}")
