"""The arrays of one stored weight, and what the readers of all schemes share."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from qgemm.errors import Error
from qgemm.formats.format import Format, expect_one_of
from qgemm.formats.tensor import QuantizedTensor
from qgemm.ir.types import Block
from qgemm.runtime.arrays import name_type
from qgemm.torch._parts import Tensor
from qgemm.torch.checkpoints._bits import describe_fields, from_codes, split_rows, unpack
from qgemm.torch.modules import Weight

Config = Mapping[str, Any]


@dataclass
class Layer:
    """The arrays of one entry by role. A scheme takes each of them out."""

    name: str
    arrays: dict[str, Tensor]
    config: Config
    metadata: str | None
    # Reads an array that layers share, by the end of its name and its length.
    read_shared: Callable[[str, int], Tensor]

    @property
    def module(self) -> str:
        return self.name.removesuffix(".weight")

    @property
    def is_cached(self) -> bool:
        """Whether its output goes to the attention cache."""
        return self.module.endswith(("k_proj", "v_proj"))

    def take(self, role: str, rank: int | None = None) -> Tensor:
        if role not in self.arrays:
            raise Error(f"expected its '{role}', but found none")
        if rank is not None and self.arrays[role].ndim != rank:
            shape = tuple(self.arrays[role].shape)
            raise Error(f"expected its '{role}' to have rank {rank}, but got shape {shape}")
        return self.arrays.pop(role)

    def maybe(self, role: str) -> Tensor | None:
        return self.arrays.pop(role, None)


def get_setting(config: Config, key: str) -> Any:
    if config.get(key) is None:
        raise Error(f"expected '{key}' in the quantization config, but found none")
    return config[key]


def check_keys(config: Config, known: str, **fixed: tuple[Any, ...]) -> None:
    """Any other key might change the math, unless it is empty.

    `known` lists the keys that a reader applies, or that only tell how the weights were chosen.
    `fixed` has those of which it supports some values only.
    """
    for key, value in config.items():
        if value in (None, {}, []) or key in known.split() or value in fixed.get(key, ()):
            continue
        if key not in fixed:
            raise Error(
                f"expected known keys in the quantization config, but got '{key}', "
                "which might change the math"
            )
        wanted = f"{key} to be {' or '.join(map(repr, fixed[key]))}" if fixed[key] else f"no {key}"
        raise Error(f"expected {wanted} in the quantization config, but got {value!r:.200}")


def group_block(size: Any) -> Block:
    return 1, None if size == -1 else size


def join_scaled(data: Tensor, scales: Tensor, block: Block, zeros: Any = None) -> QuantizedTensor:
    """FP8 or INT8 codes. Scales that are bytes are E8M0."""
    code = name_type(data.dtype)
    expect_one_of("the type of the codes", code, ("float8_e4m3fn", "float8_e5m2", "int8"))
    scale = "float8_e8m0fnu" if scales.dtype == torch.uint8 else name_type(scales.dtype)
    format = Format(code, block, scale, has_zero_points=zeros is not None)
    return QuantizedTensor(format, data, scales, zero_points=zeros)


def _sort_groups(groups: Tensor | None, columns: int, block: Block) -> Tensor | None:
    """The order of the columns in which each group is contiguous, unless they have it."""
    if groups is None:
        return None
    regular = torch.arange(columns, device=groups.device) // (block[1] or columns)
    found, order = groups.long().flatten().sort(stable=True)
    if not torch.equal(found, regular):
        raise Error(
            f"expected a g_idx that puts {columns} columns in groups of {block[1] or columns}, "
            f"but got {len(found)} in {len(found.unique())} groups of other sizes or numbers"
        )
    return None if torch.equal(groups.long(), regular) else order


def join_grouped(
    words: Tensor, columns: int, bits: int, block: Block, scales: Tensor, zeros: Any, groups: Any
) -> Weight:
    """Integers in rows of 32-bit words. Their producers multiply by rounded weights."""
    order = _sort_groups(groups, columns, block)
    format, zeros = describe_fields(bits, block, scales, zeros)
    if order is None and bits in (2, 4, 8) and columns * bits % 32 == 0:
        # The words are the bytes that qgemm reads.
        data = words.contiguous().flatten().view(torch.uint8).view(len(words), -1)
        shape = len(words), columns
        weight = QuantizedTensor(format, data, scales, zero_points=zeros, shape=shape)
    else:
        pieces = (unpack(rows, bits, columns) for rows in split_rows(words))
        if order is not None:
            pieces = (piece.gather(1, order.expand(piece.shape)) for piece in pieces)
        weight = from_codes(format, pieces, scales, zero_points=zeros)
    return Weight(weight, None if order is None else order.int(), is_rounded=True)
