"""Describes how a quantized tensor is stored, apart from its arrays."""

import dataclasses
import functools
import json
import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

from qgemm.errors import Error
from qgemm.formats.encoding import Encoding
from qgemm.formats.format import Format, get_format
from qgemm.formats.storage import list_planes, merge_rows, store_shape
from qgemm.ir.types import Block, Shape, count_blocks
from qgemm.runtime.function import REMEMBERED_FUNCTIONS

_SPEC_VERSION = 1


@dataclass(frozen=True)
class Part:
    """One array of a quantized tensor.

    Each of its elements serves a `block` of the tensor, where None spans a dimension. It can be
    cut where the tensor's column is a multiple of both the block's width and `granule`. Dense
    FP6 has several `words` for each block.
    """

    dtype: str
    shape: Shape
    block: Block
    granule: int = 1
    words: int = 1


@dataclass(frozen=True)
class TensorSpec:
    """All that describes a `QuantizedTensor` but its arrays. `is_wide` means 32-bit data."""

    format: Format
    shape: Shape
    scale_layout: str = "row"
    order: str = "plain"
    is_wide: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.shape, Sequence) or not all(
            isinstance(n, numbers.Integral) and n >= 0 for n in self.shape
        ):
            raise Error(f"expected a shape of integers from 0 up, but got {self.shape!r}")
        object.__setattr__(self, "shape", tuple(map(int, self.shape)))
        object.__setattr__(self, "format", get_format(self.format))
        list_planes(self.format, self.order, self.is_wide)
        if self.is_wide and self.format.codes_per_item == 1:
            raise Error(f"expected codes below 8 bits in 32-bit words, but got {self.format.code}")
        encoding = self.encoding
        if self.order != "plain" and (len(encoding.shape) > 2 or not self.shape):
            raise Error(
                f"expected a tensor whose blocks tile it as one matrix for order {self.order!r}, "
                f"but got blocks of {self.format.block} in shape {self.shape}"
            )
        if self.order == "dense" and self.shape[-1] % 4:
            raise Error(f"expected rows of a multiple of 4 for order 'dense', but got {self.shape}")
        if self.format.is_two_level and self.scale_layout != "row":
            raise Error(
                f"expected scale_layout 'row' with two-level scales, but got {self.scale_layout!r}"
            )

    @functools.cached_property
    def encoding(self) -> Encoding:
        """Internal: the same as a matrix, or in as few dimensions as the blocks allow."""
        merged, block = merge_rows(self.shape, self.format, self.scale_layout)
        return Encoding(self.format, merged, block, self.scale_layout, self.order, self.is_wide)

    @functools.cached_property
    def argument_shapes(self) -> dict[str, Shape]:
        """Internal: the shapes in which functions take the arrays."""
        return cast(dict[str, Shape], self.encoding.argument_shapes())

    def inner(self, format: Format) -> "TensorSpec":
        """The spec of scales, zero points or offsets that are quantized in `format`."""
        return TensorSpec(format, count_blocks(self.shape, self.format.block_for(len(self.shape))))

    @functools.cached_property
    def parts(self) -> dict[str, Part]:
        """The arrays by name. Those of quantized scales are named `scales_data` and so on."""
        rank, parts = len(self.shape), {}
        for name, plane in list_planes(self.format, self.order, self.is_wide).items():
            words = (*self.shape[:-1], *map(plane.count_words, self.shape[-1:]))
            covered = (*[1] * rank, plane.share[0])[1:]
            parts[name] = Part(plane.word, words, covered, plane.granule, plane.share[1])
        block = self.format.block_for(rank)
        for name, type in self.format.per_block.items():
            if isinstance(type, str):
                shape = store_shape(count_blocks(self.shape, block), self.scale_layout)
                parts[name] = Part(type, shape, block)
                continue
            for inner, part in self.inner(type).parts.items():
                outer = tuple(a and b and a * b for a, b in zip(part.block, block, strict=True))
                parts[f"{name}_{inner}"] = Part(part.dtype, part.shape, outer)
        if self.format.has_global_scale:
            parts["global_scale"] = Part("float32", (), (None,) * rank)
        return parts

    @functools.cached_property
    def json(self) -> str:
        """The spec as versioned text, to store next to the arrays."""

        def collect(fields: list[tuple[str, object]]) -> dict[str, object]:
            """Only formats that have a table need a reader that knows of tables."""
            return {name: value for name, value in fields if name != "table" or value}

        fields = dataclasses.asdict(self, dict_factory=collect)
        return json.dumps({"version": _SPEC_VERSION, **fields})

    @staticmethod
    @functools.lru_cache(REMEMBERED_FUNCTIONS)
    def from_json(text: str) -> "TensorSpec":
        try:
            fields = json.loads(text, object_hook=lambda o: Format(**o) if "code" in o else o)
            version = fields["version"]
            if version != _SPEC_VERSION:
                raise Error(f"expected a spec of version {_SPEC_VERSION}, but got {version!r}")
            del fields["version"]
            return TensorSpec(**fields)
        except (ValueError, TypeError, KeyError, RecursionError):
            raise Error(f"expected the JSON of a TensorSpec, but got {text!r:.200}") from None
