"""The section of moe.py that times a whole layer against PyTorch's."""

import functools
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch

import qgemm
import timing
from harness.command import Options, Section
from harness.report import CheckError, Report, markdown_row, markdown_table, say
from qgemm.ops.moe.call import compile_layer, describe_layer
from workloads.checks import relative_error
from workloads.inputs import Tensor
from workloads.moe import LIMIT, decode_expert, make_experts, swiglu

# Each of the two roundings of the activations to FP8 is off by 3 %; PyTorch keeps them in bf16.
TOLERANCE = 0.08
FORMAT = "fp8_128x128"
CHOICES: dict[str, Any] = {"inputs": "fp8_1x128", "fast_math": True}
NAMES = "qgemm", "PyTorch, expert by expert", "PyTorch, grouped"


def run_expert_by_expert(x: Tensor, picks: Tensor, weights: Tensor, *experts: Tensor) -> Tensor:
    """The layer as models usually have it. It waits for the GPU to learn the routing."""
    y = torch.zeros_like(x)
    for expert in picks.unique().tolist():
        tokens, slots = torch.where(picks == expert)
        z = swiglu(x[tokens] @ experts[0][expert].t()) @ experts[1][expert].t()
        y.index_add_(0, tokens, z * weights[tokens, slots, None].to(x.dtype))
    return y


def run_grouped(x: Tensor, picks: Tensor, weights: Tensor, *experts: Tensor) -> Tensor:
    """The same with a sort and PyTorch's grouped matmul."""
    ranked, order = picks.flatten().sort()
    each = torch.arange(len(experts[0]), dtype=picks.dtype)
    ends = torch.searchsorted(ranked, each, right=True, out_int32=True)
    h = swiglu(torch._grouped_mm(x[order // picks.shape[1]], experts[0].mT, ends))
    z = torch._grouped_mm(h, experts[1].mT, ends)[order.argsort()]
    return (z.unflatten(0, picks.shape) * weights[..., None].to(x.dtype)).sum(1)


def measure_eagerly(call: timing.Call) -> tuple[float, float]:
    """Microseconds from the call until the GPU is done, and MiB at the peak, the result's too."""
    times = []
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    for _ in range(5):
        torch.cuda.synchronize()
        start = time.perf_counter()
        call()
        torch.cuda.synchronize()
        times.append(1e6 * (time.perf_counter() - start))
    return statistics.median(times), (torch.cuda.max_memory_allocated() - before) / 2**20


def make_weights(experts: int, n: int, k: int) -> tuple[qgemm.QuantizedTensor, Tensor]:
    """Quantized, and the same in bf16."""
    parts = make_experts(FORMAT, experts, n, k)
    parts[1] *= k**-0.5
    decoded = torch.empty(experts, n, k, dtype=torch.bfloat16)
    for expert in range(experts):
        decoded[expert] = decode_expert(FORMAT, parts, expert, k)
    return qgemm.QuantizedTensor(FORMAT, *parts), decoded


def make_tokens(count: int, experts: int, picks: int, width: int) -> list[Tensor]:
    weights, chosen = torch.rand(count, experts).topk(picks)
    return [torch.randn(count, width, dtype=torch.bfloat16), chosen, weights / picks]


def _race(report: Report, calls: list[timing.Call], rest_seconds: float) -> None:
    """One line of the table. `calls` are those of `NAMES`."""
    expected: Tensor = calls[1]()
    cells = dict.fromkeys(["graph", *NAMES], "failed")

    def measure(name: str, call: timing.Call) -> None:
        if not (error := relative_error(call(), expected)) <= TOLERANCE:
            raise CheckError(f"the result is off by {error:.1%}")
        record = functools.partial(report.add, "layer", tokens=len(expected))
        if call is calls[0]:
            (us,) = timing.take_turns(
                [timing.Replay([call])], rest_seconds, report.show_life
            ).values()
            record(name=f"{name} in a graph", microseconds=us)
            cells["graph"] = f"{us:.0f}"
        us, mib = measure_eagerly(call)
        record(name=name, microseconds=us, mib=mib)
        cells[name] = f"{us:.0f}, {mib:.1f}"

    for name, call in zip(NAMES, calls, strict=True):
        report.attempt(f"{name} on {len(expected)} tokens", functools.partial(measure, name, call))
    say(markdown_row([str(len(expected)), *cells.values()]))


def _run(options: Options, report: Report) -> None:
    experts, picks, hidden, width = options.layer
    gate_up, gate_up_bf16 = make_weights(experts, 2 * hidden, width)
    down, down_bf16 = make_weights(experts, width, hidden)

    inputs = [make_tokens(count, experts, picks, width) for count in options.tokens]
    rest: list[Any] = [gate_up, down, qgemm.SwiGLU(LIMIT)]
    layers = {describe_layer(*tokens, *rest, **CHOICES)[0] for tokens in inputs}
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda layer: compile_layer(layer, None, None), layers))

    say(markdown_table(["Tokens", "qgemm in a graph, us", *(f"{n}: us, MiB" for n in NAMES)]))
    for tokens in inputs:
        calls: list[timing.Call] = [
            functools.partial(qgemm.moe, *tokens, *rest, **CHOICES),
            functools.partial(run_expert_by_expert, *tokens, gate_up_bf16, down_bf16),
            functools.partial(run_grouped, *tokens, gate_up_bf16, down_bf16),
        ]
        _race(report, calls, timing.REST_SECONDS if options.rest is None else options.rest)


def make_section(options: Options) -> Section:
    return Section(functools.partial(_run, options))
