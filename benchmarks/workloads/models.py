"""Models of `transformers` with random weights, and one step of each under `torch.compile`."""

import collections
import contextlib
import functools
import itertools
import os
import statistics
import time
import timeit
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

import qgemm.torch
from timing import use_gpu

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
_SIZES = (
    "num_hidden_layers",
    "vocab_size",
    "hidden_size",
    "intermediate_size",
    "num_attention_heads",
    "num_key_value_heads",
    "head_dim",
)
TINY = dict(zip(_SIZES, (1, 64, 128, 256, 2, 1, 64), strict=True))
# The kind of each, its sizes, and its other options.
MODELS: dict[str, tuple[str, tuple[int, ...], dict[str, int]]] = {
    "Llama-3-8B": ("llama", (32, 128256, 4096, 14336, 32, 8, 128), {}),
    "Qwen3-8B": ("qwen3", (36, 151936, 4096, 12288, 32, 8, 128), {}),
    # No context here is longer than its window, so all layers may attend fully.
    "Gemma-3-4B": ("gemma3_text", (34, 262208, 2560, 10240, 8, 4, 256), {}),
    "Qwen3-30B-A3B": (
        "qwen3_moe",
        (48, 151936, 2048, 6144, 32, 4, 128),
        {"num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768},
    ),
}
PROMPT_TOKENS = 16
CACHE_TOKENS = 128
WARM_UP_STEPS = 4
ROUNDS = 8
REST_SECONDS = 1
# The root mean square of the logits' error, over theirs. Each layer's roundings add to it.
MOST_ERROR = 0.1
# The same for what one layer adds to the same input, under a back end that keeps every rounding.
MOST_LAYER_ERROR = 0.02


class Case(NamedTuple):
    """`format` is bf16, that of the weights, or that and the activations' with a slash between.
    One token is decoded after a prompt, and more are a prompt. Options follow `backend` after a
    plus."""

    model: str
    batch: int
    tokens: int
    format: str
    backend: str


class Result(NamedTuple):
    milliseconds: float
    compile_seconds: float
    error: float
    layer_error: float
    peak_gib: float
    # The number of launches of each kernel in a step, and their microseconds.
    kernels: dict[str, tuple[int, float]]


def wait() -> float:
    if DEVICE == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()


def _count_processor_seconds() -> float:
    """With those of the assemblers that have ended. Other models that compile do not count."""
    return sum(os.times()[:4])


def build(case: Case, layers: int | None, is_tiny: bool, quantizes_head: bool) -> Any:
    """Part by part, so that the unquantized model never exists."""
    import transformers

    kind, sizes, others = MODELS[case.model]
    options: dict[str, Any] = TINY.copy() if is_tiny else dict(zip(_SIZES, sizes, strict=True))
    options |= {
        key: min(n, 128 if "size" in key else 8) if is_tiny else n for key, n in others.items()
    }
    options["num_hidden_layers"] = layers = layers or options["num_hidden_layers"]
    options |= {"layer_types": ["full_attention"] * layers, "tie_word_embeddings": False}
    config = transformers.AutoConfig.for_model(kind, **options)
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    body = model.eval().requires_grad_(False).model
    body.rotary_emb = type(body.rotary_emb)(config).to(DEVICE)
    format, _, activations = case.format.partition("/")
    options = {"activations": activations or None, "progress": False}
    torch.manual_seed(0)
    spread = 0.1 if is_tiny else 0.02
    for part in (body.embed_tokens, *body.layers, body.norm, model.lm_head):
        for parameter in part.to_empty(device=DEVICE).parameters():
            parameter.normal_(float(parameter.ndim == 1), spread)
        for buffer in part.buffers():
            buffer.fill_(1)
        if format != "bf16" and part in body.layers:
            qgemm.torch.quantize_model(part, format, **options)
    # Else each layer drowns what came before, and so amplifies every rounding.
    body.embed_tokens.weight.mul_(2 / spread)
    if format != "bf16" and quantizes_head:
        qgemm.torch.quantize_model(model, format, skip=(), **options)
    return model


def _prepare(model: Any, case: Case) -> tuple[Callable[..., Any], Callable[[], list[Any]]]:
    """A step, and what makes the arguments of a first one. A quantized model's step also gives the
    result of each layer."""
    import transformers

    states: list[Any] = []
    for layer in model.model.layers if case.format != "bf16" else ():
        layer.register_forward_hook(lambda _, __, state: states.append(state))

    def predict(tokens: Any, positions: Any, cache: Any) -> Any:
        states.clear()
        options = {"past_key_values": cache, "use_cache": True, "logits_to_keep": 1}
        logits = model(tokens, position_ids=positions, **options).logits
        return logits, list(states), logits.argmax(-1), positions + 1

    def start() -> list[Any]:
        length = PROMPT_TOKENS if case.tokens == 1 else case.tokens
        positions = torch.arange(length, device=DEVICE)[None]
        tokens = (positions + torch.arange(case.batch, device=DEVICE)[:, None]) % 64
        if case.tokens > 1:
            return [tokens, positions, None]
        cache = transformers.StaticCache(config=model.config, max_cache_len=CACHE_TOKENS)
        *_, tokens, positions = predict(tokens, positions, cache)
        return [tokens, positions[:, -1:].clone(), cache]

    return predict, start


def _compare(found: Any, expected: Any, start: Any = 0) -> float:
    expected = expected.float()
    return float((found - expected).norm() / (expected - start).norm())


def _compare_layers(model: Any, run: Callable[[], Any], logits: Any, states: list[Any]) -> float:
    """The greatest error of a layer or the head, if each starts from the compiled model's state."""
    errors, found = [], iter(states)

    def replace(_: Any, inputs: Any, expected: Any) -> Any:
        errors.append(_compare(state := next(found), expected, inputs[0]))
        return state

    with contextlib.ExitStack() as hooks:
        for layer in model.model.layers[: len(states)]:
            hooks.enter_context(layer.register_forward_hook(replace))
        errors.append(_compare(logits, run()[0]))
    return float(torch.tensor(errors).max())


def _check(case: Case, error: float, layer_error: float) -> None:
    # A code of 8 bits that flips moves its row by enough to flip many in the next product. So the
    # eager FP8 model's own logits move by 0.25 if one input in 8000 moves by its last bit.
    if "/" not in case.format and not error < MOST_ERROR:
        raise RuntimeError(f"the logits differ from the eager model's by {error:.3f}")
    is_ours = case.backend.startswith("qgemm") and case.format != "bf16"
    if not layer_error < (MOST_LAYER_ERROR if is_ours else MOST_ERROR):
        raise RuntimeError(f"a layer differs from the eager one by {layer_error:.3f}")


def _list_kernels(step: Callable[[], Any]) -> dict[str, tuple[int, float]]:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        step()
        wait()
    times = collections.defaultdict(list)
    for event in profile.events():
        if event.device_type == torch.autograd.DeviceType.CUDA:
            times[event.name].append(event.device_time)
    return {name: (len(each), sum(each)) for name, each in times.items()}


def _time_steps(step: Callable[[], Any], count: int) -> list[float]:
    """Milliseconds from the end of each step to that of the next."""
    if DEVICE == "cpu":
        return [1000 * seconds for seconds in timeit.repeat(step, number=1, repeat=count)]
    ends = [torch.cuda.Event(enable_timing=True) for _ in range(count + 1)]
    for end in ends:
        step()
        end.record()
    wait()
    return [a.elapsed_time(b) for a, b in itertools.pairwise(ends)]


def measure(case: Case, model: Any, steps: int) -> Result:
    """The median of so many steps in a row, in the best of several rounds."""
    predict, start = _prepare(model, case)
    expected, arguments = predict(*start())[0], start()
    backend, *flags = case.backend.split("+")
    options = dict.fromkeys(["triton.cudagraphs", *flags], True)
    run = torch.compile(predict, backend=backend, options=options, fullgraph=True, dynamic=False)

    def step() -> Any:
        torch.compiler.cudagraph_mark_step_begin()
        logits, states, *following = run(*arguments)
        if case.tokens == 1:
            torch._foreach_copy_(arguments[:2], following)
        return logits, states

    begin = _count_processor_seconds()
    logits, states = step()
    compile_seconds = _count_processor_seconds() - begin
    errors = (
        _compare(logits, expected),
        _compare_layers(model, functools.partial(predict, *start()), logits, states),
    )
    _check(case, *errors)
    for _ in range(WARM_UP_STEPS):
        logits, states = step()
    if not logits.isfinite().all():
        raise RuntimeError("the logits are not finite")
    medians = []
    for _ in range(ROUNDS if DEVICE == "cuda" else 1):
        for layer in arguments[2].layers if arguments[2] is not None else ():
            layer.cumulative_length.fill_(PROMPT_TOKENS)
        with use_gpu(alone=True):
            medians.append(statistics.median(_time_steps(step, steps)))
        time.sleep(REST_SECONDS * (DEVICE == "cuda"))
    # Another model that warms up meanwhile can only slow a round down.
    milliseconds = min(medians)
    if DEVICE == "cpu":
        return Result(milliseconds, compile_seconds, *errors, float("nan"), {})
    if torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]:
        raise RuntimeError(f"it ran without CUDA graphs, at {milliseconds:.3f} ms a step")
    peak = torch.cuda.max_memory_allocated() / 2**30
    return Result(milliseconds, compile_seconds, *errors, peak, _list_kernels(step))
