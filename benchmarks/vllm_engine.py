"""Times vLLM's engine with and without the plugin, on random weights of real models' shapes.

All engines start side by side, each in a process of its own and with the same settings. They are
then timed in turn. A decode step is the median time between two results of the engine's core.
"""

import argparse
import json
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
import zlib
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from pathlib import Path
from typing import Any

import torch

import timing
from workloads.served_models import MODELS, register_random_loader

BATCHES = (1, 16, 96, 256)
PROMPT, STEPS, PREFILL = 16, 40, 2048
# A case may be this much slower, and a start with warm caches this much.
MOST_LOSS, MOST_DELAY = 1.02, 1.10
SIDES = ("vLLM", "qgemm")

_engine: Any = None


def start(name: str, side: str, options: argparse.Namespace) -> float:
    """Starts this process's engine, and returns the seconds that it took."""
    global _engine
    began = time.perf_counter()
    if options.logs:
        with (options.logs / f"{name}-{side}.log").open("a") as file:
            for stream in (1, 2):
                os.dup2(file.fileno(), stream)
    os.environ |= {"VLLM_QGEMM": str(SIDES.index(side)), "VLLM_ENABLE_V1_MULTIPROCESSING": "0"}
    from vllm import LLM, ModelRegistry

    import qgemm.vllm

    # A checkout has no entry point.
    qgemm.vllm.register()
    register_random_loader()

    config = dict(MODELS[name].config)
    # vLLM would start another process to inspect the class.
    (architecture,) = config["architectures"]
    ModelRegistry.register_model(architecture, ModelRegistry.models[architecture].load_model_cls())
    config["num_hidden_layers"] = layers = options.layers or config["num_hidden_layers"]
    # Its path is part of the keys of vLLM's caches.
    folder = Path(tempfile.gettempdir(), f"qgemm-serving-{os.getuid()}-{name}-{layers}-{side}")
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    tokens = max(max(options.batches) * (PROMPT + STEPS + 24), 4 * PREFILL) + PREFILL
    # A key and a value, of two bytes an element.
    token_bytes = 4 * layers * config["num_key_value_heads"] * config["head_dim"]
    _engine = LLM(
        str(folder),
        load_format="random",
        skip_tokenizer_init=True,
        attention_backend=options.attention,
        max_model_len=PREFILL + 16,
        max_num_seqs=max(*options.batches, 16),
        max_num_batched_tokens=2 * PREFILL,
        gpu_memory_utilization=0.01,
        kv_cache_memory_bytes=tokens * token_bytes,
        enable_prefix_caching=False,
        compilation_config={"cudagraph_capture_sizes": options.batches},
    )
    return time.perf_counter() - began


def _draw_prompts(batch: int, length: int) -> list[list[int]]:
    random = torch.Generator().manual_seed(zlib.crc32(b"%d %d" % (batch, length)))
    return list(torch.randint(100, 100_000, (batch, length), generator=random).tolist())


def _sample(tokens: int, **options: Any) -> Any:
    from vllm import SamplingParams

    return SamplingParams(
        max_tokens=tokens, ignore_eos=True, temperature=0, detokenize=False, **options
    )


def generate(prompts: list[list[int]], tokens: int, **options: Any) -> Any:
    requests = [{"prompt_token_ids": prompt} for prompt in prompts]
    return _engine.generate(requests, _sample(tokens, **options), use_tqdm=False)


def time_decoding(batch: int) -> float:
    engine, steps, unfinished = _engine.llm_engine, [], batch
    for index, prompt in enumerate(_draw_prompts(batch, PROMPT)):
        engine.add_request(str(index), {"prompt_token_ids": prompt}, _sample(STEPS + 8))
    while unfinished:
        outputs = engine.engine_core.get_output().outputs
        steps.append((outputs, time.perf_counter()))
        unfinished -= sum(output.finished for output in outputs)
    # A server does this in another process, so it is no part of a step.
    for outputs, _ in steps:
        engine.output_processor.process_outputs(outputs)
    ends = [end for outputs, end in steps if len(outputs) == batch]
    # Pairs of steps, because the engine may return results in bursts.
    return 500 * statistics.median(b - a for a, b in zip(ends[4:], ends[6:-2], strict=False))


def time_prefill() -> float:
    prompts, began = _draw_prompts(1, PREFILL), time.perf_counter()
    generate(prompts, 1)
    return 1000 * (time.perf_counter() - began)


def score() -> tuple[list[float], list[int]]:
    """The log-probabilities of random tokens, from steps with many rows and with few, and the
    likeliest tokens from a step with one."""
    scores = []
    for length in (64, 16):
        (prompt,) = prompts = _draw_prompts(1, length)
        found = generate(prompts, 1, prompt_logprobs=0)[0].prompt_logprobs
        scores += [each[token].logprob for each, token in zip(found[1:], prompt[1:], strict=True)]
    return scores, list(generate(_draw_prompts(1, 1), 1, logprobs=16)[0].outputs[0].logprobs[0])


