"""The experts of a mixture, as a module on `qgemm.moe`."""

import json
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import torch

from qgemm.errors import Error
from qgemm.formats.format import Format
from qgemm.ops.moe.call import SwiGLU, trace_activation
from qgemm.ops.moe.routing import EMPTY
from qgemm.runtime.eager import EagerCalls
from qgemm.torch._classes import Module, get_own_class, is_altered
from qgemm.torch._holder import Holder, is_eager, wants_gradient
from qgemm.torch._numerics import (
    ActivationsOption,
    Numerics,
    choose_order,
    find_chip,
    resolve,
    spell,
)
from qgemm.torch._parts import Tensor, read_format
from qgemm.torch._products import MOE_OPTIONS, describe_moe, follow_autocast, prepare_moe
from qgemm.torch._stacking import ExpertWeights, stack
from qgemm.torch._tracing import Reads, Trace
from qgemm.torch._views import TensorView
from qgemm.torch.modules import check_tensor

# The parameters of experts with a gate, and of those without one.
PROJECTIONS = {True: ("gate_up_proj", "down_proj"), False: ("up_proj", "down_proj")}
# How the options of `qgemm.moe` start for each.
PREFIXES = {"gate_up_proj": "gate_up", "up_proj": "gate_up", "down_proj": "down"}
# Its options for the format of each one's input, and for its global scale.
_ENCODINGS = {"gate_up": ("inputs", "input_scale"), "down": ("hidden", "hidden_scale")}
_SWIGLU = SwiGLU()
# With this recipe, a global scale is the only one.
_UNIT_SCALES = json.dumps({"scale": "1"})


class Layout(NamedTuple):
    """How experts of `transformers` hold their weights. Transposed ones are [E, K, N].

    Batched ones take no picks, but as many rows for each expert.
    """

    has_gate: bool
    has_bias: bool
    is_transposed: bool
    is_batched: bool = False

    @property
    def names(self) -> tuple[str, str]:
        return PROJECTIONS[self.has_gate]


def find_layout(module: Module) -> Layout | None:
    """None unless the module follows the experts interface, or is the one that is batched."""
    flags = Layout._fields[:3]
    if all(hasattr(module, name) for name in (*flags, "_apply_gate")):
        return Layout(*(getattr(module, name) for name in flags))
    own = get_own_class(module)
    if own.__name__ == "Llama4TextExperts" and own.__module__.startswith("transformers."):
        return Layout(has_gate=True, has_bias=False, is_transposed=True, is_batched=True)
    return None


def get_layout(module: Module) -> Layout:
    if (layout := find_layout(module)) is None:
        raise Error(f"expected experts of transformers, but got a {type(module).__name__}")
    return layout


def _apply_usual_gate(module: Module, sums: Tensor) -> Tensor:
    gate, up = sums.chunk(2, -1)
    return up * module.act_fn(gate)


def follow_gate(module: Module) -> Trace:
    """What the experts of `transformers` do between their products."""
    trace, layout = Trace(module, rank=2), get_layout(module)
    sums = trace.add_sums(getattr(module, layout.names[0]).shape[2 if layout.is_transposed else 1])
    method = "_apply_gate" if layout.has_gate else "act_fn"
    trace.conclude(trace.run(_apply_usual_gate if layout.is_batched else method, sums, {}))
    if layout.has_gate and trace.is_interleaved is None:
        trace.refuse("it does not split the result of its projection into gate and up")
    if not layout.has_gate and trace.is_interleaved is not None:
        trace.refuse("it splits the result of its projection, but has no gate")
    return trace


def _fit_to_rows(format: Format, is_static: bool) -> Format:
    """Rows are sorted after they are encoded, so no block may span two."""
    format = replace(format, block=(1, format.block[-1]))
    return replace(format, has_global_scale=True) if is_static else format


