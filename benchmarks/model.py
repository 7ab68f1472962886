"""Times models of random weights under `torch.compile`, and calls on the host.

    python benchmarks/model.py            # all tables, on Llama-3-8B's shapes
    python benchmarks/model.py --tiny     # a dry run that also works without a GPU

Each model has a process and empty caches of its own. Models compile together, and are timed one
after another.
"""

import argparse
import itertools
import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, as_completed
from typing import Any

import torch

import qgemm
import qgemm.torch
from harness.report import markdown_table
from timing import card_name, use_gpu
from workloads import chain, models
from workloads.models import DEVICE, MODELS, TINY, Case, Result, wait

FORMAT = "int4_1x128_bf16"
ROUNDS = 5
SPAWN = multiprocessing.get_context("spawn")


def run_case(case: Case, options: argparse.Namespace) -> Result:
    torch.set_grad_enabled(False)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        for name in ("QGEMM", "TORCHINDUCTOR", "TRITON"):
            os.environ[f"{name}_CACHE_DIR"] = os.path.join(folder, name)
        model = models.build(case, options.layers, options.tiny, options.quantize_head)
        return models.measure(case, model, 1 if options.tiny else 30 if case.tokens == 1 else 3)


def steps_table(options: argparse.Namespace) -> str:
    lists = options.models, options.batches, options.tokens, options.formats, options.backends
    # Without a quantized weight, the back ends are the same.
    cases = [
        case
        for case in itertools.starmap(Case, itertools.product(*lists))
        if case.format != "bf16" or case.backend == options.backends[0]
    ]
    results = {}
    # The time of Inductor's workers would not be counted.
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    with ProcessPoolExecutor(options.jobs, SPAWN, max_tasks_per_child=1) as pool:
        futures = {pool.submit(run_case, case, options): case for case in cases}
        for future in as_completed(futures):
            case = futures[future]
            if future.exception():
                print(f"{case}: {future.exception()}", flush=True)
                continue
            result = results[case] = future.result()
            print(f"{case}: {result[:-1]}", flush=True)
            for name, (count, us) in result.kernels.items() if options.kernels else ():
                print(f"{count:6} x {us / count:8.1f} us  {name[:100]}", flush=True)
    rows = []
    for case in filter(results.__contains__, cases):
        ms, seconds, *errors, peak, kernels = results[case]
        plain = results.get(case._replace(format="bf16", backend=options.backends[0]))
        speed_up = f"{plain.milliseconds / ms:.2f}" if plain else ""
        launches = sum(count for count, _ in kernels.values())
        figures = f"{ms:.3f}", speed_up, launches, f"{seconds:.1f}", f"{peak:.2f}"
        rows.append([*map(str, (*case, *figures)), *(f"{error:.4f}" for error in errors)])
    titles = ["Model", "Batch", "Tokens", "Format", "Back end", "ms", "Speed-up", "Launches"]
    table = markdown_table(
        [*titles, "Compiling, s", "Peak GiB", "Logits' error", "A layer's"], rows
    )
    if len(results) < len(cases):
        raise SystemExit(f"{table}\nerror: {len(cases) - len(results)} cases failed")
    return table


def chain_table(options: argparse.Namespace) -> str:
    rows = []
    for format in options.formats if DEVICE == "cuda" else ():
        if format != "bf16" and "/" not in format:
            with torch.no_grad(), torch.device(DEVICE):
                times = chain.measure(format)
            rows.append([format, *(f"{t:.1f} ({t / times['read']:.2f})" for t in times.values())])
    return markdown_table(["Four products, us", "Eager", "Compiled", "One read"], rows)


def time_on_host(call: Callable[[], object], count: int) -> float:
    """Median microseconds to enqueue a call. So few never fill the GPU's queue."""
    samples = []
    for _ in range(2 * ROUNDS + 1):
        start = wait()
        for _ in range(count):
            call()
        samples.append(1e6 * (time.perf_counter() - start) / count)
    return statistics.median(samples)


