"""Decodes with a Llama of random weights in bf16 and quantized, and times calls on the host.

    python benchmarks/model.py            # both tables, on Llama-3-8B's shapes
    python benchmarks/model.py --tiny     # a dry run that also works without a GPU

Each model has a process of its own. They compile together and are timed one after another.
"""

import argparse
import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from typing import Any

import torch

import qgemm
import qgemm.torch
from harness.report import markdown_table
from timing import card_name, use_gpu

LLAMA_3_8B = {
    "vocab_size": 128256,
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
}
TINY = dict(zip(LLAMA_3_8B, (64, 128, 256, 2, 1), strict=True))
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
PROMPT_TOKENS = 16
WARM_UP_TOKENS = 4
ROUNDS = 5
SPAWN = multiprocessing.get_context("spawn")


def wait() -> float:
    if DEVICE == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()


def build(format: str, options: argparse.Namespace) -> Any:
    """Part by part, so that the unquantized model never exists."""
    import transformers

    sizes = TINY if options.tiny else LLAMA_3_8B
    config = transformers.LlamaConfig(**sizes, num_hidden_layers=options.layers)
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    body = model.eval().model
    body.rotary_emb = type(body.rotary_emb)(config).to(DEVICE)
    torch.manual_seed(0)
    for part in (body.embed_tokens, *body.layers, body.norm, model.lm_head):
        for parameter in part.to_empty(device=DEVICE).parameters():
            parameter.normal_(float(parameter.ndim == 1), 0.02)
        if format != "bf16" and part in body.layers:
            qgemm.torch.quantize_model(part, format, progress=False)
    if format != "bf16" and options.quantize_head:
        qgemm.torch.quantize_model(model, format, skip=(), progress=False)
    return model


def check(layer: Any) -> None:
    """The quantized modules against PyTorch on the decoded weights."""

    def multiply(x: Any, module: Any) -> Any:
        return x.float() @ qgemm.dequantize(module.weight).T

    attention, mlp = layer.self_attn, layer.mlp
    if not isinstance(mlp, qgemm.torch.GatedMLP):
        raise SystemExit("error: the MLP was not fused")
    x = torch.randn(1, mlp.gate_proj.in_features, dtype=torch.bfloat16, device=DEVICE)
    hidden = torch.nn.functional.silu(multiply(x, mlp.gate_proj)) * multiply(x, mlp.up_proj)
    expected = {module: multiply(x, module) for module in (attention.q_proj, attention.k_proj)}
    expected[mlp] = multiply(hidden.bfloat16(), mlp.down_proj)
    for module, wanted in expected.items():
        # The second call takes the short way.
        for _ in range(2):
            if not (module(x) - wanted).abs().max() < 2**-7 * wanted.abs().max():
                raise SystemExit(f"error: wrong results from {module}")


def capture(step: Callable[[], None]) -> Callable[[], None]:
    step()
    if DEVICE == "cpu":
        return step
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    replay: Callable[[], None] = graph.replay
    return replay