class QuantizedExperts(Holder):
    """`qgemm.moe(x, experts, weights, gate_up, down, activation)` with the weights held.

    `gate_up` is [E, 2 * H, K] and `down` is [E, N, H]. Each may also be a list with a matrix for
    each expert, or a pair of gate and up. `activations` is as for `QuantizedLinear`, and the other
    options are those of `qgemm.moe`.
    """

    # The parameters that it replaced were [E, K, N].
    _was_transposed = False

    def __init__(
        self,
        gate_up: ExpertWeights,
        down: ExpertWeights,
        activation: Callable[..., Any] | str = _SWIGLU,
        *,
        gated: bool = True,
        empty_slots: bool = False,
        interleave: int | None = None,
        gate_up_scales: Tensor | None = None,
        gate_up_bias: Tensor | None = None,
        down_scales: Tensor | None = None,
        down_bias: Tensor | None = None,
        activations: ActivationsOption = None,
        expert_map: Tensor | None = None,
        batch_invariant: bool = False,
    ):
        super().__init__()
        self._start(torch.get_default_dtype() if gate_up_bias is None else gate_up_bias.dtype)
        self._numerics: dict[str, Numerics] = {}
        self._is_gated, self._has_empty_slots = bool(gated), bool(empty_slots)
        first, second = PROJECTIONS[self._is_gated]
        self._add(first, gate_up, gate_up_scales, gate_up_bias, activations)
        self._add(second, down, down_scales, down_bias, activations)
        self._hold_beside("expert_map", expert_map, is_exact=True)
        self._numerics[first] = replace(
            self._numerics[first], batch_invariant=bool(batch_invariant)
        )
        self.num_experts, _, columns = self._specs[first].shape
        self._interleave, self._epilogue = interleave, trace_activation(activation, False, gated)
        self._reads: list[Reads] = []
        self._settle()
        # A mistake shows now, and not in the first call.
        x = torch.empty(0, columns, dtype=torch.float32, device=self._get_device())
        describe_moe(x, x.new_empty(0, 1).int(), x.new_empty(0, 1), *self._list_arguments())

    def _add(
        self,
        name: str,
        given: ExpertWeights,
        scales: Tensor,
        bias: Tensor,
        option: ActivationsOption,
    ) -> None:
        weight, factors = stack(given, name)
        experts, rows, _ = weight.quantized.shape
        check_tensor(f"the bias of {name}", bias, (experts, rows))
        check_tensor(f"the scales of {name}", scales, (experts,), (experts, 1), (experts, 2))
        if scales is not None:
            scales = scales.reshape(experts, -1)
            factors = scales if factors is None else scales * factors
        numerics, (scale, zero_point) = resolve(weight.activations, option)
        self._hold(name, weight.quantized)
        self._hold_beside(f"{name}_bias", bias)
        self._hold_beside(f"{name}_factors", factors, is_exact=True)
        static = scale.float() if scale is not None and zero_point is None else None
        self._hold_beside(f"{name}_activation_scale", static, is_exact=True)
        self._numerics[name] = replace(numerics, may_round=weight.is_rounded)

    def _settle(self) -> None:
        chip = find_chip(self._get_device())
        choices = {
            n: self._numerics[n].choose(spec.format, chip, self._dtype)
            for n, spec in self._specs.items()
        }
        self._rounds = all(choice.round_weights for choice in choices.values())
        formats = {}
        for name, choice in choices.items():
            joint = choice._replace(round_weights=self._rounds)
            self._reorder(name, choose_order(self._specs[name], joint, chip, self._dtype))
            if choice.activations:
                formats[name] = read_format(choice.activations).format
        # Both encodings have one recipe, so a whole tensor's scale is static in both or neither.
        is_static = all(
            not any(format.block) and getattr(self, f"{name}_activation_scale") is not None
            for name, format in formats.items()
        )
        self._is_invariant = any(choice.batch_invariant for choice in choices.values())
        self._options: dict[str, Any] = {}
        self._static = {}
        for name, format in formats.items():
            option, scale = _ENCODINGS[PREFIXES[name]]
            self._options[option] = spell(_fit_to_rows(format, is_static))
            if is_static or format.has_global_scale:
                self._static[scale] = f"{name}_activation_scale"
        if len(recipes := {_UNIT_SCALES if is_static else choices[n].recipe for n in formats}) == 1:
            self._options["recipe"] = recipes.pop()
        self._calls = EagerCalls()

    def get_activations(self) -> str | None:
        return self._options.get("inputs")

    def _view(self, name: str) -> TensorView:
        if name not in self._specs:
            raise AttributeError(name)
        return TensorView(self, name, self._was_transposed)

    gate_up_proj = property(lambda self: self._view("gate_up_proj"))
    up_proj = property(lambda self: self._view("up_proj"))
    down_proj = property(lambda self: self._view("down_proj"))

    def _decode(self, name: str) -> Tensor:
        factors, parts = getattr(self, f"{name}_factors"), self._list_parts(name)
        if factors is None:
            return torch.ops.qgemm.dequantize(parts, self._formats[name], self._dtype)
        matrices = torch.ops.qgemm.dequantize(parts, self._formats[name])
        rows, count = matrices.shape[1], factors.shape[1]
        turns = torch.arange(rows, device=factors.device) // (self._interleave or rows // count)
        return (matrices * factors[:, turns % count, None]).to(self._dtype)

    def _save_to_state_dict(self, state: dict[str, Tensor], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(state, prefix, keep_vars)
        for name in self._specs:
            state[f"{prefix}{name}_options"] = self._numerics[name].store()

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *rest: Any) -> None:
        for name in self._specs:
            if (stored := state.pop(f"{prefix}{name}_options", None)) is not None:
                self._numerics[name] = Numerics.read(stored)
                self._take_on(state, prefix, f"{name}_factors", f"{name}_activation_scale")
        super()._load_from_state_dict(state, prefix, *rest)

    def _list_arguments(self, real: str | None = None) -> list[Any]:
        """Those of the op that follow the routing. Unquantized hidden rows are `real`."""
        named = {
            "interleave": self._interleave,
            "hidden": real,
            "round_weights": self._rounds,
            "gated": self._is_gated,
            "empty_slots": self._has_empty_slots,
            "expert_map": self.expert_map,
            "batch_invariant": self._is_invariant,
            **self._options,
        }
        arguments: list[Any] = []
        for name in self._specs:
            arguments += self._list_parts(name), self._formats[name]
            factors, short = getattr(self, f"{name}_factors"), PREFIXES[name]
            named[f"{short}_scales"] = (
                factors if factors is None or factors.shape[1] > 1 else factors[:, 0]
            )
            named[f"{short}_bias"] = getattr(self, f"{name}_bias")
        named |= {option: getattr(self, key) for option, key in self._static.items()}
        options = [named.get(name, default) for name, (_, default) in MOE_OPTIONS.items()]
        return [*arguments, self._epilogue, *options]

    def _multiply_all(self, x: Tensor, experts: Tensor, weights: Tensor) -> Tensor:
        given, x = x.dtype, follow_autocast(x)
        real = str(x.dtype).removeprefix("torch.")
        if not is_eager(x) or self._parameters or wants_gradient(weights):
            return torch.ops.qgemm.moe(x, experts, weights, *self._list_arguments(real)).to(given)
        experts, weights = experts.contiguous(), weights.contiguous()
        y = self._calls.run(
            x,
            [experts, weights, *[t for t in self._buffers.values() if t is not None]],
            lambda x: prepare_moe(x, experts, weights, *self._list_arguments(real)),
            (self._epilogue, self._interleave),
        )
        return y.to(given)

    def _is_current(self) -> bool:
        """Whether the epilogue still is what the module's own Python does."""
        for reads in self._reads:
            if not reads.still_hold(self) or (
                reads.module is not None and is_altered(reads.module)
            ):
                return False
        return True

    def follow(self, trace: Trace) -> None:
        """Takes the activation from the module's own Python, and watches what that has read."""
        self._epilogue = trace_activation(trace, False, self._is_gated)
        self._interleave, self._reads = 1 if trace.is_interleaved else None, trace.reads

    def _run_decoded(self, problem: Error, *arguments: Tensor) -> Tensor:
        if self._options:
            raise Error(
                f"expected an activation that a kernel can apply to quantized rows, but {problem}"
            )
        plain = object.__new__(get_own_class(self))
        vars(plain).update(vars(self))
        vars(plain).update({name: getattr(self, name).clone() for name in self._specs})
        return plain.forward(*arguments)

    def _run(self, arguments: tuple[Tensor, ...], multiply: Callable[..., Tensor]) -> Tensor:
        if not self._is_current():
            try:
                self.follow(follow_gate(self))
            except Error as problem:
                return self._run_decoded(problem, *arguments)
        return multiply(*arguments)

    def forward(self, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
        return self._run((hidden_states, top_k_index, top_k_weights), self._multiply_all)


class BatchedExperts(QuantizedExperts):
    """Takes a run of rows for each expert. A token that did not pick it has a row of zeros there,
    which gives zeros again, and so is skipped."""

    def _multiply_runs(self, x: Tensor) -> Tensor:
        runs = x.reshape(self.num_experts, -1, x.shape[-1])
        owners = torch.arange(self.num_experts, device=x.device)[:, None]
        picks = owners.where(runs.any(-1), EMPTY).view(-1, 1)
        return self._multiply_all(runs.flatten(0, 1), picks, x.new_ones(picks.shape))

    def forward(self, hidden_states: Tensor) -> Tensor:  # type: ignore[override]
        return self._run((hidden_states,), self._multiply_runs)
