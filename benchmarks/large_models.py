"""Loads checkpoints in the shapes and formats of large mixtures of experts, and generates.

    python benchmarks/large_models.py            # needs 31 GB on the disk and on a GPU
    python benchmarks/large_models.py --tiny     # a dry run that also works without a GPU

The weights are random, and the files are read just after they are written.
"""

import argparse
import json
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import save_file

import qgemm.torch
from harness.report import markdown_table

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
PROMPT_TOKENS = 16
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
    """Each large tensor ends a file."""
    (folder / "config.json").write_text(json.dumps(settings))
    with torch.device("meta"):
        config = transformers.AutoConfig.from_pretrained(folder)
        parameters = list(transformers.AutoModelForCausalLM.from_config(config).named_parameters())
    arrays: dict[str, Any] = {}
    for number, (name, parameter) in enumerate(parameters, 1):
        arrays.update(draw(name, parameter.shape, settings["quantization_config"]["quant_method"]))
        if parameter.ndim == 3 or number == len(parameters):
            save_file(
                {key: each.cpu() for key, each in arrays.items()}, folder / f"{number}.safetensors"
            )
            arrays.clear()


def time_tokens(model: Any, count: int) -> float:
    prompt, start = torch.arange(PROMPT_TOKENS, device=DEVICE)[None], time.perf_counter()
    options = {"do_sample": False, "output_logits": True, "return_dict_in_generate": True}
    result = model.generate(prompt, min_new_tokens=count, max_new_tokens=count, **options)
    if not result.logits[-1].isfinite().all():
        raise SystemExit("error: the logits are not finite")
    return time.perf_counter() - start


def measure(settings: dict[str, Any], tokens: int) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        write(Path(folder), settings)
        if DEVICE == "cuda":
            torch.cuda.reset_peak_memory_stats()
        start = time.perf_counter()
        model = qgemm.torch.from_pretrained(folder, progress=False)
        seconds = time.perf_counter() - start
    size = sum(each.nbytes for each in (*model.parameters(), *model.buffers()))
    peak = f"{torch.cuda.max_memory_allocated() / 1e9:.1f}" if DEVICE == "cuda" else "-"
    # The first run compiles, and the second has the time of the prompt.
    _, first, whole = (time_tokens(model, count) for count in (2, 1, 1 + tokens))
    return [f"{seconds:.1f}", f"{size / 1e9:.1f}", peak, f"{(whole - first) / tokens * 1e3:.1f}"]


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", choices=MODELS, help="only this one")
    parser.add_argument("--layers", type=int)
    parser.add_argument("--tiny", action="store_true")
    options = parser.parse_args(arguments)
    changes: dict[str, Any] = TINY | {"num_hidden_layers": 1} if options.tiny else {}
    changes |= {"num_hidden_layers": options.layers} if options.layers else {}
    rows = [
        [name, *measure(settings | changes, 1 if options.tiny else 32)]
        for name, settings in MODELS.items()
        if options.model in (None, name)
    ]
    header = ["Model", "Loading, s", "Model, GB", "Peak in loading, GB", "Token of generate, ms"]
    print(markdown_table(header, rows))


if __name__ == "__main__":
    main()
