"""Whole expert layers, as `qgemm.moe` runs them, and their reference."""

import functools
import random
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch

import qgemm
import timing
from harness.compiling import Program
from harness.contenders import Checked, Kernel
from harness.report import CheckError
from qgemm.formats.format import get_format
from qgemm.ops.moe.call import describe_layer
from workloads.checks import relative_error
from workloads.drawn_shapes import draw_size
from workloads.inputs import Tensor
from workloads.moe import decode_expert, make_experts

FP8, INT4 = "fp8_128x128", "int4_1x128_bf16"
FORMATS = FP8, "nvfp4", "mxfp4", INT4
MOST_WEIGHTS = 3 * 10**9
# Each of the two roundings of the activations to FP8 is off by 3 %.
TOLERANCE, FP8_TOLERANCE = 0.02, 0.08
CHECKED_TOKENS = 8


@dataclass(frozen=True)
class Case:
    """With a skew, the logarithms of the experts' popularities are standard normal."""

    format: str
    experts: int
    picks: int
    hidden: int
    width: int
    tokens: int = 1
    is_skewed: bool = False

    @property
    def specs(self) -> list[qgemm.TensorSpec]:
        """Of gate and up, and of down."""
        shapes = (2 * self.hidden, self.width), (self.width, self.hidden)
        return [qgemm.TensorSpec(get_format(self.format), (self.experts, *s)) for s in shapes]

    @property
    def expert_bytes(self) -> int:
        return 3 * self.hidden * self.width * get_format(self.format).bits // 8


def draw_case(generator: random.Random, number: int) -> Case:
    """The formats take turns, and so do the two routings of each."""
    while True:
        experts, picks = draw_size(generator, 8, 256, 8), generator.randint(2, 8)
        hidden, width = draw_size(generator, 256, 3072, 128), draw_size(generator, 2048, 7168, 256)
        if 3 * experts * hidden * width <= MOST_WEIGHTS:
            break
    turn, place = divmod(number, len(FORMATS))
    tokens = draw_size(generator, 1, 8192)
    return Case(FORMATS[place], experts, picks, hidden, width, tokens, (turn + place) % 2 == 1)


class Tokens(NamedTuple):
    x: Tensor
    picks: Tensor
    weights: Tensor


class Inputs(NamedTuple):
    """The parts of gate and up and of down, some sets of tokens, and the first set's result for
    the tokens that are `checked`."""

    weights: list[list[Tensor]]
    sets: list[Tokens]
    checked: Tensor
    expected: Tensor


def route(case: Case) -> tuple[Tensor, Tensor]:
    """Each call has other popular experts, as each layer of a model has."""
    noise = -torch.empty(case.tokens, case.experts).exponential_().log()
    picks = (noise + case.is_skewed * torch.randn(case.experts)).topk(case.picks).indices
    return picks.int(), (0.5 + torch.rand(picks.shape)) / case.picks


def _compute(case: Case, weights: list[list[Tensor]], tokens: Tokens) -> Tensor:
    y = torch.zeros(tokens.x.shape)
    for expert in tokens.picks.unique().tolist():
        rows, slots = torch.where(tokens.picks == expert)
        gate_up = decode_expert(case.format, weights[0], expert, case.width)
        gate, up = (tokens.x[rows].float() @ gate_up.t()).chunk(2, 1)
        down = decode_expert(case.format, weights[1], expert, case.hidden)
        z = torch.nn.functional.silu(gate) * up @ down.t()
        y[rows] += z * tokens.weights[rows, slots, None]
    return y


@functools.lru_cache(1)
def _make_weights(case: Case) -> list[list[Tensor]]:
    return [make_experts(case.format, *spec.shape) for spec in case.specs]


@functools.lru_cache(1)
def make_inputs(case: Case) -> Inputs:
    weights = _make_weights(replace(case, tokens=1, is_skewed=False))
    # Gate and up then have a deviation of about 1.
    size = 1 / decode_expert(case.format, weights[0], 0, case.width).norm(dim=1).mean()
    used = min(case.experts, case.tokens * case.picks)
    sets = [
        Tokens((size * torch.randn(case.tokens, case.width)).bfloat16(), *route(case))
        for _ in range(timing.count_input_sets(used * case.expert_bytes))
    ]
    checked = torch.linspace(0, case.tokens - 1, CHECKED_TOKENS).long().unique()
    expected = _compute(case, weights, Tokens(*(each[checked] for each in sets[0])))
    return Inputs(weights, sets, checked, expected)


def enter(
    case: Case, convert: Callable[[list[list[Tensor]]], Callable[[Tokens], timing.Call]]
) -> Checked:
    """`convert` takes a copy of the weights, and returns what makes a call on them."""
    inputs = make_inputs(case)
    # Weights that are many times the size of the cache need no second copy.
    copies = timing.count_input_sets(case.experts * case.expert_bytes)
    layers = [convert(inputs.weights)]
    for _ in range(copies - 1 if copies > 2 else 0):
        layers.append(convert([[part.clone() for part in parts] for parts in inputs.weights]))
    calls = [layers[number % len(layers)](each) for number, each in enumerate(inputs.sets)]
    # The allocator may hand out memory that holds another contender's right result.
    first: Tensor = calls[0]()
    first.fill_(float("nan"))
    del first
    found: Tensor = calls[0]()
    error = relative_error(found[inputs.checked, : case.width], inputs.expected)
    if not error <= (FP8_TOLERANCE if case.format == FP8 else TOLERANCE):
        raise CheckError(f"the result is off by {error:.1%}")
    return Checked([calls])


def _describe(case: Case, order: str, options: dict[str, Any]) -> str:
    def blank(shape: tuple[int, ...], dtype: str) -> Tensor:
        return torch.ones(shape, dtype=getattr(torch, dtype), device="meta" if shape else "cpu")

    weights = [
        qgemm.QuantizedTensor.from_parts(
            spec, {name: blank(part.shape, part.dtype) for name, part in spec.parts.items()}
        )
        for spec in (replace(each, order=order) for each in case.specs)
    ]
    routing = (blank((case.tokens, case.picks), dtype) for dtype in ("int32", "float32"))
    x = blank((case.tokens, case.width), "bfloat16")
    return describe_layer(x, *routing, *weights, chip="sm_90a", **options)[0].write()


def make_kernel(name: str, case: Case, **options: Any) -> Kernel:
    """Its program is the one that the call compiles, which is then in the disk cache."""
    order = "plain" if case.format == FP8 else "pairs_v1"
    options |= {"fast_math": True} | ({"inputs": "fp8_1x128"} if case.format == FP8 else {})

    def convert(weights: list[list[Tensor]]) -> Callable[[Tokens], timing.Call]:
        up, down = (qgemm.QuantizedTensor(case.format, *parts).repack(order) for parts in weights)
        return lambda tokens: functools.partial(
            qgemm.moe, *tokens, gate_up=up, down=down, **options
        )

    program = Program(_describe(case, order, options))
    return Kernel(name, program, case.tokens, lambda _: enter(case, convert))
