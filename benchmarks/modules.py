"""Races linears, as checkpoints load them, with `qgemm.linear` on the same weights and with bf16.

    python benchmarks/modules.py
    python benchmarks/modules.py --tiny     # a dry run that also works without a GPU

`qgemm.linear` has the module's numerics, and runs on both orders of the codes.
"""

import argparse
import copy
import functools
import json
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors.torch import save_file

import qgemm
import qgemm.torch
import timing
from harness.report import markdown_row, markdown_table, say
from workloads.models import DEVICE

SHAPE, TINY_SHAPE = (6144, 7168), (128, 128)
ROWS = 1, 16, 256, 4096
REST_SECONDS = 0.008
# Rounding the activations to FP8 costs 0.027.
MOST_ERROR = 0.04

Arrays = dict[str, Any]


class Scheme(NamedTuple):
    """A checkpoint, and the options that give `qgemm.linear` its numerics on Hopper."""

    config: dict[str, Any]
    draw: Callable[[int, int], Arrays]
    options: dict[str, Any]


def draw_bytes(*shape: int) -> Any:
    return torch.randint(256, shape, dtype=torch.uint8, device=DEVICE)


def draw_scales(*shape: int) -> Any:
    return (1 + torch.rand(shape)) / 256


def draw_fp8(*shape: int) -> Any:
    return torch.randn(shape, device=DEVICE).to(torch.float8_e4m3fn)


