"""Times one compiled function, called from PyTorch and from JAX, by the host's clock.

Each framework has its own process, and they take turns. Exits with status 1 if their results
differ, or if JAX takes over 5 % longer.
"""

import argparse
import functools
import hashlib
import multiprocessing
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

import qgemm
from qgemm.runtime.dtypes import to_dtype

EXAMPLE = Path(__file__).parents[1] / "examples/fp8_swiglu_nvfp4.mlir"
INPUT_SETS = 4
ROUNDS = 9
REST_SECONDS = 0.03
MOST_RATIO = 1.05

# Makes all the calls and waits. Returns a function that gives the last results' bytes.
Run = Callable[[], Callable[[], list[bytes]]]
_runs: dict[str, Run] = {}


def draw_arguments(function: qgemm.Function, rows: int) -> list[Any]:
    """Finite numbers from 1/4 to 1, repeated. The bytes have either sign."""
    random, arguments = np.random.default_rng(0), []
    for buffer in function.plan["functions"][0]["buffers"]:
        if buffer["role"] == "argument":
            dtype = to_dtype(buffer["type"])
            values = random.uniform(0.25, 1, 65521)
            if dtype.itemsize == 1:
                values *= random.choice([-1, 1], values.size)
            shape = [extent if isinstance(extent, int) else rows for extent in buffer["shape"]]
            arguments.append(np.resize(values.astype(dtype), shape))
    return arguments


def as_tuple(results: Any) -> tuple[Any, ...]:
    return results if isinstance(results, tuple) else (results,)


def prepare_pytorch(function: qgemm.Function, arrays: list[Any], calls: int) -> dict[str, Run]:
    import torch

    device = "cuda" if function.backend == "gpu" else "cpu"

    def upload(array: Any) -> Any:
        data = torch.from_numpy(array.reshape(-1).view(np.uint8)).to(device)
        return data.view(getattr(torch, array.dtype.name)).reshape(array.shape)

    sets = [[upload(array) for array in arrays] for _ in range(INPUT_SETS)]

    def run() -> Callable[[], list[bytes]]:
        for call in range(calls):
            results = as_tuple(function(*sets[call % INPUT_SETS]))
        getattr(torch, device).synchronize()
        return lambda: [each.view(torch.uint8).cpu().numpy().tobytes() for each in results]

    return {"PyTorch": run}


def prepare_jax(function: qgemm.Function, arrays: list[Any], calls: int) -> dict[str, Run]:
    import jax

    from qgemm.jax import wrap

    device = jax.devices("cuda" if function.backend == "gpu" else "cpu")[0]
    sets = [jax.device_put(arrays, device) for _ in range(INPUT_SETS)]
    wrapped = wrap(function)
    single = jax.jit(wrapped)
    # Each call has its own parameters, so that XLA merges none.
    several = jax.jit(lambda every: [wrapped(*each) for each in every])

    # As in PyTorch, results are freed while later kernels run, and only the last are awaited.
    def finish(results: Any) -> Callable[[], list[bytes]]:
        jax.block_until_ready(results)
        return lambda: [np.asarray(each).tobytes() for each in as_tuple(results)]

    def run_singly() -> Callable[[], list[bytes]]:
        for call in range(calls):
            results = single(*sets[call % INPUT_SETS])
        return finish(results)

    def run_together() -> Callable[[], list[bytes]]:
        for first in range(0, calls, INPUT_SETS):
            results = several(sets[: calls - first])
        return finish(results[-1])

    return {
        "JAX, a jit for each call": run_singly,
        f"JAX, a jit for {INPUT_SETS} calls": run_together,
    }


def prepare(
    framework: Callable[..., dict[str, Run]], options: argparse.Namespace
) -> dict[str, str]:
    """Warms up in a worker. Returns a digest of each contender's results."""
    function = qgemm.compile(options.program, backend=options.backend)
    _runs.update(framework(function, draw_arguments(function, options.rows), options.calls))
    return {name: hashlib.sha256(b"".join(run()())).hexdigest() for name, run in _runs.items()}


def measure(name: str) -> float:
    time.sleep(REST_SECONDS)
    start = time.perf_counter()
    _runs[name]()
    return time.perf_counter() - start


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, nargs="?", default=EXAMPLE)
    parser.add_argument("--rows", type=int, default=4096, help="every dynamic extent")
    parser.add_argument("--calls", type=int, default=256, help="between two readings of the clock")
    parser.add_argument("--backend", choices=["gpu", "sim", "eval"], default="gpu")
    options = parser.parse_args()

    start = functools.partial(ProcessPoolExecutor, 1, multiprocessing.get_context("spawn"))
    with start() as first, start() as second:
        jobs = {
            first: first.submit(prepare, prepare_pytorch, options),
            second: second.submit(prepare, prepare_jax, options),
        }
        digests = {name: each for job in jobs.values() for name, each in job.result().items()}
        samples: dict[str, list[float]] = {name: [] for name in digests}
        for _ in range(ROUNDS):
            for worker, job in jobs.items():
                for name in job.result():
                    samples[name].append(worker.submit(measure, name).result())

    times = {name: 1e6 * statistics.median(each) / options.calls for name, each in samples.items()}
    print("| Caller | Microseconds per call | Ratio |\n| --- | --- | --- |")
    for name, each in times.items():
        print(f"| {name} | {each:.1f} | {each / times['PyTorch']:.3f} |")
    agree = len(set(digests.values())) == 1
    print("The results are the same" if agree else "FAILED: the results differ")
    return not agree or max(times.values()) > MOST_RATIO * times["PyTorch"]


if __name__ == "__main__":
    sys.exit(main())
