"""MLPs whose first projections and activation are one kernel, as long as that changes nothing."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import torch
from torch.nn.modules import module as all_modules

from qgemm import epilogue
from qgemm.errors import Error
from qgemm.ops.product import check_product
from qgemm.runtime.eager import EagerCalls
from qgemm.torch._chain import run_product
from qgemm.torch._classes import Module, combine, get_own_class, is_altered
from qgemm.torch._holder import is_eager, wants_gradient
from qgemm.torch._parts import Tensor
from qgemm.torch._products import follow_autocast, prepare_fused_linear
from qgemm.torch._tracing import Reads, Trace
from qgemm.torch.modules import ARRANGEMENT, STATIC, QuantizedLinear


@dataclass
class _Plan:
    """How to run an MLP, and all that this relies on. Without an epilogue, `problem` says why it
    runs unfused. `half` is the format of gate and of up, if one weight has both."""

    reads: list[Reads]
    firsts: list[QuantizedLinear] = field(default_factory=list)
    skipped: list[Module] = field(default_factory=list)
    last: str = ""
    epilogue: str | None = None
    half: str | None = None
    problem: str | None = None
    revisions: list[object] = field(default_factory=list)
    versions: list[int] = field(default_factory=list)
    calls: EagerCalls = field(default_factory=EagerCalls)

    def list_versions(self) -> list[int]:
        """They count the writes to vectors that gate and up must have in common."""
        linears = [m for m in self.firsts if m._is_arranged or m._static]
        vectors = [getattr(m, name) for m in linears for name in (*ARRANGEMENT, *STATIC)]
        return [v._version for v in vectors if v is not None and not v.is_inference()]

    def holds(self, mlp: Module) -> bool:
        for reads in self.reads:
            if not reads.still_hold(mlp):
                return False
        for linear, revision in zip(self.firsts, self.revisions, strict=True):
            if linear._revision is not revision:
                return False
        return (
            not self.versions
            or torch.compiler.is_compiling()
            or self.versions == self.list_versions()
        )

    def skips_hooks(self) -> bool:
        """Whether anyone waits for a call of a module that the kernel stands for."""
        if all_modules._global_forward_hooks or all_modules._global_forward_pre_hooks:
            return True
        return any(map(is_altered, self.skipped))

    def list_operands(self) -> tuple[list[Tensor], list[str], list[Tensor]]:
        parts = [part for linear in self.firsts for part in linear._list_parts()]
        biases = [linear.bias for linear in self.firsts if linear.bias is not None]
        if self.half is None:
            return parts, [linear._formats["weight"] for linear in self.firsts], biases
        # A scale of all rows has the extent 1 there.
        pairs = [part.chunk(2) if part.ndim and len(part) > 1 else (part, part) for part in parts]
        halves = [pair[i] for i in (0, 1) for pair in pairs]
        return halves, [self.half] * 2, [half for bias in biases for half in bias.chunk(2)]

    def run(self, x: Tensor) -> Tensor:
        first = self.firsts[0]
        x = first.arrange_input(x)
        parts, formats, biases = self.list_operands()
        static = [getattr(first, name) for name in first._static]
        arguments: Any = parts, formats, self.epilogue, biases, *first._choice, static or None
        if not is_eager(x) or any([linear._parameters for linear in self.firsts]):
            return torch.ops.qgemm.fused_linear(x, *arguments)
        return run_product(
            self.calls,
            follow_autocast(x),
            parts + biases + static,
            lambda x, **given: prepare_fused_linear(x, *arguments, **given),
        )


def _are_same(a: Tensor | None, b: Tensor | None) -> bool:
    if a is None or b is None or a.is_meta or b.is_meta:
        return a is b
    return bool(a.device == b.device and torch.equal(a, b))


def _check_together(linears: Sequence[Module]) -> None:
    if not all(isinstance(linear, QuantizedLinear) and linear.is_fusable for linear in linears):
        raise Error(
            "expected plain QuantizedLinear modules that need no communication and are not "
            f"batch invariant, but got {', '.join(type(linear).__name__ for linear in linears)}"
        )
    first = linears[0]
    check_product((first.in_features,), [linear._specs["weight"].shape for linear in linears])
    for other in linears[1:]:
        if other._choice != first._choice:
            raise Error("expected the same options for gate and up, but got two")
        for name in (*ARRANGEMENT, *first._static, *other._static):
            if not _are_same(getattr(first, name), getattr(other, name)):
                raise Error(f"expected the same {name} for gate and up, but got two")


def _describe_half(linear: QuantizedLinear) -> str:
    spec = linear._specs["weight"]
    rows, columns = spec.shape
    if spec.scale_layout != "row" or rows % (2 * (spec.format.block_for(2)[0] or 1)):
        raise Error(f"expected gate and up to share no block of scales, but got {spec}")
    return replace(spec, shape=(rows // 2, columns)).json


def _complete(
    plan: _Plan, activation: Callable[..., Any], is_split: bool, fast_math: bool = False
) -> None:
    _check_together(plan.firsts)
    plan.half = _describe_half(plan.firsts[0]) if is_split else None
    biased = [linear.bias is not None for linear in plan.firsts] * (1 + is_split)

    def add_biases(*values: Any) -> Any:
        sums, biases = values[: len(biased)], iter(values[len(biased) :])
        return activation(
            *(y + next(biases) if b else y for y, b in zip(sums, biased, strict=True))
        )

    plan.epilogue = epilogue.trace(add_biases, len(biased) + sum(biased), fast_math)


def list_layers(module: Module) -> list[str]:
    """The children that have tensors of their own."""
    return [
        name
        for name, child in module._modules.items()
        if child is not None
        and next(iter([*child.parameters(), *child.buffers()]), None) is not None
    ]


def _follow_forward(mlp: Module, plan: _Plan) -> None:
    """Completes the plan with what the `forward` of the module's own class does."""
    trace = Trace(mlp, rank=3)
    plan.reads, x, y = trace.reads, trace.draw(1), trace.draw(1)

    def stand_for(name: str) -> Callable[[Any], Any]:
        def call(given: Any) -> Tensor:
            layer = mlp._modules[name]
            if plan.last:
                trace.refuse(f"it calls {name} after {plan.last}")
            if given is not x:
                trace.conclude(given)
                plan.last = name
                return y
            if not isinstance(layer, QuantizedLinear):
                trace.refuse(f"its {name} is not quantized")
            plan.firsts.append(layer)
            return trace.add_sums(layer.out_features)

        return call

    if trace.run("forward", x, {name: stand_for(name) for name in list_layers(mlp)}) is not y:
        trace.refuse("it does not end in a projection")
    if not plan.last or trace.is_interleaved:
        trace.refuse("it interleaves gate and up" if plan.last else "it has no last projection")
    _complete(plan, trace, trace.is_interleaved is not None)


