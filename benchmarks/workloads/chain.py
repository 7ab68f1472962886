"""The four products of a decoder layer, each on the result of the one before."""

import functools
from typing import Any

import torch

import qgemm
import qgemm.torch
import timing

# Q, K and V, the output, gate and up, and down.
SHAPES = (6144, 4096), (4096, 4096), (28672, 4096), (4096, 14336)
LAYERS = 8


def _run(x: Any, linears: list[Any]) -> Any:
    for linear in linears:
        x = linear(x[:, : linear.in_features])
    return x


def measure(format: str) -> dict[str, float]:
    """Microseconds for a layer with one row: eagerly, compiled, and for one read of its bytes."""
    from rivals import bare_read

    linears = [
        qgemm.torch.QuantizedLinear(qgemm.quantize(torch.randn(n, k) * k**-0.5, format))
        for n, k in SHAPES * LAYERS
    ]
    size = sum(part.nbytes for linear in linears[: len(SHAPES)] for part in linear.buffers())
    x = torch.randn(1, SHAPES[0][1], dtype=torch.bfloat16)
    runs = {"eager": _run, "compiled": torch.compile(_run, backend="qgemm", fullgraph=True)}
    expected, found = (run(x, linears).float() for run in runs.values())
    if not (found - expected).norm() < 0.05 * expected.norm():
        raise RuntimeError("the compiled products differ from the eager ones")
    replays = {n: timing.Replay([functools.partial(run, x, linears)]) for n, run in runs.items()}
    reads = [timing.Replay(calls) for calls in bare_read.prepare(size).ways]
    with timing.use_gpu(alone=True):
        times = timing.take_turns([*replays.values(), *reads], timing.REST_SECONDS, lambda: None)
    chains = {name: times[replay] / LAYERS for name, replay in replays.items()}
    return chains | {"read": min(times[read] for read in reads)}