def count_experts() -> float:
    """How many experts of a layer 16 sequences pick between them, once they have decoded."""
    from vllm.model_executor.layers.fused_moe.runner.moe_runner import MoERunner

    prompts = _draw_prompts(16, PROMPT)
    prompts = [[*r.prompt_token_ids, *r.outputs[0].token_ids] for r in generate(prompts, STEPS)]
    usual, counts = MoERunner._apply_quant_method, []

    def count(runner: Any, **arguments: Any) -> Any:
        last = arguments["router_logits"][PROMPT + STEPS - 1 :: PROMPT + STEPS]
        counts.append(len(last.topk(runner.moe_config.experts_per_token).indices.unique()))
        return usual(runner, **arguments)

    # No CUDA graph has this many rows, so Python runs.
    MoERunner._apply_quant_method = count
    generate(prompts, 1)
    MoERunner._apply_quant_method = usual
    return statistics.mean(counts)


class Pair:
    """One model's two engines."""

    def __init__(self, name: str, options: argparse.Namespace):
        self.name, context = name, multiprocessing.get_context("spawn")
        self.processes = [ProcessPoolExecutor(1, context) for _ in SIDES]
        self.starts: list[Future[float]] = [
            process.submit(start, name, side, options)
            for process, side in zip(self.processes, SIDES, strict=True)
        ]

    def call(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        return [process.submit(function, *arguments).result() for process in self.processes]

    def race(self, rounds: int, function: Callable[..., float], *arguments: Any) -> list[float]:
        times = []
        for _ in range(rounds):
            with timing.use_gpu(alone=True):
                times.append(self.call(function, *arguments))
        return [min(each) for each in zip(*times, strict=True)]

    def stop(self) -> None:
        for process in self.processes:
            process.shutdown()


def report(name: str, case: str, times: Sequence[float], least: float) -> bool:
    gain = times[0] / times[1]
    verdict = f"{least:.2f}" + ("" if gain >= least else ", missed")
    print(
        f"| {name} | {case} | {times[0]:.2f} | {times[1]:.2f} | {gain:.2f} | {verdict} |",
        flush=True,
    )
    return gain >= least


def measure(pair: Pair, options: argparse.Namespace) -> bool:
    model, verdicts = MODELS[pair.name], []
    report(pair.name, "First start, s", [each.result() for each in pair.starts], 0)
    scores, likeliest = zip(*pair.call(score), strict=True)
    theirs, ours = map(torch.tensor, scores)
    error = float((theirs - ours).square().mean().sqrt() / theirs.std())
    print(f"| {pair.name} | Log-probabilities' difference over their spread | | | {error:.3f} | |")
    if not error < model.tolerance or len({*likeliest[0]} & {*likeliest[1]}) < 8:
        print(f"{pair.name}: the results differ, so it is not timed")
        return False
    for batch in options.batches:
        times = pair.race(options.rounds, time_decoding, batch)
        least = model.gains.get(batch, 1 / MOST_LOSS)
        verdicts.append(report(pair.name, f"Decode at batch {batch}, ms", times, least))
    times = pair.race(options.rounds + 2, time_prefill)
    verdicts.append(report(pair.name, f"Prefill of {PREFILL}, ms", times, 1 / MOST_LOSS))
    if "num_experts_per_tok" in model.config:
        counts = " | ".join(f"{count:.1f}" for count in pair.call(count_experts))
        print(f"| {pair.name} | Experts in use at batch 16 | {counts} | | |", flush=True)
    return all(verdicts)


def parse(arguments: Sequence[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=["llama_int4"])
    parser.add_argument("--batches", nargs="+", type=int, default=list(BATCHES))
    parser.add_argument("--layers", type=int, help="fewer than the model has")
    parser.add_argument("--rounds", type=int, default=3, help="the best one counts")
    parser.add_argument("--attention", help="vLLM's attention back end")
    parser.add_argument(
        "--restart", action="store_true", help="also times a start with warm caches"
    )
    parser.add_argument("--logs", type=Path, help="a folder for what the engines print")
    return parser.parse_args(arguments)


def main() -> int:
    options = parse()
    pairs = [Pair(name, options) for name in options.models]
    for pair in pairs:
        for each in pair.starts:
            each.result()
    print(f"{timing.card_name()}\n\n| Model | Case | vLLM | With qgemm | Speed-up | Target |")
    print("| --- " * 6 + "|")
    verdicts = [measure(pair, options) for pair in pairs]
    for pair in pairs:
        pair.stop()
    for name in options.models if options.restart else ():
        pair = Pair(name, options)
        times = [each.result() for each in pair.starts]
        verdicts.append(report(name, "Warm start, s", times, 1 / MOST_DELAY))
        pair.stop()
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