def decode(format: str, options: argparse.Namespace, ready: Any, turn: Any) -> tuple[float, float]:
    """Milliseconds per token, and the peak of allocated GiB."""
    import transformers

    try:
        torch.set_grad_enabled(False)
        model = build(format, options)
        if format != "bf16":
            check(model.model.layers[0])
        length = PROMPT_TOKENS + WARM_UP_TOKENS + 2 + ROUNDS * options.tokens
        cache = transformers.StaticCache(config=model.config, max_cache_len=-(-length // 64) * 64)

        def predict(tokens: Any, positions: Any) -> Any:
            return model(tokens, position_ids=positions, past_key_values=cache).logits[:, -1:]

        prompt = torch.arange(PROMPT_TOKENS, device=DEVICE)[None]
        logits = predict(prompt, prompt).clone()
        token, position = logits.argmax(-1), prompt[:, -1:] + 1
        run = predict
        if not options.no_compile:
            run = torch.compile(predict, mode="reduce-overhead", fullgraph=True, dynamic=False)

        def advance() -> None:
            torch.argmax(logits.copy_(run(token, position)), -1, out=token)
            position.add_(1)

        step = capture(advance) if options.no_compile else advance
        for _ in range(WARM_UP_TOKENS):
            step()
        wait()
    finally:
        # Also after a failure, so that the others are still measured.
        ready.wait()

    samples = []
    with turn:
        for _ in range(ROUNDS):
            start = wait()
            for _ in range(options.tokens):
                step()
            samples.append(1000 * (wait() - start) / options.tokens)
    if not logits.isfinite().all():
        raise SystemExit(f"error: {format} gave logits that are not finite")
    if DEVICE == "cuda" and torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]:
        raise SystemExit(f"error: {format} ran without CUDA graphs, {min(samples):.3f} ms a token")
    peak = torch.cuda.max_memory_allocated() / 2**30 if DEVICE == "cuda" else float("nan")
    return statistics.median(samples), peak


def decode_table(options: argparse.Namespace) -> str:
    formats = ["bf16", *options.formats]
    with SPAWN.Manager() as manager, ProcessPoolExecutor(len(formats), SPAWN) as pool:
        shared = manager.Barrier(len(formats)), manager.Lock()
        futures = [pool.submit(decode, format, options, *shared) for format in formats]
        for format, future in zip(formats, futures, strict=True):
            print(f"{format}: {future.exception() or future.result()}", flush=True)
    results = [future.result() for future in futures]
    rows = [
        [format, f"{ms:.3f}", f"{results[0][0] / ms:.2f}", f"{peak:.2f}"]
        for format, (ms, peak) in zip(formats, results, strict=True)
    ]
    return markdown_table(["Weights", "ms per token", "Speed-up", "Peak GiB"], rows)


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
    return {
        "qgemm.Fused": lambda: fused(x, [w, w]),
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
    count = 100 if DEVICE == "cuda" else 1
    with use_gpu(alone=True):
        return first, {name: time_on_host(call, count) for name, call in calls.items()}


def calls_table(options: argparse.Namespace) -> str:
    size = (TINY if options.tiny else LLAMA_3_8B)["hidden_size"]
    with (
        tempfile.TemporaryDirectory() as cache,
        ProcessPoolExecutor(1, SPAWN, max_tasks_per_child=1) as pool,
    ):
        (cold, _), (cached, warm) = (
            pool.submit(time_calls, options.formats[0], size, cache).result() for _ in range(2)
        )
    rows = [["First", f"{cold:.0f} ms"], ["First, from the disk cache", f"{cached:.1f} ms"]]
    rows += [[f"Warm, {name}", f"{us:.1f} us"] for name, us in warm.items()]
    return markdown_table([f"Call, {options.formats[0]}, 1 x {size} x {size}", "Host time"], rows)


def main() -> None:
    tables = {"calls": calls_table, "decode": decode_table}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tables", nargs="+", choices=tables, default=list(tables))
    parser.add_argument("--formats", nargs="+", default=["int4_1x128_bf16", "nvfp4"])
    parser.add_argument("--layers", type=int, help="32, or 1 with --tiny")
    parser.add_argument("--tokens", type=int, help="in each round: 20, or 1 with --tiny")
    parser.add_argument("--tiny", action="store_true", help="small shapes")
    parser.add_argument("--quantize-head", action="store_true", help="it stays bf16 otherwise")
    parser.add_argument("--no-compile", action="store_true", help="capture the eager model")
    options = parser.parse_args()
    options.layers = options.layers or (1 if options.tiny else 32)
    options.tokens = options.tokens or (1 if options.tiny else 20)
    if DEVICE == "cpu" and not options.tiny:
        parser.error("expected a GPU, or --tiny")
    print(card_name() if DEVICE == "cuda" else "No GPU: these times mean nothing", flush=True)
    for name in options.tables:
        print(f"\n{tables[name](options)}", flush=True)


if __name__ == "__main__":
    main()