def list_other_calls(x: Any, w: qgemm.QuantizedTensor) -> dict[str, Callable[[], object]]:
    """The experts are small, so that the GPU keeps up."""
    size, fused = x.shape[1], qgemm.Fused(qgemm.SwiGLU())
    shapes = (8, 256, size), (8, size, 128)
    gate_up, down = (qgemm.quantize(torch.randn(s, device=DEVICE), "fp8_128x128") for s in shapes)
    rows, q = x.repeat(16, 1), qgemm.quantize(x, "fp8_1x128")
    weights, picks = torch.rand(16, 8, device=DEVICE).topk(2)
    one, many = (x, picks[:1], weights[:1], gate_up, down), (rows, picks, weights, gate_up, down)
    pair = [w, qgemm.QuantizedTensor.from_parts(w.spec, {n: p.clone() for n, p in w.parts.items()})]
    return {
        "qgemm.Fused": lambda: fused(x, pair),
        "qgemm.quantize": lambda: qgemm.quantize(x, "fp8_1x128"),
        "qgemm.dequantize": lambda: qgemm.dequantize(q),
        "qgemm.moe, 1 token": lambda: qgemm.moe(*one, inputs="fp8_1x128"),
        "qgemm.moe, 16 tokens": lambda: qgemm.moe(*many, inputs="fp8_1x128"),
    }


def time_calls(format: str, size: int, cache: str) -> tuple[float, dict[str, float]]:
    """Milliseconds of a process's first product, and microseconds of later ones."""
    os.environ["QGEMM_CACHE_DIR"] = cache
    torch.set_grad_enabled(False)
    dense = torch.nn.Linear(size, size, bias=False, dtype=torch.bfloat16, device=DEVICE)
    module = qgemm.torch.QuantizedLinear(qgemm.quantize(dense.weight.detach(), format))
    x = torch.randn(1, size, dtype=torch.bfloat16, device=DEVICE)
    start = wait()
    module(x)
    first = 1000 * (wait() - start)

    w = module.weight
    parts, spec = [torch.as_tensor(part) for part in w.parts.values()], w.spec.json
    calls = {
        "QuantizedLinear": lambda: module(x),
        "qgemm.linear": lambda: qgemm.linear(x, w),
        "torch.ops.qgemm.linear": lambda: torch.ops.qgemm.linear(x, parts, spec),
        "torch.nn.Linear in bf16": lambda: dense(x),
    }
    calls |= list_other_calls(x, qgemm.QuantizedTensor.from_parts(w.spec, w.parts))
    with use_gpu(alone=False), ThreadPoolExecutor() as pool:
        list(pool.map(lambda call: call(), calls.values()))
    count = 30 if DEVICE == "cuda" else 1
    with use_gpu(alone=True):
        return first, {name: time_on_host(call, count) for name, call in calls.items()}


def calls_table(options: argparse.Namespace) -> str:
    size = TINY["hidden_size"] if options.tiny else 4096
    with (
        tempfile.TemporaryDirectory() as cache,
        ProcessPoolExecutor(1, SPAWN, max_tasks_per_child=1) as pool,
    ):
        (cold, _), (cached, warm) = (
            pool.submit(time_calls, FORMAT, size, cache).result() for _ in range(2)
        )
    rows = [["First", f"{cold:.0f} ms"], ["First, from the disk cache", f"{cached:.1f} ms"]]
    rows += [[f"Warm, {name}", f"{us:.1f} us"] for name, us in warm.items()]
    return markdown_table([f"Call, {FORMAT}, 1 x {size} x {size}", "Host time"], rows)


def main() -> None:
    tables = {"calls": calls_table, "chain": chain_table, "steps": steps_table}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tables", nargs="+", choices=tables, default=list(tables))
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS)[:1])
    parser.add_argument(
        "--formats",
        nargs="+",
        default=["bf16", FORMAT, "nvfp4"],
        help="of the weights, or WEIGHTS/ACTIVATIONS",
    )
    parser.add_argument("--batches", nargs="+", type=int, default=[1])
    parser.add_argument("--tokens", nargs="+", type=int, default=[1], help="more are a prompt")
    parser.add_argument(
        "--backends", nargs="+", default=["inductor", "qgemm"], help="or qgemm+defer_norms"
    )
    parser.add_argument("--layers", type=int, help="instead of the model's own number")
    parser.add_argument("--jobs", type=int, default=3, help="models at a time")
    parser.add_argument("--tiny", action="store_true", help="small shapes")
    parser.add_argument("--quantize-head", action="store_true", help="it stays bf16 otherwise")
    parser.add_argument("--kernels", action="store_true", help="list those of each step")
    options = parser.parse_args()
    if DEVICE == "cpu" and not options.tiny:
        parser.error("expected a GPU, or --tiny")
    print(card_name() if DEVICE == "cuda" else "No GPU: these times mean nothing", flush=True)
    for name in options.tables:
        print(f"\n{tables[name](options)}", flush=True)


if __name__ == "__main__":
    main()
