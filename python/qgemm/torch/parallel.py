"""Modules whose weights are spread over the processes of a `torch.distributed` group."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
import torch.distributed as dist

from qgemm.errors import Error
from qgemm.formats.format import expect_one_of
from qgemm.formats.sharding import shard
from qgemm.formats.tensor import QuantizedTensor
from qgemm.ops.moe.routing import EMPTY
from qgemm.ops.product import check_product
from qgemm.torch._gradients import refuse_gradient
from qgemm.torch._parts import Tensor
from qgemm.torch.experts import PREFIXES, QuantizedExperts, follow_gate
from qgemm.torch.modules import (
    QuantizedLinear,
    Weight,
    arrange,
    as_weight,
    check_arrangement,
    check_tensor,
)

_GATHERED = ("gathered_rotation", "gathered_scales", "gathered_order")


def _take_own(vector: Tensor | None, group: Any) -> Tensor | None:
    if vector is None:
        return None
    return vector.tensor_split(dist.get_world_size(group))[dist.get_rank(group)].clone()


def _shard_weight(
    weight: Weight, dim: int, group: Any, segments: int | Sequence[int] = 1
) -> Weight:
    rank, count = dist.get_rank(group), dist.get_world_size(group)
    own = shard(weight.quantized, dim, rank, count, segments=segments)
    return replace(weight, quantized=own)


def _gather(share: Tensor, group: Any, segments: Sequence[int] | None = None) -> Tensor:
    shares = [torch.empty_like(share) for _ in range(dist.get_world_size(group))]
    dist.all_gather(shares, share, group)
    pieces = [each.split(segments or share.shape[-1], -1) for each in shares]
    return torch.cat([piece for segment in zip(*pieces, strict=True) for piece in segment], -1)


class ColumnParallelLinear(QuantizedLinear):
    """Keeps this process's share of the outputs, out of the whole weight and bias.

    With `gather`, every process returns all outputs. It keeps a share of each of the `segments`,
    as `qgemm.shard` does. `options` are those of `QuantizedLinear`.
    """

    _is_product = True

    def __init__(
        self,
        weight: QuantizedTensor | Weight,
        bias: Tensor | None = None,
        *,
        group: Any = None,
        gather: bool = False,
        segments: int | Sequence[int] = 1,
        **options: Any,
    ):
        whole = as_weight(weight)
        own, rows = _shard_weight(whole, 0, group, segments), whole.quantized.shape[0]
        sizes = list(segments) if isinstance(segments, Sequence) else [rows // segments] * segments
        check_tensor("bias", bias, (rows,))
        if bias is not None:
            bias = torch.cat([_take_own(segment, group) for segment in bias.split(sizes)])
        super().__init__(own, bias, **options)
        self.group, self.gather = group, gather
        self._segments = [size // dist.get_world_size(group) for size in sizes]

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name == "gather":
            self._revision = object()

    @property
    def is_fusable(self) -> bool:
        return super().is_fusable and not self.gather

    def forward(self, input: Tensor) -> Tensor:
        # The gradient of this share would lack the others'.
        y = super().forward(refuse_gradient(input, "a ColumnParallelLinear"))
        return _gather(y, self.group, self._segments) if self.gather else y


class RowParallelLinear(QuantizedLinear):
    """Keeps this process's share of the inputs, takes that share of `x`, and sums over the group.

    Each process's sum is rounded to the type of `x` before they are added. An `input_order` or an
    `input_rotation` mixes the shares, so the processes then gather `x` first.
    """

    def __init__(
        self,
        weight: QuantizedTensor | Weight,
        bias: Tensor | None = None,
        *,
        group: Any = None,
        **options: Any,
    ):
        whole = as_weight(weight)
        own, order, scales = _shard_weight(whole, 1, group), whole.input_order, whole.input_scales
        check_arrangement(whole)
        rotation, columns = whole.input_rotation, own.quantized.shape[1]
        if order is None and rotation is not None and columns % len(rotation):
            order = torch.arange(whole.quantized.shape[1])
        if order is None:
            own = replace(own, input_scales=_take_own(scales, group))
        else:
            own = replace(own, input_order=None, input_scales=None, input_rotation=None)
        super().__init__(own, bias if dist.get_rank(group) == 0 else None, **options)
        self.group = group
        gathered = [None] * 3 if order is None else [rotation, scales, _take_own(order, group)]
        for name, tensor in zip(_GATHERED, gathered, strict=True):
            self._hold_beside(name, tensor, is_exact=name != "gathered_scales")

    def forward(self, input: Tensor) -> Tensor:
        x = refuse_gradient(input, "a RowParallelLinear")
        if self.gathered_order is not None:
            check_product(tuple(x.shape), [(self.out_features, self.in_features)])
            whole = _gather(x.contiguous(), self.group)
            x = arrange(whole, self.gathered_rotation, self.gathered_scales, self.gathered_order)
        y = super().forward(x)
        dist.all_reduce(y, group=self.group)
        return y


class ParallelExperts(QuantizedExperts):
    """Keeps this process's share of a `QuantizedExperts`, and sums over the group.

    Every process passes the same tokens and picks. With `split="experts"` it has some of the
    experts, and with `split="hidden"` some hidden units of each. Each process's sum is rounded to
    the type of `x` before they are added.
    """

    def __init__(self, whole: QuantizedExperts, split: str = "experts", *, group: Any = None):
        expect_one_of("split", split, ("experts", "hidden"))
        if not isinstance(whole, QuantizedExperts) or isinstance(whole, ParallelExperts):
            raise Error(f"expected a whole QuantizedExperts, but got {type(whole).__name__}")
        if not whole._is_current():
            whole.follow(follow_gate(whole))
        rank, count = dist.get_rank(group), dist.get_world_size(group)
        weights = []
        options: dict[str, Any] = {"gated": whole._is_gated, "empty_slots": whole._has_empty_slots}
        for name, dim in zip(whole._specs, (0, 0) if split == "experts" else (1, 2), strict=True):
            segments = 2 if dim == 1 and whole._is_gated and whole._interleave is None else 1
            weights.append(shard(whole._join(name), dim, rank, count, segments=segments))
            factors, bias = getattr(whole, f"{name}_factors"), getattr(whole, f"{name}_bias")
            if dim == 0:
                factors, bias = _take_own(factors, group), _take_own(bias, group)
            elif dim == 1 and bias is not None:
                bias = bias.unflatten(1, (segments, count, -1))[:, :, rank].flatten(1).clone()
            elif rank:
                bias = None
            short = PREFIXES[name]
            options |= {f"{short}_scales": factors, f"{short}_bias": bias}
        super().__init__(
            weights[0], weights[1], whole._epilogue, interleave=whole._interleave, **options
        )
        self._dtype, self._numerics = whole._dtype, dict(whole._numerics)
        self._take_on(whole._buffers, "", *(f"{name}_activation_scale" for name in whole._specs))
        self._settle()
        self.group, self.split = group, split
        if split == "experts":
            places = torch.full((count, self.num_experts), EMPTY, dtype=torch.int32)
            places[rank] = torch.arange(self.num_experts)
            self._hold_beside("expert_map", places.flatten(), is_exact=True)

    def forward(self, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
        y = self._multiply_all(hidden_states, top_k_index, top_k_weights)
        dist.all_reduce(y, group=self.group)
        return y
