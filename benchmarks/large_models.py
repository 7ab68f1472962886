"""Loads checkpoints in the shapes and formats of large mixtures of experts, and generates.

    python benchmarks/large_models.py            # needs 31 GB on the disk and on a GPU
    python benchmarks/large_models.py --tiny     # a dry run that also works without a GPU

The weights are random, and the files are read just after they are written.
"""

import argparse
import json
import math
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import save_file

import qgemm.torch
from harness.report import say
from timing import use_gpu
from workloads.models import DEVICE, PROMPT_TOKENS, wait

CACHED_TOKENS = 64
WRITERS = 8
MODELS: dict[str, dict[str, Any]] = {
    "gpt-oss-20b": {
        "model_type": "gpt_oss",
        "num_hidden_layers": 24,
        "num_local_experts": 32,
        "quantization_config": {"quant_method": "mxfp4"},
    },
    "Qwen3-30B-A3B-FP8": {
        "model_type": "qwen3_moe",
        "num_hidden_layers": 48,
        "head_dim": 128,
        "quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]},
    },
}
TINY = {"vocab_size": 64, "hidden_size": 128, "intermediate_size": 128, "num_local_experts": 8}
TINY |= {"moe_intermediate_size": 128, "num_attention_heads": 2, "num_key_value_heads": 2}

Arrays = Iterator[tuple[str, Any]]


def draw_fp8(name: str, rows: int, columns: int) -> Arrays:
    yield name, torch.randn(rows, columns, device=DEVICE).to(torch.float8_e4m3fn)
    yield f"{name}_scale_inv", torch.full((rows // 128, columns // 128), 0.02)


def draw(name: str, shape: Any, method: str) -> Arrays:
    """A parameter as the published checkpoint stores it."""
    owner, _, last = name.rpartition(".")
    if len(shape) == 3 and method == "mxfp4":
        blocks = shape[0], shape[2], shape[1] // 32
        yield f"{name}_blocks", torch.randint(256, (*blocks, 16), dtype=torch.uint8, device=DEVICE)
        yield f"{name}_scales", torch.full(blocks, 120, dtype=torch.uint8)
    elif len(shape) == 3:
        parts = last.removesuffix("_proj").split("_")
        for expert in range(shape[0]):
            for part in parts:
                key = f"{owner}.{expert}.{part}_proj.weight"
                yield from draw_fp8(key, shape[1] // len(parts), shape[2])
    elif method == "fp8" and owner.endswith("_proj"):
        yield from draw_fp8(name, *shape)
    else:
        values = torch.randn(shape, dtype=torch.bfloat16, device=DEVICE) * 0.02
        yield name, values + ("norm" in name)


def write(folder: Path, settings: dict[str, Any]) -> None:
    """A file for each layer, and one for the rest. All layers have the same numbers."""
    (folder / "config.json").write_text(json.dumps(settings))
    config = transformers.AutoConfig.from_pretrained(folder)
    with torch.device("meta"):
        parameters = list(transformers.AutoModelForCausalLM.from_config(config).named_parameters())
    method = settings["quantization_config"]["quant_method"]

    def draw_all(is_wanted: Callable[[str], bool]) -> dict[str, Any]:
        drawn = (draw(name, each.shape, method) for name, each in parameters if is_wanted(name))
        return {key: array.cpu() for arrays in drawn for key, array in arrays}

    with use_gpu(alone=False):
        layer = draw_all(lambda name: ".layers.0." in name)
        files = [draw_all(lambda name: ".layers." not in name)]
    for number in range(config.num_hidden_layers):
        files.append({key.replace(".0.", f".{number}.", 1): each for key, each in layer.items()})
    with ThreadPoolExecutor(WRITERS) as pool:
        list(pool.map(save_file, files, (folder / f"{n}.safetensors" for n in range(len(files)))))


def expect_finite(logits: Any) -> None:
    if not logits.isfinite().all():
        raise SystemExit("error: the logits are not finite")


def time_generate(model: Any, count: int) -> float:
    prompt, start = torch.arange(PROMPT_TOKENS, device=DEVICE)[None], wait()
    options = {"do_sample": False, "output_logits": True, "return_dict_in_generate": True}
    result = model.generate(prompt, min_new_tokens=count, max_new_tokens=count, **options)
    expect_finite(result.logits[-1])
    return wait() - start


def capture(step: Callable[[], None]) -> Callable[[], None]:
    step()
    if DEVICE == "cpu":
        return step
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    replay: Callable[[], None] = graph.replay
    return replay


def time_graph(model: Any, count: int) -> float:
    """Seconds per token without the host's share."""
    cache = transformers.StaticCache(config=model.config, max_cache_len=CACHED_TOKENS)
    places = torch.arange(CACHED_TOKENS, device=DEVICE)

    def predict(tokens: Any, positions: Any) -> Any:
        # `transformers` would upload a number to make the mask, which a graph cannot capture.
        mask = (places > positions[:, None, :, None]).to(model.dtype) * torch.finfo(model.dtype).min
        return model(tokens, mask, positions, cache).logits[:, -1:]

    prompt = places[None, :PROMPT_TOKENS]
    logits = predict(prompt, prompt).clone()
    token, position = logits.argmax(-1), prompt[:, -1:] + 1

    def advance() -> None:
        torch.argmax(logits.copy_(predict(token, position)), -1, out=token)
        position.add_(1)

    step = capture(advance)
    step()
    start = wait()
    for _ in range(count):
        step()
    seconds = wait() - start
    expect_finite(logits)
    return seconds / count


def get_peak() -> float:
    return torch.cuda.max_memory_allocated() / 1e9 if DEVICE == "cuda" else math.nan


def measure(name: str, settings: dict[str, Any], tokens: int, parent: Path | None) -> None:
    with tempfile.TemporaryDirectory(dir=parent) as folder, torch.no_grad():
        write(Path(folder), settings)
        say(f"{name}: the checkpoint is written")
        with use_gpu(alone=False):
            if DEVICE == "cuda":
                torch.cuda.empty_cache()
                torch.cuda.reset_peak_memory_stats()
            start = wait()
            model = qgemm.torch.from_pretrained(folder, progress=False)
            seconds = wait() - start
            size = sum(each.nbytes for each in (*model.parameters(), *model.buffers())) / 1e9
            say(
                f"{name}: {size:.2f} GB load in {seconds:.1f} s, with a peak of {get_peak():.2f} GB"
            )
            say(f"{name}: two tokens take {time_generate(model, 2):.1f} s while kernels compile")
        with use_gpu(alone=True):
            first, whole = (time_generate(model, count) for count in (1, 1 + tokens))
            say(f"{name}: {(whole - first) / tokens * 1e3:.2f} ms per token of generate")
            say(f"{name}: the peak is now {get_peak():.2f} GB")
            say(f"{name}: {time_graph(model, tokens) * 1e3:.2f} ms per token in a CUDA graph")


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", choices=MODELS, help="only this one")
    parser.add_argument("--layers", type=int)
    parser.add_argument("--folder", type=Path, help="where the checkpoints are written")
    parser.add_argument("--tiny", action="store_true")
    options = parser.parse_args(arguments)
    changes: dict[str, Any] = TINY | {"num_hidden_layers": 1} if options.tiny else {}
    changes |= {"num_hidden_layers": options.layers} if options.layers else {}
    for name in [options.model] if options.model else MODELS:
        measure(name, MODELS[name] | changes, 1 if options.tiny else 24, options.folder)


if __name__ == "__main__":
    main()
