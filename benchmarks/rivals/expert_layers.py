"""Whole expert layers of vLLM 0.26, and those that its parts make with Humming and DeepGEMM."""

import functools
import importlib
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch
from torch.nn.functional import pad

from harness.contenders import Rival
from qgemm.formats.format import get_format
from rivals import deepgemm, humming, machete
from timing import Call
from workloads.expert_layers import FP8, INT4, Case, Tokens, enter
from workloads.inputs import Tensor

NAME, MODULE = "vLLM", "vllm"
# Marlin and Humming take only multiples of these widths and hidden widths.
WIDTH_UNIT, HIDDEN_UNIT = 256, 128

Weights = list[list[Tensor]]
Layer = Callable[[Tokens], Call]


def _load(module: str, name: str) -> Any:
    return getattr(importlib.import_module(f"{MODULE}.model_executor.layers.{module}"), name)


def _pad_weights(case: Case, weights: Weights) -> Weights:
    """Pads the codes with zeros and their scales with ones, as an engine does when it loads."""
    columns, rows = -case.width % WIDTH_UNIT, -case.hidden % HIDDEN_UNIT

    def widen(part: Tensor, is_down: bool, run: int, fill: int) -> Tensor:
        bits = part.view(torch.uint8 if part.itemsize == 1 else torch.int16)
        fill = int(torch.full((), fill).to(part.dtype).view(bits.dtype))
        if is_down:
            return pad(bits, (0, rows // run, 0, columns), value=fill).view(part.dtype)
        halves = pad(bits.unflatten(1, (2, -1)), (0, columns // run, 0, rows), value=fill)
        return halves.flatten(1, 2).view(part.dtype)

    group = get_format(case.format).block[1] or 1
    return [
        [widen(codes.view(torch.uint8), is_down, 2, 0), widen(scales, is_down, group, 1), *rest]
        for is_down, (codes, scales, *rest) in zip((False, True), weights, strict=True)
    ]


def _widen(tokens: Tokens) -> Tokens:
    return tokens._replace(x=pad(tokens.x, (0, -tokens.x.shape[1] % WIDTH_UNIT)))


def _convert_for_triton(weights: Weights) -> Layer:
    (first, first_scales), (second, second_scales) = weights
    describe = _load("fused_moe.config", "fp8_w8a8_moe_quant_config")
    config = describe(first_scales, second_scales, block_shape=[128, 128])
    run = functools.partial(_load("fused_moe.fused_moe", "fused_experts"), quant_config=config)
    return lambda t: functools.partial(run, t.x, first, second, t.weights, t.picks)


def _repack_for_marlin(case: Case, parts: list[Tensor]) -> tuple[Tensor, Tensor, Tensor]:
    """Its codes, its scales, and its global scales or None."""
    codes, scales, *rest = parts
    n, k, no_order = codes.shape[1], 2 * codes.shape[2], torch.empty(0, dtype=torch.int32)
    repack = importlib.import_module(f"{MODULE}._custom_ops").gptq_marlin_repack
    words = (codes ^ machete.SIGN_BITS if case.format == INT4 else codes).view(torch.int32)
    packed = torch.stack([repack(each.t().contiguous(), no_order, k, n, 4) for each in words])
    permute = _load("quantization.utils.marlin_utils", "marlin_permute_scales")
    ordered = [permute(s.t(), k, n, k // s.shape[1]) for s in scales.to(torch.bfloat16)]
    load = functools.partial(_load, "quantization.utils.marlin_utils_fp4")
    if case.format == INT4:
        return packed, torch.stack(ordered), None
    if not rest:
        return packed, torch.stack([*map(load("mxfp4_marlin_process_scales"), ordered)]), None
    encoded = [load("nvfp4_marlin_process_scales")(each, 1.0)[0] for each in ordered]
    whole = load("nvfp4_marlin_process_global_scale")(rest[0].repeat(len(codes)), torch.bfloat16)
    return packed, torch.stack(encoded), whole


def _convert_for_marlin(case: Case, weights: Weights) -> Layer:
    codes, scales, whole = zip(
        *(_repack_for_marlin(case, parts) for parts in _pad_weights(case, weights)), strict=True
    )
    types = importlib.import_module(f"{MODULE}.scalar_type").scalar_types
    make_locks = _load("quantization.utils.marlin_utils", "marlin_make_workspace_new")
    run = functools.partial(
        _load("fused_moe.experts.marlin_moe", "fused_marlin_moe"),
        quant_type_id=(types.uint4b8 if case.format == INT4 else types.float4_e2m1f).id,
        global_scale1=whole[0],
        global_scale2=whole[1],
        workspace=make_locks(codes[0].device, 4),
    )
    return lambda t: functools.partial(
        run, _widen(t).x, *codes, None, None, *scales, t.weights, t.picks
    )


def vllm(case: Case) -> Rival:
    """Triton for FP8, and Marlin for four bits."""
    marlin = functools.partial(_convert_for_marlin, case)
    convert = _convert_for_triton if case.format == FP8 else marlin
    return Rival(NAME, lambda: enter(case, convert), MODULE)


def _make_humming_projection(case: Case, parts: list[Tensor]) -> SimpleNamespace:
    codes, scales, *rest = parts
    layer = importlib.import_module(f"{humming.MODULE}.layer").HummingLayer(
        shape_n=codes.shape[1],
        shape_k=2 * codes.shape[2],
        weight_config=humming.describe(get_format(case.format)),
        num_experts=case.experts,
        torch_dtype=torch.bfloat16,
    )
    words = (codes ^ machete.SIGN_BITS if case.format == INT4 else codes).view(torch.int32)
    whole = {"weight_scale_2": rest[0].repeat(case.experts)} if rest else {}
    layer.load_from_tensors({"weight": words, "weight_scale": scales, **whole})
    layer.transform()
    rows = case.tokens * case.picks
    choose = importlib.import_module(f"{humming.MODULE}.tune").get_heuristics_config
    schedule = choose(layer.humming_config, shape_m=rows, gemm_type="indexed")
    options = {"compute_config": {"gemm_type": "indexed"}, "valid_shape_m": rows}
    return SimpleNamespace(run=functools.partial(layer, **options), schedule=schedule)


def _convert_for_humming(case: Case, weights: Weights) -> Layer:
    gate_up, down = (_make_humming_projection(case, each) for each in _pad_weights(case, weights))
    # Both read one list of rows, in blocks of one height.
    height = gate_up.schedule["block_shape"][0]
    if down.schedule["block_shape"][0] != height:
        down.schedule = gate_up.schedule
    align = _load("fused_moe.moe_align_block_size", "moe_align_block_size")
    add_up = _load("fused_moe.moe_fused_mul_sum", "moe_fused_mul_sum")

    def run(t: Tokens) -> Tensor:
        names = "sorted_ids", "expert_ids", "num_tokens_padded"
        rows = dict(zip(names, align(t.picks, height, case.experts), strict=True))
        sums = gate_up.run(t.x, top_k=case.picks, tuning_config=gate_up.schedule, **rows)
        hidden = torch.empty(len(sums), sums.shape[1] // 2, dtype=sums.dtype)
        torch.ops._C.silu_and_mul(hidden, sums)
        z = down.run(hidden, top_k=1, tuning_config=down.schedule, **rows)
        return add_up(z.view(*t.picks.shape, -1), t.weights)

    return lambda t: functools.partial(run, _widen(t))


def _convert_for_deepgemm(weights: Weights) -> Layer:
    grouped = importlib.import_module(deepgemm.MODULE).m_grouped_fp8_gemm_nt_contiguous
    quantize = _load("quantization.utils.fp8_utils", "per_token_group_quant_fp8")
    activate = _load("quantization.utils.fp8_utils", "silu_mul_per_token_group_quant_fp8_colmajor")
    spread = _load("fused_moe.deep_gemm_utils", "deepgemm_moe_permute")
    add_up = _load("fused_moe.deep_gemm_utils", "deepgemm_unpermute_and_reduce")

    def multiply(rows: tuple[Tensor, Tensor], parts: list[Tensor], experts: Tensor) -> Tensor:
        out = torch.empty(len(experts), parts[0].shape[1], dtype=torch.bfloat16)
        grouped(rows, tuple(parts), out, experts, **deepgemm.OPTIONS)
        return out

    def run(t: Tokens) -> Tensor:
        parts, y = quantize(t.x, 128, use_ue8m0=False), torch.empty_like(t.x)
        codes, scales, experts, places, _ = spread(*parts, t.picks, len(weights[0][0]), None, None)
        hidden = activate(multiply((codes, scales), weights[0], experts), use_ue8m0=False)
        z, width = multiply(hidden, weights[1], experts), y.shape[1]
        # That kernel takes multiples of 1024 columns, or a power of two.
        widths = [each for each in (width & -1024, width & 512, width & 256) if each]
        for terms, out in zip(z.split(widths, 1), y.split(widths, 1), strict=True):
            add_up(terms, t.picks, t.weights, places, None, out)
        return y

    return lambda t: functools.partial(run, t)


def other(case: Case) -> Rival:
    """DeepGEMM for FP8, and Humming for four bits."""
    if case.format == FP8:
        prepare = functools.partial(enter, case, _convert_for_deepgemm)
        return Rival(deepgemm.NAME, prepare, deepgemm.MODULE, compiles=True)
    prepare = functools.partial(enter, case, functools.partial(_convert_for_humming, case))
    return Rival(humming.NAME, prepare, humming.MODULE, compiles=True)