def draw_gptq(n: int, k: int) -> Arrays:
    return {
        "qweight": draw_bytes(k // 8, 4 * n).view(torch.int32),
        "qzeros": draw_bytes(k // 128, n // 2).view(torch.int32),
        "scales": draw_scales(k // 128, n).half(),
    }


def draw_nvfp4(n: int, k: int) -> Arrays:
    scales = (256 * draw_scales(n, k // 16)).to(torch.float8_e4m3fn)
    data = draw_bytes(n, k // 2)
    return {"weight": data, "weight_scale": scales, "weight_scale_2": draw_scales()}


def draw_nf4(n: int, k: int) -> Arrays:
    state = {"quant_type": "nf4", "blocksize": 64, "dtype": "bfloat16", "shape": (n, k)}
    text = torch.tensor(list(json.dumps(state).encode()), dtype=torch.uint8)
    return {
        "weight": draw_bytes(n * k // 2, 1),
        "weight.absmax": draw_scales(n * k // 64),
        "weight.quant_map": torch.randn(16),
        "weight.quant_state.bitsandbytes__nf4": text,
    }


def describe_w8a8(type: str) -> dict[str, Any]:
    weights = {"num_bits": 8, "type": type, "strategy": "channel"}
    inputs = weights | {"strategy": "token", "dynamic": True}
    group = {"targets": ["Linear"], "weights": weights, "input_activations": inputs}
    return {"quant_method": "compressed-tensors", "config_groups": {"all": group}}


SCHEMES = {
    "W8A8, FP8 per row": Scheme(
        describe_w8a8("float"),
        lambda n, k: {"weight": draw_fp8(n, k), "weight_scale": draw_scales(n, 1)},
        {"activations": "fp8_row"},
    ),
    "W8A8, FP8 per 128x128": Scheme(
        {"quant_method": "fp8", "weight_block_size": [128, 128]},
        lambda n, k: {
            "weight": draw_fp8(n, k),
            "weight_scale_inv": draw_scales(n // 128, k // 128),
        },
        {"activations": "fp8_1x128"},
    ),
    "W8A8, INT8": Scheme(
        describe_w8a8("int"),
        lambda n, k: {
            "weight": draw_bytes(n, k).view(torch.int8),
            "weight_scale": draw_scales(n, 1),
        },
        {"activations": "int8_row"},
    ),
    "GPTQ, INT4 per 128": Scheme(
        {"quant_method": "gptq", "bits": 4, "group_size": 128}, draw_gptq, {}
    ),
    "NVFP4": Scheme({"quant_method": "modelopt", "quant_algo": "NVFP4"}, draw_nvfp4, {}),
    "NF4": Scheme({"quant_method": "bitsandbytes"}, draw_nf4, {"round_weights": True}),
}


def load(scheme: Scheme, n: int, k: int) -> Any:
    arrays = {f"0.{role}": array.cpu() for role, array in scheme.draw(n, k).items()}
    model = torch.nn.Sequential(torch.nn.Linear(k, n, False, "meta", torch.bfloat16))
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps({"quantization_config": scheme.config}))
        save_file(arrays, Path(folder, "model.safetensors"))
        return qgemm.torch.load_checkpoint(model, folder, device=DEVICE, progress=False)[0]


def list_contenders(scheme: Scheme, n: int, k: int) -> list[list[Callable[[Any], Any]]]:
    """The module, and `qgemm.linear` on each order. Each has copies that together outgrow L2."""
    module = load(scheme, n, k)
    count = timing.count_input_sets(n * k // 2) if DEVICE == "cuda" else 1
    modules = [module, *(copy.deepcopy(module) for _ in range(count - 1))]
    return [modules] + [
        [
            functools.partial(qgemm.linear, w=each.weight.repack(order), **scheme.options)
            for each in modules
        ]
        for order in ("plain", "pairs_v1")
    ]


def race(contenders: list[list[Callable[[Any], Any]]], x: Any) -> list[float]:
    if DEVICE == "cpu":
        return [float("nan")] * len(contenders)
    # With many rows, the inputs and the results already displace the weights.
    count = None if len(x) < 1024 else 4
    calls = [[functools.partial(call, x) for call in each[:count]] for each in contenders]
    replays = [timing.Replay(each) for each in calls]
    return list(timing.take_turns(replays, REST_SECONDS, lambda: None).values())


def check(name: str, contenders: list[list[Callable[[Any], Any]]], x: Any) -> None:
    module: Any = contenders[0][0]
    exact = x.float() @ qgemm.dequantize(module.weight).T
    error = torch.stack([(each[0](x) - exact).norm() for each in contenders]).max() / exact.norm()
    if not error < MOST_ERROR:
        say(f"FAILED: {name}: a result of {len(x)} rows is off by {error:.1e}")


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tiny", action="store_true")
    (n, k), rows = (TINY_SHAPE, ROWS[:2]) if parser.parse_args(arguments).tiny else (SHAPE, ROWS)
    torch.manual_seed(0)
    with timing.use_gpu(alone=False):
        inputs = [torch.randn(m, k, dtype=torch.bfloat16, device=DEVICE) for m in rows]
        dense: list[Callable[[Any], Any]] = [
            functools.partial(torch.nn.functional.linear, weight=weight)
            for weight in torch.randn(4, n, k, dtype=torch.bfloat16, device=DEVICE)
        ]
        fields = {name: list_contenders(scheme, n, k) for name, scheme in SCHEMES.items()}
        # The first call of each compiles.
        firsts = [each[0] for contenders in fields.values() for each in contenders]
        with ThreadPoolExecutor(len(firsts)) as pool:
            list(pool.map(lambda call: call(inputs[0]), firsts))

    with timing.use_gpu(alone=True):
        say(f"N = {n}, K = {k}. Each cell has µs of the module / of the faster qgemm.linear.")
        say(markdown_table(["Checkpoint", *(f"M = {m}" for m in rows), "Worst", "bf16, last M"]))
        for name, contenders in fields.items():
            for x in inputs:
                check(name, contenders, x)
            times = [race(contenders, x) for x in inputs[:-1]]
            *last, plain = race([*contenders, dense], inputs[-1])
            pairs = [(own, min(others)) for own, *others in (*times, last)]
            cells = [f"{own:.1f} / {best:.1f}" for own, best in pairs]
            worst = f"{max(own / best for own, best in pairs):.3f}"
            say(markdown_row([name, *cells, worst, f"{plain:.1f}, {plain / last[0]:.2f} times"]))


if __name__ == "__main__":
    main()