class FusedMLP(torch.nn.Module):
    """An MLP that keeps its class and its children. All but its last projection is one kernel.

    It runs its own `forward` whenever that could give another result: while a child is hooked or
    is no plain `QuantizedLinear`, and when a gradient is wanted.
    """

    _plan: _Plan

    def _fill(self, plan: _Plan) -> None:
        _follow_forward(self, plan)

    def _run_unfused(self, *arguments: Any, **options: Any) -> Any:
        return get_own_class(self).forward(self, *arguments, **options)

    def _refresh(self, *_: Any) -> None:
        if not self._plan.holds(self):
            self._plan = _make_plan(self._fill)

    def _start(self, plan: _Plan) -> None:
        self._plan = plan
        # A compiled call cannot make a plan, so each change that is seen makes one at once.
        self.register_load_state_dict_post_hook(FusedMLP._refresh)

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name != "_plan" and "_plan" in self.__dict__:
            self._refresh()

    def _apply(self, function: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        super()._apply(function, recurse)._refresh()
        return self

    def train(self, mode: bool = True) -> Self:
        super().train(mode)._refresh()
        return self

    def forward(self, *arguments: Any, **options: Any) -> Any:
        plan = self._plan
        if not plan.holds(self):
            if torch.compiler.is_compiling():
                return self._run_unfused(*arguments, **options)
            self._plan = plan = _make_plan(self._fill)
        if (
            plan.epilogue is None
            or len(arguments) != 1
            or options
            or not isinstance(arguments[0], torch.Tensor)
            or plan.skips_hooks()
            or wants_gradient(arguments[0])
        ):
            return self._run_unfused(*arguments, **options)
        return getattr(self, plan.last)(plan.run(arguments[0]))


def _make_plan(fill: Callable[[_Plan], None]) -> _Plan:
    plan = _Plan([])
    try:
        fill(plan)
    except Error as error:
        plan.problem = str(error)
    plan.skipped = [each.module for each in plan.reads if each.module is not None] + plan.firsts
    plan.revisions = [linear._revision for linear in plan.firsts]
    plan.versions = plan.list_versions()
    return plan


def _swiglu(gate: Any, up: Any) -> Any:
    return epilogue.silu(gate) * up


class GatedMLP(FusedMLP):
    """`down_proj(activation(gate_proj(x), up_proj(x)))`, with all but `down_proj` in one kernel.

    `activation` is an epilogue.
    """

    def __init__(
        self,
        gate_proj: QuantizedLinear,
        up_proj: QuantizedLinear,
        down_proj: Any,
        activation: Callable[..., Any] = _swiglu,
        *,
        fast_math: bool = False,
    ):
        super().__init__()
        self.gate_proj, self.up_proj, self.down_proj = gate_proj, up_proj, down_proj
        self.activation, self._fast_math = activation, fast_math
        self._start(_make_plan(self._fill))
        is_subclass = any(
            isinstance(linear, QuantizedLinear)
            and not get_own_class(linear).__module__.startswith("qgemm.")
            for linear in (gate_proj, up_proj)
        )
        if self._plan.problem and not is_subclass:
            raise Error(self._plan.problem)

    def _fill(self, plan: _Plan) -> None:
        if hasattr(self, "own_class"):
            return super()._fill(plan)
        pair = [self.gate_proj, self.up_proj]
        functions = {} if "activation" in self._modules else {"activation": self.activation}
        plan.reads = [Reads(None, dict(self._modules), functions=functions)]
        plan.firsts = [linear for linear in pair if isinstance(linear, QuantizedLinear)]
        plan.last = "down_proj"
        _check_together(pair)
        _complete(plan, self.activation, False, self._fast_math)

    def _run_unfused(self, *arguments: Any, **options: Any) -> Any:
        if hasattr(self, "own_class"):
            return super()._run_unfused(*arguments, **options)
        (x,) = *arguments, *options.values()
        gate, up = self.gate_proj(x), self.up_proj(x)
        return self.down_proj(self.activation(gate.float(), up.float()).to(gate.dtype))


def find_problem(mlp: Module) -> str | None:
    """Why a module is not fused, or would not be."""
    if isinstance(mlp, FusedMLP):
        mlp._refresh()
        return mlp._plan.problem
    if "forward" in vars(mlp):
        return "it has a forward of its own"
    return _make_plan(lambda plan: _follow_forward(mlp, plan)).problem


def fuse(mlp: Module) -> None:
    """Makes a module a `FusedMLP`, or a `GatedMLP`, if its `forward` is shown to be one."""
    ours = "_plan", "_fill", "_run_unfused", "_refresh", "_start"
    if "forward" in vars(mlp) or any(hasattr(mlp, name) for name in ours):
        return
    plan = _make_plan(lambda plan: _follow_forward(mlp, plan))
    if plan.epilogue is not None:
        is_gated = plan.half is not None or len(plan.firsts) > 1
        mlp.__class__ = combine(GatedMLP if is_gated else FusedMLP, type(mlp), False)
        mlp._start(plan)
