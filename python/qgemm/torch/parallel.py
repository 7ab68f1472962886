"""Linears whose weight is spread over the processes of a `torch.distributed` group."""

from dataclasses import replace
from typing import Any

import torch
import torch.distributed as dist

from qgemm.errors import Error
from qgemm.formats.sharding import shard
from qgemm.formats.tensor import QuantizedTensor
from qgemm.torch._parts import Tensor
from qgemm.torch.modules import QuantizedLinear, Weight


def _take_own(vector: Tensor | None, group: Any) -> Tensor | None:
    if vector is None:
        return None
    return vector.tensor_split(dist.get_world_size(group))[dist.get_rank(group)].clone()


def _shard_weight(weight: QuantizedTensor | Weight, dim: int, group: Any) -> Weight:
    weight = weight if isinstance(weight, Weight) else Weight(weight)
    own = shard(weight.quantized, dim, dist.get_rank(group), dist.get_world_size(group))
    return replace(weight, quantized=own)


class ColumnParallelLinear(QuantizedLinear):
    """Keeps this process's share of the outputs, out of the whole weight and bias.

    With `gather`, every process returns all outputs.
    """

    def __init__(
        self,
        weight: QuantizedTensor | Weight,
        bias: Tensor | None = None,
        *,
        group: Any = None,
        gather: bool = False,
    ):
        super().__init__(_shard_weight(weight, 0, group), _take_own(bias, group))
        self.group, self.gather, self.is_fusable = group, gather, not gather

    def forward(self, x: Tensor) -> Tensor:
        y = super().forward(x)
        if not self.gather:
            return y
        shares = [torch.empty_like(y) for _ in range(dist.get_world_size(self.group))]
        dist.all_gather(shares, y, self.group)
        return torch.cat(shares, -1)


class RowParallelLinear(QuantizedLinear):
    """Keeps this process's share of the inputs, takes that share of `x`, and sums over the group.

    Each process's sum is rounded to the type of `x` before they are added.
    """

    def __init__(
        self, weight: QuantizedTensor | Weight, bias: Tensor | None = None, *, group: Any = None
    ):
        own = _shard_weight(weight, 1, group)
        if own.input_order is not None:
            raise Error("expected a weight without input_order, whose groups would span processes")
        own = replace(own, input_scales=_take_own(own.input_scales, group))
        super().__init__(own, bias if dist.get_rank(group) == 0 else None)
        self.group, self.is_fusable = group, False

    def forward(self, x: Tensor) -> Tensor:
        y = super().forward(x)
        dist.all_reduce(y, group=self.group)
        return y
