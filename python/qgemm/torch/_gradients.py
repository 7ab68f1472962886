"""A gradient through an op is right, or the backward pass fails."""

from collections.abc import Callable
from typing import Any

import torch

from qgemm.errors import Error
from qgemm.torch._parts import Tensor


# An op fails only when it runs. `torch.compile` traces the backward pass even if none follows.
@torch.library.custom_op("qgemm::_refuse_gradient", mutates_args=())
def _refuse(gradient: torch.Tensor, place: str) -> torch.Tensor:
    raise Error(f"expected no gradient through {place}, which has none; detach its inputs")


@_refuse.register_fake
def _refuse_fake(gradient: Tensor, place: str) -> Tensor:
    return gradient.new_empty((), dtype=torch.float32)


class _Barrier(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, place: str, *sources: Tensor) -> Tensor:
        context.place, context.shapes = place, [each.shape for each in (x, *sources)]
        return x.view_as(x)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        own, *others = map(_refuse(gradient, context.place).expand, context.shapes)
        return own, None, *others


def refuse_gradient(x: Tensor, place: str, *sources: Tensor) -> Tensor:
    """`x`, but a backward pass that reaches it fails. It follows from `sources`, unseen."""
    needy = [each for each in sources if each.requires_grad]
    return _Barrier.apply(x, place, *needy) if x.requires_grad or needy else x


def _find_shapes(value: Any) -> Any:
    return list(map(_find_shapes, value)) if isinstance(value, list) else getattr(value, "shape", 0)


def register_gradient(name: str, library: Any) -> None:
    """Only `linear` has gradients: of its bias, and of an `x` that it does not quantize."""

    def remember(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.shapes = [_find_shapes(each) for each in inputs]
        if name == "linear":
            x, parts, ctx.format, _, ctx.activations, _, round_weights, *_ = inputs
            ctx.decoded = x.dtype if round_weights else torch.float32
            ctx.save_for_backward(*parts)

    def backward(ctx: Any, gradient: Any) -> tuple[Any, ...]:
        def refuse(is_needed: Any, shape: Any) -> Any:
            if isinstance(is_needed, list):
                return list(map(refuse, is_needed, shape))
            if not is_needed:
                return None
            given = gradient if isinstance(gradient, list) else [gradient]
            first = next(each for each in given if each is not None)
            return _refuse(first, f"torch.ops.qgemm.{name}").expand(shape)

        needs, known = list(ctx.needs_input_grad), {}
        if name == "linear" and needs[0] and ctx.activations is None:
            weight = torch.ops.qgemm.dequantize(list(ctx.saved_tensors), ctx.format, ctx.decoded)
            known[0] = gradient.to(ctx.decoded) @ weight
        if name == "linear" and any(needs[3:4]):
            known[3] = gradient.float().sum_to_size(ctx.shapes[3])
        return tuple(
            known[i] if i in known else refuse(need, ctx.shapes[i]) for i, need in enumerate(needs)
        )

    torch.library.register_autograd(f"qgemm::{name}", backward, setup_context=remember, lib=library)


def skip_idle_autograd(name: str, real: Callable[..., Any], backend: str, library: Any) -> None:
    """Calls `real` at once if no gradient is wanted and only the back end comes after autograd.
    A second dispatch from Python would take as long as the launch."""
    key = f"Autograd{backend}"
    general = torch.library.get_kernel(f"qgemm::{name}", key)
    own, last = (torch.DispatchKeySet(getattr(torch.DispatchKey, each)) for each in (key, backend))
    plain = (own | last).raw_repr()

    def run(keys: Any, *arguments: Any) -> Any:
        if keys.raw_repr() != plain or (
            torch.is_grad_enabled() and torch._C._any_requires_grad(*arguments)
        ):
            return general.call_boxed(keys, *arguments)
        return real(*arguments)

    library.impl(name, run, key, with_keyset=True)
